/* However a client's bytes are cut into packets, they must be read as the same requests. */
#include "http/request.h"

#include "base/alloc.h"
#include "fuzz/target.h"

/* Below the cap on chunk framing, which is counted by the packet. */
#define INPUT_MAX (8 * KIB)

struct reader {
	struct http_parser parser;
	bool in_body;
	struct buf body, transcript;
};

static void note_head(struct reader *reader)
{
	const struct http_request *request = &reader->parser.request;
	AUTO_FREE char *path = NULL;

	REQUIRE(span_is(span_head(request->path, 1), "/"));
	REQUIRE(http_header(request, "Host").data != NULL);
	REQUIRE(!http_header(request, "Content-Length").data ||
	        !http_header(request, "Transfer-Encoding").data);
	for (size_t i = 0; i < request->header_count; i++) {
		const struct http_header *header = &request->headers[i];

		REQUIRE(header->name.len > 0 && !span_has(header->name, '\n'));
		REQUIRE(!span_has(header->value, '\r') && !span_has(header->value, '\n'));
		buf_add(&reader->transcript, http_parameter(header->value, "boundary"));
	}
	http_query(request->query, "path", &path);
	buf_format(&reader->transcript, "%s %.*s %s\n", request->method, SPAN_SHOWN(request->path),
	           path ? path : "");
}

static int read_some(struct reader *reader, struct span *in, struct error *err)
{
	for (;;) {
		int r = reader->in_body ? http_parse_body(&reader->parser, in, &reader->body, err)
		                        : http_parse_head(&reader->parser, in, err);

		if (r < 0)
			return r;
		if (!reader->in_body)
			note_head(reader);
		buf_add(&reader->transcript, buf_span(&reader->body));
		buf_done(&reader->body);
		reader->in_body = !reader->in_body;
	}
}

static struct buf transcribe(struct span input, size_t packet_size)
{
	AUTO_BUF struct buf pending = { 0 };
	struct reader reader = { 0 };
	struct error err = { 0 };
	int r = -EAGAIN;

	http_parser_init(&reader.parser);
	for (; r == -EAGAIN && input.len > 0; input = span_after(input, packet_size)) {
		buf_add(&pending, span_head(input, packet_size));
		struct span in = buf_span(&pending);
		r = read_some(&reader, &in, &err);
		buf_consume(&pending, buf_len(&pending) - in.len);
	}
	REQUIRE(r == -EAGAIN || err.text[0] != '\0');
	buf_format(&reader.transcript, "%d", r);
	buf_done(&reader.body);
	http_parser_done(&reader.parser);
	return reader.transcript;
}

/* A proxy puts the head together again from where its target lies, so that must be all of it. */
static void check_as_proxy(struct span input)
{
	CLEANUP(http_parser_done) struct http_parser parser;
	struct span line, method, target;
	struct error err;

	http_parser_init_for(&parser, HTTP_ASKED_AS_PROXY);
	if (http_parse_head(&parser, &input, &err) < 0)
		return;
	line = buf_span(&parser.head);
	REQUIRE(span_take_until(&line, ' ', &method) && span_is(method, parser.request.method));
	line = span_trim(line);
	REQUIRE(span_take_until(&line, ' ', &target) && target.data == parser.request.target.data &&
	        target.len == parser.request.target.len);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span input = { (const char *)data, MIN(size, INPUT_MAX) };
	AUTO_BUF struct buf whole = transcribe(input, SIZE_MAX);
	AUTO_BUF struct buf in_pieces = transcribe(input, 1 + size % 7);

	REQUIRE(span_equal(buf_span(&whole), buf_span(&in_pieces)));
	check_as_proxy(input);
	return 0;
}
