/* The two pipes behind a process's stdout and stderr, and their way to the host. */
#pragma once

#include "agent/user.h"
#include "channel/channel.h"

struct output;

/* The write ends are the caller's to pass on and close. */
int output_new(const struct user *user, struct output **out, int *stdout_fd, int *stderr_fd);
/* Where the bytes go from now on; with NULL they are dropped. Call again once it has drained. */
void output_direct(struct output *output, struct stream *stream);
/* Sends what is in the pipes now, congested or not. */
void output_flush(struct output *output);
/* Has everybody closed both pipes? If not, `closed` is called when they have. */
bool output_await_end(struct output *output, void (*closed)(void *owner), void *owner);
/* The pipes stay open, and are emptied, for as long as anything writes to them. Accepts NULL. */
void output_release(struct output *output);
