/* Unix sockets between our own processes: messages that carry descriptors. */
#pragma once

#include <sys/socket.h>

#include "base/span.h"

#define FDS_MAX 8

/* Descriptors that travel together, and that the set owns. A zeroed set is empty. */
struct fds {
	int items[FDS_MAX];
	size_t count;
};

void fds_done(struct fds *fds);
#define AUTO_FDS CLEANUP(fds_done)
/* The set takes over `fd`; beyond FDS_MAX it closes it. */
void fds_push(struct fds *fds, int fd);
/* Hands over the first descriptor, or -1. */
int fds_shift(struct fds *fds);

/* A close-on-exec pair of SOCK_STREAM or SOCK_SEQPACKET. */
int socket_pair(int type, int *a, int *b);
/* Sends copies of `fds`, if any. Never raises SIGPIPE. Returns the bytes sent. */
ssize_t socket_send(int fd, struct span bytes, const struct fds *fds, int flags);
/*
 * Returns the bytes received, 0 at the end, or -EMSGSIZE if anything was cut off. Descriptors are
 * added to `fds`, or closed if that is NULL. `sender` needs SO_PASSCRED, and may be NULL.
 */
ssize_t socket_receive(int fd, void *data, size_t size, struct fds *fds, pid_t *sender, int flags);
/* The same, but it returns the bytes even if descriptors found no room. */
ssize_t socket_receive_anyway(int fd, void *data, size_t size, struct fds *fds, bool *lost_fds);

/* A stream socket named within a folder, however long the folder's own path is. */
int socket_listen_at(int dir_fd, const char *name);
int socket_connect_at(int dir_fd, const char *name);
