#include "http/request.h"

#include "base/text.h"

/* Chunk sizes, their extensions and trailers, between one piece of the body and the next. */
#define FRAMING_MAX (16 * KIB)

static struct http_parser *parser_of(llhttp_t *llhttp)
{
	return CONTAINER_OF(llhttp, struct http_parser, llhttp);
}

static int on_url(llhttp_t *llhttp, const char *at, size_t len)
{
	struct http_request *request = &parser_of(llhttp)->request;

	request->target = request->query = (struct span){ at, len };
	span_take_item(&request->query, '?', &request->path);
	return 0;
}

static int on_status(llhttp_t *llhttp, const char *at, size_t len)
{
	parser_of(llhttp)->request.reason = (struct span){ at, len };
	return 0;
}

/* The head is given whole, so each part arrives in one call. Trailers are dropped. */
static int on_header_name(llhttp_t *llhttp, const char *at, size_t len)
{
	struct http_request *request = &parser_of(llhttp)->request;

	if (parser_of(llhttp)->in_body)
		return 0;
	if (request->header_count == HTTP_HEADERS_MAX) {
		llhttp_set_error_reason(llhttp, "more than 100 headers");
		return HPE_USER;
	}
	request->headers[request->header_count++] = (struct http_header){ { at, len }, SPAN("") };
	return 0;
}

static int on_header_value(llhttp_t *llhttp, const char *at, size_t len)
{
	struct http_request *request = &parser_of(llhttp)->request;

	if (!parser_of(llhttp)->in_body && request->header_count > 0)
		request->headers[request->header_count - 1].value =
			span_trim((struct span){ at, len });
	return 0;
}

static enum http_framing find_framing(const struct http_parser *parser)
{
	const llhttp_t *llhttp = &parser->llhttp;
	int status = llhttp->status_code;
	bool is_reply = parser->role == HTTP_READING_REPLIES;

	if (is_reply && (parser->answers_head || status < 200 || status == 204 || status == 304))
		return HTTP_NO_BODY;
	if (llhttp->flags & F_CHUNKED)
		return HTTP_CHUNKED;
	if (llhttp->flags & F_CONTENT_LENGTH)
		return llhttp->content_length > 0 ? HTTP_BY_LENGTH : HTTP_NO_BODY;
	return is_reply ? HTTP_UNTIL_CLOSE : HTTP_NO_BODY;
}

static int on_head_end(llhttp_t *llhttp)
{
	struct http_parser *parser = parser_of(llhttp);

	parser->in_body = true;
	parser->request.keep_alive = llhttp_should_keep_alive(llhttp);
	parser->request.status = llhttp->status_code;
	parser->request.is_old = llhttp->http_minor == 0;
	parser->left = parser->request.length = llhttp->content_length;
	parser->request.framing = find_framing(parser);
	/* Whether to switch protocols is the caller's decision. Until then, a message is ordinary.
	 */
	llhttp->upgrade = 0;
	return parser->role == HTTP_READING_REPLIES && parser->request.framing == HTTP_NO_BODY;
}

static int on_body(llhttp_t *llhttp, const char *at, size_t len)
{
	buf_add(parser_of(llhttp)->body, (struct span){ at, len });
	return 0;
}

static int on_message_end(llhttp_t *llhttp)
{
	parser_of(llhttp)->complete = true;
	return HPE_PAUSED;
}

void http_parser_init(struct http_parser *parser)
{
	http_parser_init_for(parser, HTTP_SERVING);
}

void http_parser_init_for(struct http_parser *parser, enum http_role role)
{
	static const llhttp_settings_t settings = {
		.on_url = on_url,
		.on_status = on_status,
		.on_header_field = on_header_name,
		.on_header_value = on_header_value,
		.on_headers_complete = on_head_end,
		.on_body = on_body,
		.on_message_complete = on_message_end,
	};

	memset(parser, 0, offsetof(struct http_parser, request.headers));
	parser->role = role;
	llhttp_init(&parser->llhttp, role == HTTP_READING_REPLIES ? HTTP_RESPONSE : HTTP_REQUEST,
	            &settings);
}

