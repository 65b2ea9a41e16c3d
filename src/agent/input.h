/* The way from INPUT streams to one command's stdin or terminal. */
#pragma once

#include "channel/channel.h"

#define WRITERS_MAX 64

struct input;

/* Takes over `fd`, which must not block. It is negative if the command takes no input. */
struct input *input_new(int fd, bool is_terminal);
/* See keys.h. `slave_fd` is borrowed until the input is released. */
void input_catch_keys(struct input *input, int slave_fd, void (*pressed)(void *owner, int signal),
                      void *owner);
/* Binds the stream, or refuses it. It gets DONE once all of its bytes are with the kernel. */
void input_admit(struct input *input, struct stream *stream, uint64_t flags);
/* Closes the descriptor. The input frees itself after its last stream. Accepts NULL. */
void input_release(struct input *input);
