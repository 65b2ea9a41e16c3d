#include "confine/netlink.h"

#include <arpa/inet.h>
#include <linux/netlink.h>
#include <sys/socket.h>

#include "base/fd.h"

static void put(struct netlink *out, const void *data, size_t size)
{
	out->overflowed |= NLA_ALIGN(size) > sizeof(out->bytes) - out->len;
	if (out->overflowed || size == 0)
		return;
	memset(out->bytes + out->len, 0, NLA_ALIGN(size));
	memcpy(out->bytes + out->len, data, size);
	out->len += NLA_ALIGN(size);

	uint32_t message_len = (uint32_t)(out->len - out->message_at);
	memcpy(out->bytes + out->message_at, &message_len, sizeof(message_len));
}

void netlink_begin(struct netlink *out, uint16_t type, uint16_t flags, const void *header,
                   size_t size)
{
	const struct nlmsghdr message = { .nlmsg_type = type,
		                          .nlmsg_flags = NLM_F_REQUEST | flags };

	out->message_at = out->len;
	out->acks_due += !!(flags & NLM_F_ACK);
	put(out, &message, sizeof(message));
	put(out, header, size);
}

void netlink_add(struct netlink *out, uint16_t type, const void *value, size_t size)
{
	put(out, &(struct nlattr){ (uint16_t)(NLA_HDRLEN + size), type }, sizeof(struct nlattr));
	put(out, value, size);
}

void netlink_add_text(struct netlink *out, uint16_t type, const char *text)
{
	netlink_add(out, type, text, strlen(text) + 1);
}

void netlink_add_be32(struct netlink *out, uint16_t type, uint32_t value)
{
	netlink_add(out, type, &(uint32_t){ htonl(value) }, sizeof(value));
}

size_t netlink_open(struct netlink *out, uint16_t type)
{
	size_t opened = out->len;

	netlink_add(out, type | NLA_F_NESTED, "", 0);
	return opened;
}

void netlink_close(struct netlink *out, size_t opened)
{
	uint16_t len = (uint16_t)(out->len - opened);

	if (!out->overflowed)
		memcpy(out->bytes + opened, &len, sizeof(len));
}

int netlink_send(struct netlink *out, int protocol)
{
	AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);
	struct {
		struct nlmsghdr header;
		struct nlmsgerr body;
	} ack;

	if (out->overflowed)
		return -E2BIG;
	if (fd < 0 || send(fd, out->bytes, out->len, 0) < 0)
		return last_errno();
	/* The kernel has answered by the time that send() returns. */
	for (; out->acks_due > 0; out->acks_due--) {
		if (recv(fd, &ack, sizeof(ack), MSG_DONTWAIT) < (ssize_t)sizeof(ack))
			return -EPROTO;
		if (ack.body.error != 0)
			return ack.body.error;
	}
	return 0;
}
