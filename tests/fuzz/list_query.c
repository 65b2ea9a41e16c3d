/* The input is the query of a list of sandboxes. */
#include "api/e2b/list_query.h"

#include "fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_LIST_QUERY struct list_query query;
	struct error err = { 0 };

	if (list_query_parse(&query, (struct span){ (const char *)data, size }, &err) < 0) {
		REQUIRE(err.text[0] != '\0');
		return 0;
	}
	REQUIRE(query.limit >= 1 && query.limit <= LIST_PAGE_MAX);
	REQUIRE(query.wants_running || query.wants_paused);
	return 0;
}
