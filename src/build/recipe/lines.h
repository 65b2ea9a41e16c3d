/* A Dockerfile's lines: directives, comments, continuations and here-documents. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct line_reader {
	struct span rest;
	unsigned number; /* of the last line that was taken */
	char escape;
};

/* Checks the encoding, and takes the parser directives. On failure, `number` says where. */
int line_reader_init(struct line_reader *reader, struct span text, struct error *err);
/* Adds the next instruction, its lines joined. Returns the first one's number, or 0 at the end. */
unsigned line_reader_next(struct line_reader *reader, struct buf *out);

struct heredoc {
	struct span word; /* such as <<-"EOF" */
	struct span name;
	bool drops_tabs;
};

/* Takes words up to and including the next that opens a here-document. */
bool heredoc_find(struct span *in, struct heredoc *out);
/* Adds its lines, up to the one that ends it. */
int line_reader_take_heredoc(struct line_reader *reader, const struct heredoc *heredoc,
                             struct buf *out, struct error *err);