void http_parser_done(struct http_parser *parser)
{
	buf_done(&parser->head);
}

/* Older versions of llhttp let some of these through. The length is 0 while incomplete. */
static const char *scan_head(struct span in, size_t *len)
{
	struct span rest = in, line;

	for (*len = 0; rest.len > 0;) {
		bool is_whole = span_take_until(&rest, '\n', &line);

		if (!is_whole)
			span_take(&rest, rest.len, &line);
		bool has_cr = line.len > 0 && line.data[line.len - 1] == '\r';
		line.len -= has_cr;
		if ((is_whole && !has_cr) || span_has(line, '\r'))
			return "a line that does not end in CR LF";
		if (span_has(line, '\0'))
			return "a NUL";
		if (line.len == 0) {
			*len = is_whole ? in.len - rest.len : 0;
			break;
		}
		if (line.data[0] == ' ' || line.data[0] == '\t')
			return "a folded header";
		if (line.data[0] == ':')
			return "a header without a name";
	}
	return NULL;
}

static size_t count_headers(const struct http_request *request, const char *name)
{
	size_t count = 0, len = strlen(name);

	for (size_t i = 0; i < request->header_count; i++)
		count += request->headers[i].name.len == len &&
		         span_is_nocase(request->headers[i].name, name);
	return count;
}

static bool is_token(struct span text)
{
	for (size_t i = 0; i < text.len; i++)
		if (text.data[i] <= ' ' || text.data[i] > '~' ||
		    strchr("\"(),/:;<=>?@[\\]{}", text.data[i]))
			return false;
	return text.len > 0;
}

static const char *check_head(const struct http_parser *parser)
{
	const struct http_request *request = &parser->request;
	struct span encoding = http_header(request, "Transfer-Encoding");
	bool is_for_host = parser->role == HTTP_SERVING || parser->role == HTTP_PROXYING;
	size_t hosts = count_headers(request, "Host");

	if (!parser->in_body || parser->llhttp.http_major != 1 ||
	    (request->is_old && (parser->role == HTTP_SERVING || encoding.data)))
		return "a version other than HTTP/1.1";
	if (is_for_host && !span_is(span_head(request->path, 1), "/"))
		return "a target that is not a path";
	if (is_for_host && (hosts > 1 || (hosts == 0 && !request->is_old)))
		return "no Host header, or two";
	if (count_headers(request, "Content-Length") + count_headers(request, "Transfer-Encoding") >
	    1)
		return "more than one way to find the body's end";
	if (encoding.data && !span_is_nocase(encoding, "chunked"))
		return "a transfer encoding other than chunked";
	for (size_t i = 0; i < request->header_count; i++)
		if (!is_token(request->headers[i].name))
			return "a header's name that is not a token";
	return NULL;
}

int http_parse_head(struct http_parser *parser, struct span *in, struct error *err)
{
	struct span rest = *in, head;
	size_t len;

	span_take_prefix(&rest, "\r\n");
	const char *problem = scan_head(span_head(rest, HTTP_HEAD_MAX), &len);
	if (!problem && len == 0)
		return rest.len < HTTP_HEAD_MAX
		               ? -EAGAIN
		               : error_set(err, -E2BIG, "the request's head is larger than 32K");
	if (!problem) {
		bool answers_head = parser->answers_head;

		http_parser_done(parser);
		http_parser_init_for(parser, parser->role);
		parser->answers_head = answers_head;
		span_take(&rest, len, &head);
		buf_add(&parser->head, head);
		llhttp_errno_t result =
			llhttp_execute(&parser->llhttp, buf_span(&parser->head).data, len);

		problem = result == HPE_OK || parser->complete
		                  ? check_head(parser)
		                  : llhttp_get_error_reason(&parser->llhttp);
	}
	if (problem)
		return error_set(err, -EBADMSG, "malformed HTTP %s: %s",
		                 parser->role == HTTP_READING_REPLIES ? "response" : "request",
		                 problem);
	parser->request.method = llhttp_method_name((llhttp_method_t)parser->llhttp.method);
	*in = rest;
	return 0;
}

