#include "gateway/dns.h"

#define FLAG_RESPONSE 0x8000
#define FLAGS_OPCODE 0x7800
#define FLAG_WANTS_RECURSION 0x0100
#define FLAG_OFFERS_RECURSION 0x0080
#define CLASS_INTERNET 1
#define POINTER_TO_QUESTION 0xc00c
#define LABEL_MAX 63
#define TTL_S 30

bool dns_parse_query(struct span packet, struct dns_query *out)
{
	AUTO_BUF struct buf text = { 0 };
	struct span counts, label;
	uint16_t questions, class;
	bool is_plain = true;

	*out = (struct dns_query){ 0 };
	if (!span_take_be16(&packet, &out->id) || !span_take_be16(&packet, &out->flags) ||
	    !span_take_be16(&packet, &questions) || !span_take(&packet, 6, &counts) ||
	    out->flags & (FLAG_RESPONSE | FLAGS_OPCODE) || questions != 1)
		return false;

	struct span question = packet;
	do {
		/* A length above 63 is a pointer, for which a question has no use. */
		if (!span_take_counted(&packet, 1, &label) || label.len > LABEL_MAX)
			return false;
		is_plain &= !span_has(label, '.');
		buf_add(&text, label);
		buf_add(&text, label.len ? SPAN(".") : SPAN(""));
	} while (label.len > 0);
	if (!span_take_be16(&packet, &out->type) || !span_take_be16(&packet, &class) ||
	    class != CLASS_INTERNET || question.len - packet.len > sizeof(out->question))
		return false;
	out->question_len = question.len - packet.len;
	memcpy(out->question, question.data, out->question_len);
	if (is_plain)
		hostname_parse(buf_span(&text), &out->name);
	return true;
}

void dns_add_answer(struct buf *out, const struct dns_query *query, enum dns_result result,
                    const uint32_t *address)
{
	buf_add_be16(out, query->id);
	buf_add_be16(out, (uint16_t)(FLAG_RESPONSE | FLAG_OFFERS_RECURSION |
	                             (query->flags & FLAG_WANTS_RECURSION) | result));
	buf_add_be16(out, 1);
	buf_add_be16(out, address != NULL);
	buf_add_be32(out, 0);
	buf_add(out, (struct span){ query->question, query->question_len });
	if (!address)
		return;
	buf_add_be16(out, POINTER_TO_QUESTION);
	buf_add_be16(out, DNS_TYPE_A);
	buf_add_be16(out, CLASS_INTERNET);
	buf_add_be32(out, TTL_S);
	buf_add_be16(out, sizeof(*address));
	buf_add_be32(out, *address);
}
