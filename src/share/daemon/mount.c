/* The daemon's parent's side. */
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/loop.h"
#include "base/socket.h"
#include "share/daemon/daemon.h"

struct share {
	struct watch control;
	const struct share_ops *ops;
	void *owner;
};

static const unsigned long mount_flags[] = {
	[SHARE_TEMPLATE] = MS_RDONLY,
	[SHARE_LIVE] = MS_NOSUID,
	[SHARE_VIEW] = MS_NOSUID,
};

static void on_control(struct watch *watch, uint32_t events)
{
	struct share *share = CONTAINER_OF(watch, struct share, control);
	AUTO_FDS struct fds fds = { 0 };
	char said;
	ssize_t len = socket_receive(watch->fd, &said, 1, NULL, NULL, MSG_DONTWAIT);

	if (len == -EAGAIN)
		return;
	if (len <= 0 || said == SHARE_SAY_OUTDATED) {
		watch_close(watch);
		share->ops->failed(share->owner);
	} else if (said == SHARE_SAY_RENEW) {
		share->ops->renewed(share->owner);
	} else {
		int fd = share->ops->dial(share->owner);

		if (fd >= 0)
			fds_push(&fds, fd);
		socket_send(watch->fd, SPAN_OF_OBJECT(said), &fds, MSG_DONTWAIT);
	}
}

static int mount_fuse(const char *target, enum share_mode mode, int fuse_fd)
{
	AUTO_FREE char *options =
		xformat("fd=%d,rootmode=%o,user_id=%u,group_id=%u,allow_other%s", fuse_fd, S_IFDIR,
	                getuid(), getgid(), mode == SHARE_VIEW ? "" : ",default_permissions");

	return SYS(mount, "hutch", target, "fuse", MS_NODEV | MS_NOATIME | mount_flags[mode],
	           options);
}

struct share *share_mount(const char *target, enum share_mode mode, const struct share_ops *ops,
                          void *owner, struct error *err)
{
	AUTO_CLOSE int fuse_fd = fd_open(AT_FDCWD, "/dev/fuse", O_RDWR | O_NONBLOCK, 0);
	AUTO_CLOSE int ours = -1, theirs = -1;
	int r = fuse_fd < 0 ? fuse_fd : socket_pair(SOCK_SEQPACKET, &ours, &theirs);

	if (r >= 0)
		r = mount_fuse(target, mode, fuse_fd);
	if (r >= 0 && (r = sys_result(fork())) == 0)
		daemon_run(mode, fuse_fd, theirs);
	if (r < 0) {
		error_format(err, r, true, "cannot mount the sandbox's files, which needs FUSE");
		return NULL;
	}

	struct share *share = NEW(struct share);
	*share = (struct share){ .ops = ops, .owner = owner };
	watch_start(&share->control, TAKE_FD(ours), EPOLLIN, on_control);
	return share;
}

void share_renew(struct share *share)
{
	if (watch_active(&share->control))
		socket_send(share->control.fd, SPAN_OF_OBJECT((char){ SHARE_SAY_RENEW }), NULL,
		            MSG_DONTWAIT);
}
