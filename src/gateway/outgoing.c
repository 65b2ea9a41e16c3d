#include "gateway/outgoing.h"

bool header_name_has(struct span name, const char *const *parts, bool wholly)
{
	char folded[128];

	name = span_head(name, sizeof(folded) - 1);
	for (size_t i = 0; i < name.len; i++)
		folded[i] = (char)(name.data[i] == '_' ? '-' : name.data[i] | 0x20);
	folded[name.len] = '\0';
	for (; *parts; parts++)
		if (wholly ? strcmp(folded, *parts) == 0 : strstr(folded, *parts) != NULL)
			return true;
	return false;
}

void outgoing_init(struct outgoing *out, const struct http_request *request)
{
	out->method = request->method;
	out->path = request->path;
	out->query = request->query;
	out->has_query = request->target.len > request->path.len;
	out->is_old = request->is_old;
	out->count = 0;
	out->needs_signing = false;
	for (size_t i = 0; i < request->header_count; i++)
		if (!header_is_hop_by_hop(request->headers[i].name))
			out->headers[out->count++] = request->headers[i];
}

void outgoing_done(struct outgoing *out)
{
	strv_wipe(&out->owned);
	strv_done(&out->injected);
	out->count = 0;
}

struct span outgoing_keep(struct outgoing *out, struct span text)
{
	strv_push(&out->owned, span_dup(text));
	return (struct span){ out->owned.items[out->owned.count - 1], text.len };
}

struct http_header *outgoing_find(struct outgoing *out, const char *name)
{
	for (size_t i = 0; i < out->count; i++)
		if (span_is_nocase(out->headers[i].name, name))
			return &out->headers[i];
	return NULL;
}

void outgoing_remove(struct outgoing *out, const char *name)
{
	size_t kept = 0;

	for (size_t i = 0; i < out->count; i++)
		if (!span_is_nocase(out->headers[i].name, name))
			out->headers[kept++] = out->headers[i];
	out->count = kept;
}

void outgoing_set(struct outgoing *out, const char *name, struct span value)
{
	outgoing_remove(out, name);
	if (out->count < OUTGOING_HEADERS_MAX)
		out->headers[out->count++] = (struct http_header){ span_of(name), value };
}

void outgoing_note_injection(struct outgoing *out, const char *secret_name)
{
	if (!strv_has(&out->injected, secret_name))
		strv_add(&out->injected, secret_name);
}

void outgoing_write(const struct outgoing *out, struct buf *bytes)
{
	buf_reserve(bytes, HEAD_USUAL);
	buf_add(bytes, span_of(out->method));
	buf_add(bytes, SPAN(" "));
	buf_add(bytes, out->path);
	buf_add(bytes, out->has_query ? SPAN("?") : SPAN(""));
	buf_add(bytes, out->query);
	buf_add(bytes, out->is_old ? SPAN(" HTTP/1.0\r\n") : SPAN(" HTTP/1.1\r\n"));
	for (size_t i = 0; i < out->count; i++)
		header_write(bytes, out->headers[i].name, out->headers[i].value);
	buf_add(bytes, SPAN("\r\n"));
}
