/* Whatever is passed on is one line of ASCII that another parser reads as well. */
#include "sandbox/event.h"

#include "base/json.h"
#include "fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUF struct buf out = { 0 }, again = { 0 };
	enum event_type type = event_copy((struct span){ (const char *)data, size }, "\"", &out);
	struct span line = buf_span(&out);
	json_error_t problem;

	if (type == EVENT_MALFORMED)
		return 0;
	for (size_t i = 0; i < line.len; i++)
		REQUIRE((uint8_t)line.data[i] >= ' ' && (uint8_t)line.data[i] < 0x80);
	REQUIRE(event_copy(line, NULL, &again) == type && span_equal(buf_span(&again), line));

	AUTO_JSON json_t *parsed = json_loadb(line.data, line.len, JSON_ALLOW_NUL, &problem);
	/* These two are Jansson's own limits, and not the clients'. */
	REQUIRE(parsed || json_error_code(&problem) == json_error_numeric_overflow ||
	        json_error_code(&problem) == json_error_null_byte_in_key);
	return 0;
}
