#include "http/multipart.h"

#include <stdio.h>

#include "http/request.h"

#define PART_HEAD_MAX (16 * KIB)

int multipart_init(struct multipart *parser, struct span content_type, struct error *err)
{
	struct span boundary = http_parameter(content_type, "boundary");

	if (boundary.len == 0 || boundary.len > MULTIPART_BOUNDARY_MAX)
		return error_set(err, -EBADMSG,
		                 "multipart/form-data needs a boundary of 1 to 70 characters");
	*parser = (struct multipart){ .state = MULTIPART_AT_START };
	snprintf(parser->delimiter, sizeof(parser->delimiter), "\r\n--%.*s", (int)boundary.len,
	         boundary.data);
	return 0;
}

static struct span find_disposition(struct span head)
{
	struct span line, name;

	while (span_take_item(&head, '\n', &line)) {
		line.len -= span_ends_with(line, "\r");
		if (span_take_until(&line, ':', &name) &&
		    span_is_nocase(name, "Content-Disposition"))
			return span_trim(line);
	}
	return SPAN("");
}

static int after_delimiter(struct multipart *parser, struct span *in, struct span *out,
                           struct error *err)
{
	if (in->len < 2)
		return MULTIPART_NEED_MORE;
	if (span_take_prefix(in, "--")) {
		parser->state = MULTIPART_ENDED;
		return MULTIPART_END;
	}
	size_t end = span_find(span_head(*in, PART_HEAD_MAX), SPAN("\r\n\r\n"));
	if (!span_is(span_head(*in, 2), "\r\n") || (end == SIZE_MAX && in->len >= PART_HEAD_MAX))
		return error_set(err, -EBADMSG,
		                 "malformed multipart body: a part has no proper head");
	if (end == SIZE_MAX)
		return MULTIPART_NEED_MORE;
	*out = find_disposition(span_head(*in, end));
	*in = span_after(*in, end + 4);
	parser->state = MULTIPART_IN_DATA;
	return MULTIPART_PART;
}

static int in_data(struct multipart *parser, struct span *in, struct span *out)
{
	struct span delimiter = span_of(parser->delimiter);
	size_t at = span_find(*in, delimiter);

	if (at == 0) {
		*in = span_after(*in, delimiter.len);
		parser->state = MULTIPART_AFTER_DELIMITER;
		return MULTIPART_PART_END;
	}
	/* The last bytes may be the start of a delimiter. */
	size_t safe = at != SIZE_MAX ? at : in->len - MIN(in->len, delimiter.len - 1);
	span_take(in, safe, out);
	return safe > 0 ? MULTIPART_DATA : MULTIPART_NEED_MORE;
}

int multipart_next(struct multipart *parser, struct span *in, struct span *out, struct error *err)
{
	if (parser->state == MULTIPART_AT_START) {
		struct span first = span_after(span_of(parser->delimiter), 2);
		size_t at = span_find(span_head(*in, PART_HEAD_MAX), first);

		if (at == SIZE_MAX)
			return in->len < PART_HEAD_MAX
			               ? MULTIPART_NEED_MORE
			               : error_set(err, -EBADMSG,
			                           "malformed multipart body: no boundary");
		*in = span_after(*in, at + first.len);
		parser->state = MULTIPART_AFTER_DELIMITER;
	}
	if (parser->state == MULTIPART_AFTER_DELIMITER)
		return after_delimiter(parser, in, out, err);
	if (parser->state == MULTIPART_IN_DATA)
		return in_data(parser, in, out);
	*in = span_after(*in, in->len);
	return MULTIPART_NEED_MORE;
}
