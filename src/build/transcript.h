/* A build's progress on stderr. Whatever a step prints stays text, on lines that are marked. */
#pragma once

#include "base/buf.h"
#include "build/builder.h"

/* A zeroed one is ready. */
struct transcript {
	struct buf unfinished; /* the start of a character */
	bool in_line, after_return;
};

struct build_events transcript_events(struct transcript *transcript);
/* Ends a step's last line, and frees what is held. It may be used again. */
void transcript_flush(struct transcript *transcript);