int http_parse_body(struct http_parser *parser, struct span *in, struct buf *out, struct error *err)
{
	size_t before = buf_len(out);

	if (parser->complete || in->len == 0)
		return parser->complete ? 0 : -EAGAIN;
	parser->body = out;
	if (llhttp_execute(&parser->llhttp, in->data, in->len) != HPE_OK && !parser->complete)
		return error_set(err, -EBADMSG, "malformed HTTP body: %s",
		                 llhttp_get_error_reason(&parser->llhttp));
	if (parser->complete) {
		*in = span_after(*in, (size_t)(llhttp_get_error_pos(&parser->llhttp) - in->data));
		return 0;
	}
	parser->framing = buf_len(out) > before ? 0 : parser->framing + in->len;
	*in = span_after(*in, in->len);
	if (parser->framing > FRAMING_MAX)
		return error_set(err, -EBADMSG, "malformed HTTP body: endless chunk framing");
	return -EAGAIN;
}

int http_take_body(struct http_parser *parser, struct span *in, struct buf *room,
                   struct span *piece, struct error *err)
{
	enum http_framing framing = parser->request.framing;

	if (framing == HTTP_CHUNKED) {
		int r = http_parse_body(parser, in, room, err);

		*piece = buf_span(room);
		return r;
	}
	if (framing == HTTP_UNTIL_CLOSE) {
		span_take(in, in->len, piece);
		return -EAGAIN;
	}
	if (framing == HTTP_NO_BODY)
		parser->left = 0;
	span_take(in, MIN(in->len, parser->left), piece);
	parser->left -= piece->len;
	return parser->left == 0 ? 0 : -EAGAIN;
}

struct span http_header(const struct http_request *request, const char *name)
{
	for (size_t i = 0, len = strlen(name); i < request->header_count; i++)
		if (request->headers[i].name.len == len &&
		    span_is_nocase(request->headers[i].name, name))
			return request->headers[i].value;
	return (struct span){ 0 };
}

struct span http_media_type(const struct http_request *request)
{
	struct span value = http_header(request, "Content-Type"), type = SPAN("");

	span_take_item(&value, ';', &type);
	return span_trim(type);
}

/* Up to the first quote that no backslash escapes. The escapes stay in the result. */
static bool take_quoted(struct span *in, struct span *out)
{
	size_t len = 0;

	while (len < in->len && in->data[len] != '"')
		len += in->data[len] == '\\' && len + 2 < in->len ? 2 : 1;
	return span_take(in, len, out) && span_take_prefix(in, "\"");
}

struct span http_parameter(struct span value, const char *name)
{
	struct span key, text;

	span_take_item(&value, ';', &text);
	while (span_take_until(&value, '=', &key)) {
		bool quoted = span_take_prefix(&value, "\"");
		struct span skipped;

		text = SPAN("");
		if (quoted && !take_quoted(&value, &text))
			break;
		span_take_item(&value, ';', quoted ? &skipped : &text);
		if (span_is_nocase(span_trim(key), name))
			return quoted ? text : span_trim(text);
	}
	return (struct span){ 0 };
}

bool http_query(struct span query, const char *name, char **out)
{
	struct span pair, key;

	*out = NULL;
	while (span_take_item(&query, '&', &pair)) {
		AUTO_BUF struct buf value = { 0 };

		if (!span_take_item(&pair, '=', &key) || !span_is(key, name))
			continue;
		if (!text_decode_percent(&value, pair, true))
			return false;
		*out = span_dup(buf_span(&value));
		break;
	}
	return true;
}
