/*
 * A tool's text. A model is shown the start and the end of a long one, and the whole streams into a
 * file in the sandbox, so that it takes no room here.
 */
#pragma once

#include "api/mcp/tools.h"

/* A zeroed one, with its call set, is empty. */
struct output {
	struct mcp_call *call;
	struct buf head, tail;
	uint64_t total, kept;
	char path[32]; /* empty until it is long */
	struct call *keeping;
	bool is_keeping_over;
	struct error failure; /* to keep it */
	void (*then)(struct mcp_call *call);
};

/* It may pause the output of the tool's own call. */
void output_add(struct output *output, struct span bytes);
/* The same, on a line of its own. */
void output_add_line(struct output *output, struct span text);
/* Adds it, if there is any, to the call's content. `then` may be called from inside this. */
void output_finish(struct output *output, void (*then)(struct mcp_call *call));
void output_done(struct output *output);
