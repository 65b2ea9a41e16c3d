/* The input is what Firecracker's API answers. */
#include "driver/response.h"

#include "fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span body;
	int status = response_parse((struct span){ (const char *)data, size }, &body);

	REQUIRE(status == 0 || status == -EPROTO || (status >= 100 && status <= 999));
	REQUIRE(status <= 0 || body.len < size);
	return 0;
}
