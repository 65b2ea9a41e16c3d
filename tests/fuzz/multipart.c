/* The input is a Content-Type on a line, and a body. How the body is cut must not matter. */
#include "http/multipart.h"

#include "base/buf.h"
#include "fuzz/target.h"
#include "http/request.h"

static int read_some(struct multipart *parser, struct span *in, struct buf *transcript)
{
	struct error err = { 0 };
	struct span piece;
	int event;

	while ((event = multipart_next(parser, in, &piece, &err)) > MULTIPART_NEED_MORE) {
		if (event == MULTIPART_DATA) {
			REQUIRE(span_find(piece, span_of(parser->delimiter)) == SIZE_MAX);
			buf_add(transcript, piece);
		} else {
			buf_format(transcript, "<%d>", event);
		}
		if (event == MULTIPART_PART)
			buf_add(transcript, http_parameter(piece, "filename"));
	}
	REQUIRE(event == MULTIPART_NEED_MORE || err.text[0] != '\0');
	return event;
}

static struct buf transcribe(struct multipart parser, struct span body, size_t packet_size)
{
	AUTO_BUF struct buf pending = { 0 };
	struct buf transcript = { 0 };
	int event = MULTIPART_NEED_MORE;

	for (; event == MULTIPART_NEED_MORE && body.len > 0; body = span_after(body, packet_size)) {
		buf_add(&pending, span_head(body, packet_size));
		struct span in = buf_span(&pending);
		event = read_some(&parser, &in, &transcript);
		buf_consume(&pending, buf_len(&pending) - in.len);
	}
	buf_format(&transcript, "<%d>", event);
	return transcript;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span body = { (const char *)data, size }, type;
	struct multipart parser;
	struct error err;

	if (!span_take_until(&body, '\n', &type) || multipart_init(&parser, type, &err) < 0)
		return 0;
	AUTO_BUF struct buf whole = transcribe(parser, body, SIZE_MAX);
	AUTO_BUF struct buf in_pieces = transcribe(parser, body, 1 + size % 7);
	REQUIRE(span_equal(buf_span(&whole), buf_span(&in_pieces)));
	return 0;
}
