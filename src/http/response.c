/* Writing responses. Their framing is always ours, whoever supplies the headers and the bytes. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/json.h"
#include "base/text.h"
#include "http/connection.h"

#define REASON_MAX 200
#define FILE_NAME_MAX 255

static void add_one_line(struct buf *out, struct span text)
{
	char *bytes = buf_reserve(out, text.len);

	for (size_t i = 0; i < text.len; i++) {
		uint8_t byte = (uint8_t)text.data[i];

		bytes[i] = (char)(byte < ' ' || byte == 0x7f ? ' ' : byte);
	}
	buf_commit(out, text.len);
}

void http_dismiss(struct http_exchange *exchange)
{
	exchange->parser.request.keep_alive = false;
}

void http_add_field(struct http_exchange *exchange, struct span name, struct span value)
{
	buf_add(&exchange->extra_headers, name);
	buf_add(&exchange->extra_headers, SPAN(": "));
	add_one_line(&exchange->extra_headers, value);
	buf_add(&exchange->extra_headers, SPAN("\r\n"));
}

void http_add_header(struct http_exchange *exchange, const char *name, const char *value)
{
	http_add_field(exchange, span_of(name), span_of(value));
}

void http_add_file_name(struct http_exchange *exchange, const char *disposition, struct span name)
{
	AUTO_BUF struct buf value = { 0 }, valid = { 0 };
	bool is_plain = true;

	name = span_head(name, FILE_NAME_MAX);
	buf_format(&value, "%s; filename=\"", disposition);
	for (size_t i = 0; i < name.len; i++) {
		uint8_t byte = (uint8_t)name.data[i];
		bool fits = byte >= ' ' && byte <= '~' && !strchr("\"\\%/", byte);

		buf_add_u8(&value, fits ? byte : '_');
		is_plain &= fits;
	}
	buf_add(&value, is_plain ? SPAN("\"") : SPAN("\"; filename*=UTF-8''"));
	if (!is_plain) {
		text_add_utf8(&valid, name);
		text_add_percent(&value, buf_span(&valid), "");
	}
	http_add_field(exchange, SPAN("Content-Disposition"), buf_span(&value));
}

static const char *reason_phrase(int status)
{
	static const struct {
		int status;
		const char *phrase;
	} phrases[] = {
		{ 200, "OK" },
		{ 201, "Created" },
		{ 202, "Accepted" },
		{ 204, "No Content" },
		{ 206, "Partial Content" },
		{ 304, "Not Modified" },
		{ 400, "Bad Request" },
		{ 401, "Unauthorized" },
		{ 403, "Forbidden" },
		{ 404, "Not Found" },
		{ 405, "Method Not Allowed" },
		{ 406, "Not Acceptable" },
		{ 409, "Conflict" },
		{ 412, "Precondition Failed" },
		{ 413, "Content Too Large" },
		{ 415, "Unsupported Media Type" },
		{ 416, "Range Not Satisfiable" },
		{ 429, "Too Many Requests" },
		{ 431, "Request Header Fields Too Large" },
		{ 501, "Not Implemented" },
		{ 502, "Bad Gateway" },
		{ 503, "Service Unavailable" },
		{ 504, "Gateway Timeout" },
		{ 507, "Insufficient Storage" },
	};

	ARRAY_EACH(known, phrases) {
		if (known->status == status)
			return known->phrase;
	}
	return "Error";
}

bool http_wants_body(const struct http_exchange *exchange)
{
	const char *method = http_request(exchange)->method;

	return !method || strcmp(method, "HEAD") != 0;
}

static void write_head(struct http_exchange *exchange, int status, struct span reason)
{
	struct buf *out = &exchange->side.out;

	http_tally.responses[MIN(status / 100, 5)]++;
	buf_format(out, "HTTP/1.1 %d ", status);
	add_one_line(out, span_head(reason, REASON_MAX));
	buf_add(out, SPAN("\r\n"));
	buf_add(out, buf_span(&exchange->extra_headers));
	buf_done(&exchange->extra_headers);
	connection_wake(exchange);
}

void http_begin_relayed(struct http_exchange *exchange, int status, struct span reason,
                        uint64_t length)
{
	struct buf *out = &exchange->side.out;
	bool has_body = http_wants_body(exchange) && status != 204 && status != 304;

	write_head(exchange, status, reason);
	if (exchange->reading == READING_NO_MORE || !http_request(exchange)->keep_alive)
		buf_add(out, SPAN("Connection: close\r\n"));
	exchange->writing = has_body && length == HTTP_NO_LENGTH ? WRITING_CHUNKS : WRITING_BYTES;
	exchange->left = has_body ? length : 0;
	if (exchange->writing == WRITING_CHUNKS)
		buf_add(out, SPAN("Transfer-Encoding: chunked\r\n"));
	else if (length != HTTP_NO_LENGTH && status != 204 && status != 304)
		buf_format(out, "Content-Length: %" PRIu64 "\r\n", length);
	buf_add(out, SPAN("\r\n"));
}

void http_begin_sized(struct http_exchange *exchange, int status, const char *type, uint64_t length)
{
	if (status == 401 || status == 403)
		http_dismiss(exchange);
	if (type) {
		http_add_header(exchange, "Content-Type", type);
		http_add_header(exchange, "X-Content-Type-Options", "nosniff");
	}
	http_begin_relayed(exchange, status, span_of(reason_phrase(status)), length);
}

void http_begin(struct http_exchange *exchange, int status, const char *type)
{
	http_begin_sized(exchange, status, type, HTTP_NO_LENGTH);
}

void http_begin_tunnel(struct http_exchange *exchange, struct span protocol)
{
	http_add_field(exchange, SPAN("Upgrade"), protocol);
	write_head(exchange, 101, SPAN("Switching Protocols"));
	buf_add(&exchange->side.out, SPAN("Connection: Upgrade\r\n\r\n"));
	exchange->is_tunnel = true;
	exchange->reading = READING_TUNNEL;
	exchange->writing = WRITING_BYTES;
	exchange->left = UINT64_MAX;
}

void http_shut_tunnel(struct http_exchange *exchange)
{
	exchange->output_ended = true;
	exchange->left = 0;
	connection_wake(exchange);
}

void http_write(struct http_exchange *exchange, struct span bytes)
{
	if (bytes.len == 0)
		return;
	if (exchange->writing == WRITING_CHUNKS) {
		side_send_chunk(&exchange->side, bytes);
	} else {
		bytes = span_head(bytes, MIN(exchange->left, bytes.len));
		exchange->left -= bytes.len;
		side_send(&exchange->side, SPAN(""), bytes, SPAN(""));
	}
	exchange->was_congested |= http_congested(exchange);
	connection_wake(exchange);
}

bool http_congested(const struct http_exchange *exchange)
{
	return buf_len(&exchange->side.out) > CONGESTED_ABOVE;
}

void http_abort(struct http_exchange *exchange)
{
	exchange->reading = READING_NO_MORE;
	connection_end_response(exchange);
}

void http_end(struct http_exchange *exchange)
{
	if (exchange->writing == WRITING_CHUNKS)
		buf_add(&exchange->side.out, SPAN("0\r\n\r\n"));
	else if (exchange->left > 0 || exchange->splice.pump.held > 0 || exchange->is_tunnel)
		exchange->reading = READING_NO_MORE;
	connection_end_response(exchange);
}

void http_respond(struct http_exchange *exchange, int status, const char *type, struct span body)
{
	http_begin_sized(exchange, status, type, body.len);
	http_write(exchange, body);
	http_end(exchange);
}

void http_respond_error(struct http_exchange *exchange, int status, const char *format, ...)
{
	AUTO_BUF struct buf body = { 0 };
	char message[2048];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	AUTO_JSON json_t *error =
		json_pack("{s:i, s:o}", "code", status, "message", json_text(span_of(message)));
	json_add(&body, error);
	http_respond(exchange, status, "application/json", buf_span(&body));
}
