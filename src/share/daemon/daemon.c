#include "share/daemon/daemon.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"

#define REQUEST_MAX (SHARE_DATA_MAX + 4 * KIB)
#define FLUSH_MS 100
/* The first that has all that we use, from Linux 5.2. Later ones add nothing that we read. */
#define PROTOCOL_MINOR 31

struct daemon self;

static int write_message(uint64_t unique, int code, struct span first, struct span second)
{
	const struct fuse_out_header head = { (uint32_t)(sizeof(head) + first.len + second.len),
		                              code, unique };
	const struct iovec parts[] = { { (void *)&head, sizeof(head) },
		                       { (char *)first.data, first.len },
		                       { (char *)second.data, second.len } };

	return writev(self.fuse_fd, parts, ARRAY_LEN(parts)) < 0 ? last_errno() : 0;
}

int fuse_reply(const struct fuse_call *call, struct span first, struct span second)
{
	return write_message(call->head.unique, 0, first, second);
}

int fuse_reply_result(const struct fuse_call *call, int result)
{
	if (result >= 0)
		fuse_reply(call, SPAN(""), SPAN(""));
	return MIN(result, 0);
}

void fuse_notify(int code, struct span first, struct span second)
{
	write_message(0, code, first, second);
}

void fuse_invalidate(const struct node *node, bool pages_too)
{
	const struct fuse_notify_inval_inode_out out = { node_id(node), pages_too ? 0 : -1 };

	fuse_notify(FUSE_NOTIFY_INVAL_INODE, SPAN_OF_OBJECT(out), SPAN(""));
}

static int on_init(struct fuse_call *call)
{
	uint32_t wanted = FUSE_ASYNC_READ | FUSE_BIG_WRITES | FUSE_MAX_PAGES | FUSE_ATOMIC_O_TRUNC |
	                  FUSE_DO_READDIRPLUS | FUSE_READDIRPLUS_AUTO | FUSE_PARALLEL_DIROPS |
	                  FUSE_CACHE_SYMLINKS | FUSE_HANDLE_KILLPRIV;
	struct {
		uint32_t major, minor, max_readahead, flags;
	} in;

	if (!FUSE_TAKE(call, in) || in.major != FUSE_KERNEL_VERSION || in.minor < PROTOCOL_MINOR)
		return -EPROTO;
	if (self.mode == SHARE_TEMPLATE)
		wanted &= ~(uint32_t)FUSE_READDIRPLUS_AUTO;
	else
		wanted |= FUSE_AUTO_INVAL_DATA;

	const struct fuse_init_out out = {
		.major = FUSE_KERNEL_VERSION,
		.minor = PROTOCOL_MINOR,
		.max_readahead = in.max_readahead,
		.flags = in.flags & wanted,
		.max_write = SHARE_DATA_MAX,
		.time_gran = 1,
		.max_pages = (uint16_t)(SHARE_DATA_MAX / (size_t)getpagesize()),
	};
	fuse_reply(call, SPAN_OF_OBJECT(out), SPAN(""));
	return 0;
}

static int on_forget(struct fuse_call *call)
{
	struct fuse_forget_in in;

	if (FUSE_TAKE(call, in))
		node_forget(call->node, in.nlookup);
	return 0;
}

static int on_batch_forget(struct fuse_call *call)
{
	struct fuse_batch_forget_in in = { 0 };
	struct fuse_forget_one one;

	for (FUSE_TAKE(call, in); in.count > 0 && FUSE_TAKE(call, one); in.count--)
		node_forget(node_of(one.nodeid), one.nlookup);
	return 0;
}

/* Programs, and an overlay that copies a file up, expect this of a file without flags. */
static int on_ioctl(struct fuse_call *call)
{
	return -ENOTTY;
}

/* Told that the rest are not implemented, the kernel does without them, and stops asking. */
static fuse_handler *const handlers[] = {
	[FUSE_INIT] = on_init,
	[FUSE_FORGET] = on_forget,
	[FUSE_BATCH_FORGET] = on_batch_forget,
	[FUSE_IOCTL] = on_ioctl,
	[FUSE_LOOKUP] = on_lookup,
	[FUSE_GETATTR] = on_getattr,
	[FUSE_SETATTR] = on_setattr,
	[FUSE_ACCESS] = on_access,
	[FUSE_READLINK] = on_readlink,
	[FUSE_STATFS] = on_statfs,
	[FUSE_MKNOD] = on_mknod,
	[FUSE_MKDIR] = on_mkdir,
	[FUSE_SYMLINK] = on_symlink,
	[FUSE_LINK] = on_link,
	[FUSE_UNLINK] = on_unlink,
	[FUSE_RMDIR] = on_unlink,
	[FUSE_RENAME] = on_rename,
	[FUSE_RENAME2] = on_rename,
	[FUSE_OPEN] = on_open,
	[FUSE_CREATE] = on_create,
	[FUSE_READ] = on_read,
	[FUSE_WRITE] = on_write,
	[FUSE_FSYNC] = on_fsync,
	[FUSE_FALLOCATE] = on_fallocate,
	[FUSE_RELEASE] = on_release,
	[FUSE_OPENDIR] = on_opendir,
	[FUSE_READDIR] = on_readdir,
	[FUSE_READDIRPLUS] = on_readdir,
	[FUSE_FSYNCDIR] = on_fsyncdir,
	[FUSE_RELEASEDIR] = on_releasedir,
};

static void serve_request(char *buffer)
{
	ssize_t len = read(self.fuse_fd, buffer, REQUEST_MAX);
	struct fuse_call call = { .body = { buffer, (size_t)MAX(len, 0) } };

	if (len < 0 && errno != EAGAIN && errno != EINTR && errno != ENOENT)
		_exit(errno != ENODEV);
	if (!FUSE_TAKE(&call, call.head))
		return;
	call.node = node_of(call.head.nodeid);
	self.uid = call.head.uid;
	self.gid = call.head.gid;

	fuse_handler *handler =
		call.head.opcode < ARRAY_LEN(handlers) ? handlers[call.head.opcode] : NULL;
	int r = handler ? handler(&call) : -ENOSYS;
	if (r < 0)
		write_message(call.head.unique, r, SPAN(""), SPAN(""));
}

static void prepare_process(void)
{
	const int kept[] = { self.fuse_fd, self.control_fd };

	fd_close_others(3, kept, ARRAY_LEN(kept));
	prctl(PR_SET_NAME, "hutch-share");
	/* Or, to find it memory, the kernel might wait for it to write. */
	prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);
	signal(SIGCHLD, SIG_IGN);
	self.proc_fd = fd_open(AT_FDCWD, "/proc", O_PATH | O_DIRECTORY, 0);
	file_write(self.proc_fd, "self/oom_score_adj", "-1000");
}

void daemon_run(enum share_mode mode, int fuse_fd, int control_fd)
{
	struct pollfd polled[] = { { fuse_fd, POLLIN }, { control_fd, POLLIN } };
	char *buffer = xalloc(REQUEST_MAX), said;

	self = (struct daemon){ mode, fuse_fd, control_fd, .server_fd = -1 };
	prepare_process();
	nodes_init();
	node_of(FUSE_ROOT_ID)->is_steady = mode != SHARE_LIVE;
	for (;;) {
		if (poll(polled, ARRAY_LEN(polled), ask_needs_flush() ? FLUSH_MS : -1) <= 0) {
			ask_flush();
			continue;
		}
		if (polled[1].revents)
			control_receive(&said);
		else
			serve_request(buffer);
		while (TAKE(self.renewal_asked, false))
			renewal_run();
	}
}
