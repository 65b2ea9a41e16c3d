#include "base/socket.h"

#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fd.h"

union control {
	struct cmsghdr align;
	char bytes[CMSG_SPACE(FDS_MAX * sizeof(int)) + CMSG_SPACE(sizeof(struct ucred))];
};

void fds_done(struct fds *fds)
{
	while (fds->count > 0)
		fd_close(&fds->items[--fds->count]);
}

void fds_push(struct fds *fds, int fd)
{
	if (fds && fds->count < FDS_MAX)
		fds->items[fds->count++] = fd;
	else
		fd_close(&fd);
}

int fds_shift(struct fds *fds)
{
	if (fds->count == 0)
		return -1;
	int fd = fds->items[0];
	memmove(fds->items, fds->items + 1, --fds->count * sizeof(int));
	return fd;
}

int socket_pair(int type, int *a, int *b)
{
	int pair[2];

	if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, pair) < 0)
		return last_errno();
	*a = pair[0];
	*b = pair[1];
	return 0;
}

ssize_t socket_send(int fd, struct span bytes, const struct fds *fds, int flags)
{
	union control control = { 0 };
	struct iovec io = { (void *)bytes.data, bytes.len };
	struct msghdr message = { .msg_iov = &io, .msg_iovlen = 1 };

	if (fds && fds->count > 0) {
		size_t size = fds->count * sizeof(int);

		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(size);
		control.align.cmsg_level = SOL_SOCKET;
		control.align.cmsg_type = SCM_RIGHTS;
		control.align.cmsg_len = CMSG_LEN(size);
		memcpy(control.bytes + CMSG_LEN(0), fds->items, size);
	}
	ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(fd, &message, flags | MSG_NOSIGNAL));
	return sent < 0 ? last_errno() : sent;
}

static void read_control(struct cmsghdr *header, struct fds *fds, pid_t *sender)
{
	if (header->cmsg_type == SCM_CREDENTIALS && sender) {
		struct ucred creds;

		memcpy(&creds, CMSG_DATA(header), sizeof(creds));
		*sender = creds.pid;
	}
	if (header->cmsg_type != SCM_RIGHTS)
		return;
	for (size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
		int fd;

		memcpy(&fd, CMSG_DATA(header) + at, sizeof(fd));
		fds_push(fds, fd);
	}
}

static ssize_t receive(int fd, void *data, size_t size, struct fds *fds, pid_t *sender, int flags,
                       bool *lost_fds)
{
	union control control;
	struct iovec io = { data, size };
	struct msghdr message = {
		.msg_iov = &io,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	ssize_t len = TEMP_FAILURE_RETRY(recvmsg(fd, &message, flags | MSG_CMSG_CLOEXEC));

	if (len < 0)
		return last_errno();
	for (struct cmsghdr *at = CMSG_FIRSTHDR(&message); at; at = CMSG_NXTHDR(&message, at))
		if (at->cmsg_level == SOL_SOCKET)
			read_control(at, fds, sender);
	*lost_fds = message.msg_flags & MSG_CTRUNC;
	return message.msg_flags & MSG_TRUNC ? -EMSGSIZE : len;
}

ssize_t socket_receive(int fd, void *data, size_t size, struct fds *fds, pid_t *sender, int flags)
{
	bool lost_fds = false;
	ssize_t len = receive(fd, data, size, fds, sender, flags, &lost_fds);

	return lost_fds ? -EMSGSIZE : len;
}

ssize_t socket_receive_anyway(int fd, void *data, size_t size, struct fds *fds, bool *lost_fds)
{
	*lost_fds = false;
	return receive(fd, data, size, fds, NULL, 0, lost_fds);
}

static int open_at(int dir_fd, const char *name, bool listening)
{
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct sockaddr *generic = (struct sockaddr *)&address;

	if (fd < 0)
		return last_errno();
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", dir_fd, name);
	if (listening ? bind(fd, generic, sizeof(address)) < 0 || listen(fd, 16) < 0
	              : connect(fd, generic, sizeof(address)) < 0)
		return last_errno();
	return TAKE_FD(fd);
}

int socket_listen_at(int dir_fd, const char *name)
{
	return open_at(dir_fd, name, true);
}

int socket_connect_at(int dir_fd, const char *name)
{
	return open_at(dir_fd, name, false);
}
