/* However a guest's output is cut up, the same reset follows from it, and that leaves nothing on.
 */
#include "cli/screen_modes.h"
#include "fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span output = { (const char *)data, size };
	struct screen_modes whole = { 0 }, halves = { 0 };
	AUTO_BUF struct buf reset = { 0 }, same = { 0 }, rest = { 0 };

	screen_modes_follow(&whole, output);
	screen_modes_follow(&halves, span_head(output, size / 2));
	screen_modes_follow(&halves, span_after(output, size / 2));
	screen_modes_add_reset(&whole, &reset);
	screen_modes_add_reset(&halves, &same);
	REQUIRE(span_equal(buf_span(&reset), buf_span(&same)));

	screen_modes_follow(&whole, buf_span(&reset));
	screen_modes_add_reset(&whole, &rest);
	REQUIRE(buf_len(&rest) == 0);
	return 0;
}
