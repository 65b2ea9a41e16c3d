/* The text of a policy file, as people save it: JSON with comments, and the line of each value. */
#pragma once

#include "base/json.h"

/* A value, with the lines on which it and then each value inside it begin. */
struct node {
	json_t *value;
	const char *key; /* NULL unless it is an object's member */
	const unsigned *lines;
	size_t index; /* among its parent's */
};

struct document {
	char *name; /* for errors */
	struct node top;
	unsigned *lines;
	size_t line_count;
	json_t *passed_over; /* keys at the top that are not the policy's; may be NULL */
};

/*
 * Takes UTF-8 or UTF-16, any line ends, comments and trailing commas. The top value is an object.
 * Afterwards, even on failure, document_done() is due.
 */
int document_parse(struct document *out, const char *name, struct span bytes, struct error *err);
void document_done(struct document *document);
#define AUTO_DOCUMENT CLEANUP(document_done)
/* "NAME, line N". On the heap. */
char *document_place(const struct document *document, const struct node *node);

/* Steps to the next member or item of `parent`, or from a zeroed `child` to the first. */
bool node_next(const struct node *parent, struct node *child);
