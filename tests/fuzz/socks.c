/* What a proxy's reply is taken for does not depend on how much of it has arrived. */
#include "gateway/socks.h"

#include "fuzz/target.h"

#define REPLY_MAX 262

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span input = { (const char *)data, size }, rest = input;
	struct error err;
	int result = socks_take_reply(&rest, &err);

	REQUIRE(result != -EAGAIN || size < REPLY_MAX);
	REQUIRE(result == 0 || rest.len == size);
	for (size_t len = 0; len < MIN(size, REPLY_MAX); len++) {
		struct span part = span_head(input, len);
		int early = socks_take_reply(&part, &err);

		REQUIRE(early == -EAGAIN || early == result);
		REQUIRE(early != 0 || len - part.len == size - rest.len);
	}
	return 0;
}
