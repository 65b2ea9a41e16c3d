/*
 * A run's stdin, stdout and stderr. The guest never gets ours: through /proc it could reopen a file
 * for writing or a pipe from the other end, and a socket could be connected elsewhere. It gets new
 * pipes, or a terminal of its own where we have one, and the bytes are carried across.
 */
#pragma once

#include <pthread.h>
#include <termios.h>

#include "base/error.h"
#include "base/loop.h"
#include "channel/frame.h"

/* One direction. Its thread starts with the first byte, and may block without holding us up. */
struct relay {
	struct watch waiting;
	int from, to;
	pthread_t thread;
	bool started, failed;
};

struct run_stdio {
	unsigned terminal_flags; /* SPAWN_TERMINAL_* */
	struct fds guest_ends;
	struct relay input, outputs[3]; /* stdout, stderr, the terminal */
	int input_end_fd;               /* the guest's end of stdin, to see what it left unread */
	int master_fd;
	struct termios saved;
	bool raw;
};

int run_stdio_init(struct run_stdio *stdio, struct error *err);
/* Adds what a SPAWN request needs to know. */
void run_stdio_describe(const struct run_stdio *stdio, struct buf *fields, uint64_t other_flags);
/* Starts carrying bytes. Takes over `master_fd`, which is -1 unless a terminal was asked for. */
int run_stdio_start(struct run_stdio *stdio, int master_fd);
void run_stdio_resize(const struct run_stdio *stdio);
void run_stdio_restore_terminal(struct run_stdio *stdio);
/*
 * Once the sandbox is gone: waits until all output is delivered, and gives back unread input. Fails
 * if output was lost, which it has then said. The struct must last until the process exits.
 */
int run_stdio_finish(struct run_stdio *stdio);
