/* The little of DNS that it takes to answer a stub resolver. */
#pragma once

#include "base/buf.h"
#include "policy/address.h"

#define DNS_TYPE_A 1

enum dns_result {
	DNS_FOUND = 0,
	DNS_FAILED = 2,
	DNS_NO_SUCH_NAME = 3,
};

struct dns_query {
	uint16_t id, flags, type;
	char question[260]; /* as it was sent, to be sent back */
	size_t question_len;
	struct hostname name; /* empty if it is not one that a host can have */
};

/* False for anything but a plain query with one question, which deserves no answer. */
bool dns_parse_query(struct span packet, struct dns_query *out);
/* With no `address`, DNS_FOUND means that the name has no record of that type. */
void dns_add_answer(struct buf *out, const struct dns_query *query, enum dns_result result,
                    const uint32_t *address);
