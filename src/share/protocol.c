#include "share/protocol.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"

bool share_take(struct span *in, void *out, size_t size)
{
	struct span bytes;

	if (!span_take(in, size, &bytes))
		return false;
	memcpy(out, bytes.data, size);
	return true;
}

bool share_path_is_valid(struct span path)
{
	return path.len == 0 || (path.len <= SHARE_PATH_MAX && path_is_plain(path));
}

int share_call_take(struct span *in, struct share_call *out)
{
	struct span rest = *in;
	struct share_call call;

	if (!share_take(&rest, &call.head, sizeof(call.head)))
		return -EAGAIN;
	if (call.head.version != SHARE_VERSION || call.head.op >= SHARE_OP_COUNT ||
	    call.head.path_len > SHARE_PATH_MAX || call.head.data_len > SHARE_DATA_MAX ||
	    call.head.handle > SHARE_HANDLES_MAX)
		return -EPROTO;
	if (!span_take(&rest, call.head.path_len, &call.path) ||
	    !span_take(&rest, call.head.data_len, &call.data))
		return -EAGAIN;
	if (!share_path_is_valid(call.path))
		return -EPROTO;
	*in = rest;
	*out = call;
	return 0;
}

uint32_t share_stamp(const struct fuse_attr *attr)
{
	const uint64_t parts[] = {
		attr->mode, attr->size, attr->mtime, attr->mtimensec, attr->uid, attr->gid,
	};
	uint64_t mixed = 0;

	ARRAY_EACH(part, parts) {
		mixed = (mixed ^ *part) * 0x9e3779b97f4a7c15;
		mixed ^= mixed >> 32;
	}
	return (uint32_t)mixed << 4 | (attr->mode & S_IFMT) >> 12;
}

uint32_t share_identity(const struct fuse_attr *attr)
{
	return (uint32_t)attr->ino ^ (attr->mode & S_IFMT) << 16;
}

int share_send(int fd, const struct span *parts, size_t count)
{
	struct iovec left[4];
	struct msghdr message = { .msg_iov = left, .msg_iovlen = MIN(count, ARRAY_LEN(left)) };

	for (size_t i = 0; i < message.msg_iovlen; i++)
		left[i] = (struct iovec){ (char *)parts[i].data, parts[i].len };
	while (message.msg_iovlen > 0) {
		ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(fd, &message, MSG_NOSIGNAL));

		if (sent < 0)
			return last_errno();
		for (; message.msg_iovlen > 0 && (size_t)sent >= message.msg_iov->iov_len;
		     message.msg_iovlen--)
			sent -= (ssize_t)message.msg_iov++->iov_len;
		if (sent > 0) {
			message.msg_iov->iov_base = (char *)message.msg_iov->iov_base + sent;
			message.msg_iov->iov_len -= (size_t)sent;
		}
	}
	return 0;
}
