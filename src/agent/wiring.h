/* What a command's stdin, stdout and stderr are: passed descriptors, pipes or a terminal. */
#pragma once

#include "agent/input.h"
#include "agent/launch.h"
#include "agent/output.h"

/* The agent's ends, which are the caller's to release, even after a failure. */
struct wiring {
	struct input *input;
	struct output *output; /* NULL if the host gets the output directly */
	int master_fd;         /* of a terminal that is to be passed to the host, or -1 */
	/* Of a relayed terminal, or -1. While it is open, the output cannot seem to have ended. */
	int slave_fd;
};

/* Adds the child's ends to the request's descriptors, which are closed once the child has them. */
int wiring_open(struct wiring *out, struct frame *request, struct launch *launch);
/* To the size in a request. Either end of a terminal will do. */
int wiring_resize(int terminal_fd, struct span fields);
