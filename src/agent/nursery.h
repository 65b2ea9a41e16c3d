/*
 * A warm Python inside this sandbox; see FRAME_WARM. It is an ordinary process of its user, but no
 * command, so the guest may end it. Its descriptor 3 is a SOCK_SEQPACKET, on which it sends a byte
 * once it is warm, and is sent a kernel's socket for each fork.
 */
#pragma once

#include "agent/launch.h"
#include "channel/channel.h"

void nursery_start(struct stream *stream, struct frame *request);
/* Is it there, and is this its program and its user? A fork checks all else for itself. */
bool nursery_serves(const struct launch *launch);
/* Takes over the socket; if no kernel comes, it is just closed. */
void nursery_fork(int kernel_fd);
