/* Parses HTTP/1.1 messages, strictly: whatever two programs could read in two ways is refused. */
#pragma once

#include <llhttp.h>

#include "base/buf.h"
#include "base/error.h"

#define HTTP_HEAD_MAX (32 * KIB)
#define HTTP_HEADERS_MAX 100

struct http_header {
	struct span name, value;
};

enum http_role {
	HTTP_SERVING,         /* requests, in HTTP/1.1 */
	HTTP_PROXYING,        /* requests, in HTTP/1.0 too */
	HTTP_ASKED_AS_PROXY,  /* the same, with any target, and no need of a Host header */
	HTTP_READING_REPLIES, /* responses */
};

enum http_framing {
	HTTP_NO_BODY,
	HTTP_BY_LENGTH,
	HTTP_CHUNKED,
	HTTP_UNTIL_CLOSE,
};

/* The head of a request or a response. It borrows from the parser, until the next one begins. */
struct http_request {
	const char *method;
	struct span target, path, query; /* as sent, still escaped */
	int status;
	struct span reason;
	bool is_old; /* HTTP/1.0 */
	enum http_framing framing;
	uint64_t length;
	bool keep_alive;
	size_t header_count;
	struct http_header headers[HTTP_HEADERS_MAX]; /* last, as it is not cleared */
};

struct http_parser {
	llhttp_t llhttp;
	struct buf head;
	struct buf *body;
	size_t framing; /* bytes since the last of the body */
	uint64_t left;  /* of a body with a length */
	bool in_body, complete;
	enum http_role role;
	bool answers_head; /* the next response is to a HEAD request */
	struct http_request request;
};

void http_parser_init(struct http_parser *parser);
void http_parser_init_for(struct http_parser *parser, enum http_role role);
void http_parser_done(struct http_parser *parser);

/* Consumes a whole head or nothing: -EAGAIN, -E2BIG, or -EBADMSG. */
int http_parse_head(struct http_parser *parser, struct span *in, struct error *err);
/* Consumes what there is of the body, adding it to `out`. 0 at its end, else -EAGAIN or -EBADMSG.
 */
int http_parse_body(struct http_parser *parser, struct span *in, struct buf *out,
                    struct error *err);
/* In place of that, copying only chunks. `piece` borrows from `in`, or from the empty `room`. */
int http_take_body(struct http_parser *parser, struct span *in, struct buf *room,
                   struct span *piece, struct error *err);

/* Its data is NULL if the header is absent. */
struct span http_header(const struct http_request *request, const char *name);
/* The Content-Type, without parameters. */
struct span http_media_type(const struct http_request *request);
/* A parameter of a header's value, as in `form-data; name="file"`. Its data is NULL if absent. */
struct span http_parameter(struct span value, const char *name);
/* Decodes a query parameter onto the heap; NULL if it is absent. False if it is malformed. */
bool http_query(struct span query, const char *name, char **out);
