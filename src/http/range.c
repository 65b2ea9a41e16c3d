#include "http/range.h"

static bool read_position(struct span digits, uint64_t *out)
{
	return span_to_u64(digits, out) && *out <= INT64_MAX;
}

bool range_parse(struct span header, struct byte_range *out)
{
	struct byte_range range = { .to = RANGE_OPEN };
	struct span unit, from;

	if (!span_take_until(&header, '=', &unit) || !span_is_nocase(unit, "bytes") ||
	    !span_take_until(&header, '-', &from))
		return false;
	range.is_suffix = from.len == 0;
	if (!range.is_suffix && !read_position(from, &range.from))
		return false;
	if ((range.is_suffix || header.len > 0) && !read_position(header, &range.to))
		return false;
	if (range.to < range.from)
		return false;
	*out = range;
	return true;
}
