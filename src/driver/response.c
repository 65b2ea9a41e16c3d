#include "driver/response.h"

static bool take_line(struct span *in, struct span *line)
{
	size_t len = span_find(*in, SPAN("\r\n"));

	return len != SIZE_MAX && span_take(in, len, line) && span_take_prefix(in, "\r\n");
}

int response_parse(struct span in, struct span *body)
{
	struct span line, digits;
	uint64_t status, len = 0;

	if (!take_line(&in, &line))
		return 0;
	if (!span_take_prefix(&line, "HTTP/1.1 ") || !span_take(&line, 3, &digits) ||
	    !span_to_u64(digits, &status) || status < 100)
		return -EPROTO;
	while (take_line(&in, &line)) {
		if (line.len == 0)
			return span_take(&in, len, body) ? (int)status : 0;
		if (span_take_prefix(&line, "Content-Length:") &&
		    !span_to_u64(span_trim(line), &len))
			return -EPROTO;
	}
	return 0;
}
