/*
 * One interpreter process, and the socket to it, which is its descriptor 3. The agent does not know
 * its language, and passes its events on unread. The messages are simple enough for a shell.
 *
 * To the kernel: a length in decimal, a newline, and that many bytes of strings that end in NULs.
 *   for a cell            NAME=VALUE for each of its variables, an empty string, and the code
 *   once it is a copy     "=", and then as for a cell with no code. It keeps those variables,
 *                         reseeds, and answers with D alone
 *   first, if it is warm  its ids, its folder, and its environment; this carries two pipes
 *
 * From the kernel: lines.
 *   H      it is ready; the socket tells its pid
 *   {...}  one of the cell's events, as sandbox/event.c lists them; the first precedes its code
 *   D      the cell is done
 */
#pragma once

#include "agent/launch.h"
#include "channel/channel.h"

struct kernel;

struct kernel_ops {
	void (*ready)(void *owner);
	void (*cell_done)(void *owner);
	/* The owner must free the kernel. One that was to be warm may not have existed at all. */
	void (*died)(void *owner, int status);
};

/*
 * With `warm_fd`, starts nothing and returns there the socket for a warm fork to report on.
 * Otherwise it runs the launch's program; -CELL_LANGUAGE_MISSING if there is none.
 */
int kernel_new(struct launch *launch, int *warm_fd, const struct kernel_ops *ops, void *owner,
               struct kernel **out, struct error *err);
/* Kills its process group. Accepts NULL. */
void kernel_free(struct kernel *kernel);

/* Where its output and events go; with NULL they are dropped. Call again once it has drained. */
void kernel_direct(struct kernel *kernel, struct stream *stream);
void kernel_run(struct kernel *kernel, struct span request);
/* The sandbox has been copied, and these are its variables now. */
void kernel_note_copy(struct kernel *kernel, const struct strv *env);
/* For an idle kernel: tells it of a copy, if that is due. It is then busy as with a cell. */
bool kernel_renew(struct kernel *kernel);
/* Has it shown that it took up the last cell? It does so before it runs any of it. */
bool kernel_has_begun(const struct kernel *kernel);
/* Interrupts the cell, again and again until it is done. */
void kernel_interrupt(struct kernel *kernel);
