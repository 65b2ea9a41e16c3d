/*
 * A run's stdin, stdout and stderr. The guest never gets ours: through /proc it could reopen a file
 * for writing or a pipe from the other end, and a socket could be connected elsewhere. It gets new
 * pipes, or a terminal of its own where we have one, and the bytes are carried across.
 */
#pragma once

#include "cli/terminal.h"

struct run_stdio {
	struct terminal terminal;
	struct fds guest_ends;
	struct relay outputs[2]; /* stdout and stderr, unless they are the terminal */
	int input_fd;            /* our end of the guest's stdin, the same */
	int input_end_fd;        /* the guest's end, to see what it left unread */
	pthread_t input_thread;
	bool carries_input;
};

int run_stdio_init(struct run_stdio *stdio, struct error *err);
/* Starts carrying bytes. Takes over `master_fd`, which is -1 unless a terminal was asked for. */
int run_stdio_start(struct run_stdio *stdio, int master_fd);
/*
 * Once the command is gone: waits until all output is delivered, and gives back unread input. Fails
 * if output was lost, which it has then said. The struct must last until the process exits.
 */
int run_stdio_finish(struct run_stdio *stdio);
