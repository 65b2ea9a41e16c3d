/* The input is a Range header on a line, and a gzipped body. How the body is cut must not matter.
 */
#include "fuzz/target.h"
#include "http/gunzip.h"
#include "http/range.h"

#define UNPACKED_MAX MIB

/* Is it whole? */
static bool unpack(struct span body, size_t packet_size, size_t most, struct buf *out)
{
	struct gunzip *gunzip = gunzip_new();
	struct error err = { 0 };
	int r = 0;

	for (; r == 0 && body.len > 0; body = span_after(body, packet_size)) {
		gunzip_feed(gunzip, span_head(body, packet_size));
		do {
			size_t before = buf_len(out);

			r = gunzip_next(gunzip, out, most, &err);
			REQUIRE(buf_len(out) - before <= most);
		} while (r > 0 && buf_len(out) <= UNPACKED_MAX);
	}
	REQUIRE(r >= 0 || err.text[0] != '\0');

	bool is_whole = r == 0 && gunzip_is_whole(gunzip) && buf_len(out) <= UNPACKED_MAX;
	gunzip_free(gunzip);
	return is_whole;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span body = { (const char *)data, size }, header;
	AUTO_BUF struct buf at_once = { 0 }, in_pieces = { 0 };
	struct byte_range range;

	if (!span_take_until(&body, '\n', &header))
		return 0;
	if (range_parse(header, &range))
		REQUIRE(range.from <= range.to && (range.to <= INT64_MAX || !range.is_suffix));

	bool is_whole = unpack(body, SIZE_MAX, 64 * KIB, &at_once);
	REQUIRE(unpack(body, 1 + size % 7, 1 + size % 300, &in_pieces) == is_whole);
	REQUIRE(!is_whole || span_equal(buf_span(&at_once), buf_span(&in_pieces)));
	return 0;
}
