/* A query is dropped, or names nothing but its own labels and gets an answer to its own question.
 */
#include "gateway/dns.h"

#include "fuzz/target.h"

#define HEADER_SIZE 12

static void check_name(const struct dns_query *query)
{
	struct span name = span_of(query->name.text),
		    question = { query->question, query->question_len };
	struct span label, asked;

	while (span_take_item(&name, '.', &label)) {
		char text[64];

		snprintf(text, sizeof(text), "%.*s", SPAN_SHOWN(label));
		REQUIRE(span_take_counted(&question, 1, &asked) && span_is_nocase(asked, text));
	}
	REQUIRE(!*query->name.text || (question.len == 5 && question.data[0] == '\0'));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span packet = { (const char *)data, size };
	AUTO_BUF struct buf out = { 0 };
	struct dns_query query, again;

	if (!dns_parse_query(packet, &query))
		return 0;
	check_name(&query);
	dns_add_answer(&out, &query, DNS_FOUND, &(uint32_t){ 1 });

	struct span answer = buf_span(&out);
	REQUIRE(answer.len <= 512 && span_equal(span_head(answer, 2), span_head(packet, 2)));
	REQUIRE(memcmp(answer.data + HEADER_SIZE, packet.data + HEADER_SIZE, query.question_len) ==
	        0);
	/* Or two resolvers could be made to answer each other for ever. */
	REQUIRE(!dns_parse_query(answer, &again));
	return 0;
}
