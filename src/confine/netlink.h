/* Builds netlink messages in a fixed buffer, since the child of a clone() must not allocate. */
#pragma once

#include "base/macros.h"

struct netlink {
	size_t len, message_at;
	unsigned acks_due;
	bool overflowed;
	char bytes[16 * KIB] __attribute__((aligned(4)));
};

/* `flags` are added to NLM_F_REQUEST. */
void netlink_begin(struct netlink *out, uint16_t type, uint16_t flags, const void *header,
                   size_t size);
void netlink_add(struct netlink *out, uint16_t type, const void *value, size_t size);
void netlink_add_text(struct netlink *out, uint16_t type, const char *text);
void netlink_add_be32(struct netlink *out, uint16_t type, uint32_t value);
/* What is added until netlink_close() with the result is nested in this attribute. */
size_t netlink_open(struct netlink *out, uint16_t type);
void netlink_close(struct netlink *out, size_t opened);
/* Sends the messages, and returns the first error of those that asked for NLM_F_ACK. */
int netlink_send(struct netlink *out, int protocol);
