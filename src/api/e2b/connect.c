#include "api/e2b/connect.h"

#define FLAG_END 2

int connect_take(struct span *in, size_t most, struct span *message, struct error *err)
{
	struct span rest = *in;
	uint8_t flags;
	uint32_t len;

	if (!span_take_u8(&rest, &flags) || !span_take_be32(&rest, &len))
		return -EAGAIN;
	if (flags != 0)
		return error_set(
			err, -EBADMSG,
			"a request's Connect frames can have no flags, and cannot be compressed");
	if (len > most)
		return error_set(err, -E2BIG, "a message is larger than %lluM; send it in pieces",
		                 most / MIB);
	if (!span_take(&rest, len, message))
		return -EAGAIN;
	*in = rest;
	return 0;
}

int connect_unwrap(struct span body, struct span *message, struct error *err)
{
	int r = connect_take(&body, SIZE_MAX, message, err);

	if (r == -EAGAIN || (r == 0 && body.len > 0))
		return error_set(err, -EBADMSG, "the body must be exactly one Connect frame");
	return r;
}

static void add_frame(struct buf *out, uint8_t flags, struct span json)
{
	buf_add_u8(out, flags);
	buf_add_be32(out, (uint32_t)json.len);
	buf_add(out, json);
}

void connect_add_message(struct buf *out, struct span json)
{
	add_frame(out, 0, json);
}

void connect_add_end(struct buf *out, json_t *error)
{
	AUTO_JSON json_t *end = json_pack("{s:o*}", "error", error);
	AUTO_BUF struct buf text = { 0 };

	json_add(&text, end);
	add_frame(out, FLAG_END, buf_span(&text));
}

json_t *connect_error(int status, const char *message)
{
	static const struct {
		int status;
		const char *code;
	} codes[] = {
		{ 400, "invalid_argument" },   { 401, "unauthenticated" },
		{ 403, "permission_denied" },  { 404, "not_found" },
		{ 409, "already_exists" },     { 412, "failed_precondition" },
		{ 413, "invalid_argument" },   { 415, "invalid_argument" },
		{ 429, "resource_exhausted" }, { 501, "unimplemented" },
		{ 502, "unavailable" },        { 503, "unavailable" },
		{ 504, "deadline_exceeded" },  { 507, "resource_exhausted" },
	};
	const char *code = "internal";

	ARRAY_EACH(known, codes) {
		if (known->status == status)
			code = known->code;
	}
	return json_pack("{s:s, s:o}", "code", code, "message", json_text(span_of(message)));
}
