/*
 * Whatever a guest and a host say, the host gets only requests that the rules allow, and the guest
 * no secret. The input is the guest's bytes, a line of "=====", and the host's.
 */
#include "fuzz/passage.h"
#include "fuzz/target.h"
#include "http/request.h"
#include "policy/pattern.h"

#define INPUT_MAX (4 * KIB)
#define DIVIDER SPAN("=====\n")

static bool has(struct span text, const char *part)
{
	return span_find(text, span_of(part)) != SIZE_MAX;
}

static void check_head(const struct http_request *request)
{
	bool reads = strcmp(request->method, "GET") == 0 || strcmp(request->method, "HEAD") == 0;

	REQUIRE(span_is(request->path, "/upload") ||
	        (reads && path_pattern_matches("/open/*", request->path)));
	REQUIRE(span_is_nocase(span_head(http_header(request, "Host"), 6), "a.test"));
	for (size_t i = 0; i < request->header_count; i++)
		REQUIRE(!span_has(request->headers[i].name, ' '));
}

/* Reads what was sent as the host would, until that might have become a tunnel. */
static void check_requests(struct span in)
{
	CLEANUP(http_parser_done) struct http_parser parser;
	AUTO_BUF struct buf body = { 0 };
	struct error err = { 0 };
	int r;

	http_parser_init_for(&parser, HTTP_PROXYING);
	while ((r = http_parse_head(&parser, &in, &err)) == 0) {
		check_head(&parser.request);
		if (http_header(&parser.request, "Upgrade").data ||
		    (r = http_parse_body(&parser, &in, &body, &err)) < 0)
			break;
	}
	/* The gateway adds a few headers of its own. */
	REQUIRE(r == 0 || r == -EAGAIN || strstr(err.text, "more than 100 headers"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span input = { (const char *)data, MIN(size, INPUT_MAX) };
	struct span from_guest = span_head(input, span_find(input, DIVIDER));
	AUTO_PASSAGE struct passage passage = {
		.from_guest = from_guest,
		.from_host = span_after(input, from_guest.len + DIVIDER.len),
		.is_plain = size % 8 == 0,
	};
	size_t packet_size = size % 3 ? SIZE_MAX : 1 + size % 61;

	passage_run(&passage, packet_size, packet_size);
	check_requests(buf_span(&passage.to_host));
	if (has(from_guest, "canary"))
		return 0;
	REQUIRE(!has(buf_span(&passage.to_host), passage.is_plain ? "canary" : OTHER_TOKEN));
	REQUIRE(!has(buf_span(&passage.to_guest), TOKEN) &&
	        !has(buf_span(&passage.to_guest), QUERY_KEY));
	return 0;
}
