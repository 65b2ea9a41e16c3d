#include "http/headers.h"

#include <strings.h>

bool header_is_hop_by_hop(struct span name)
{
	const struct span names[] = {
		SPAN("Connection"),          SPAN("Keep-Alive"), SPAN("Proxy-Connection"),
		SPAN("Proxy-Authorization"), SPAN("TE"),         SPAN("Trailer"),
		SPAN("Transfer-Encoding"),   SPAN("Upgrade"),    SPAN("HTTP2-Settings"),
	};

	ARRAY_EACH(known, names) {
		if (name.len == known->len && span_is_nocase(name, known->data))
			return true;
	}
	return false;
}

bool header_lists(const struct http_request *message, const char *name, struct span item)
{
	for (size_t i = 0; i < message->header_count; i++) {
		struct span list = message->headers[i].value, listed;

		if (!span_is_nocase(message->headers[i].name, name))
			continue;
		while (span_take_item(&list, ',', &listed)) {
			listed = span_trim(listed);
			if (item.len > 0 && listed.len == item.len &&
			    strncasecmp(listed.data, item.data, item.len) == 0)
				return true;
		}
	}
	return false;
}

void header_write(struct buf *bytes, struct span name, struct span value)
{
	buf_add(bytes, name);
	buf_add(bytes, SPAN(": "));
	buf_add(bytes, value);
	buf_add(bytes, SPAN("\r\n"));
}
