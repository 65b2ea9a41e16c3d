/* What a client's first bytes are taken for does not depend on how many of them have arrived. */
#include "gateway/sniff.h"

#include "fuzz/target.h"

#define CUTS 8

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span input = { (const char *)data, MIN(size, SNIFF_MAX) };
	struct hostname name, again;
	enum protocol protocol = sniff(input, &name);

	REQUIRE(protocol != PROTOCOL_UNDECIDED || input.len < SNIFF_MAX);
	if (protocol == PROTOCOL_TLS && *name.text)
		REQUIRE(hostname_parse(span_of(name.text), &again) &&
		        strcmp(name.text, again.text) == 0);
	for (size_t cut = 0; cut < CUTS; cut++) {
		enum protocol early = sniff(span_head(input, input.len * cut / CUTS), &again);

		REQUIRE(early == PROTOCOL_UNDECIDED ||
		        (early == protocol && strcmp(name.text, again.text) == 0));
	}
	return 0;
}
