/* The two pipes behind a process's stdout and stderr, or its terminal, and their way to the host.
 */
#pragma once

#include "agent/user.h"
#include "channel/channel.h"

struct output;
typedef void output_fn(void *owner, uint8_t frame_type, struct span bytes);

/* The write ends are the caller's to pass on and close. */
int output_new(const struct user *user, struct output **out, int *stdout_fd, int *stderr_fd);
/* Takes over the master, which must not block. */
struct output *output_new_terminal(int master_fd);
/* Where the bytes go from now on; with NULL they are dropped. Call again once it has drained. */
void output_direct(struct output *output, struct stream *stream);
/* In place of a stream: the bytes go to `take`, whose owner sets the pace with output_hold(). */
void output_divert(struct output *output, output_fn *take, void *owner);
void output_hold(struct output *output, bool held);
/* Sends what is in the pipes now, congested or not. */
void output_flush(struct output *output);
/* Has everybody closed both pipes? If not, `closed` is called when they have. */
bool output_await_end(struct output *output, void (*closed)(void *owner), void *owner);
/*
 * The pipes stay open, and are emptied, for as long as anything writes to them. A terminal is
 * closed. Accepts NULL.
 */
void output_release(struct output *output);
