#include "gateway/sigv4.h"

#include "base/alloc.h"
#include "base/text.h"
#include "gateway/digest.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define BODY_HASH_HEADER "X-Amz-Content-Sha256"

/* In ascending order, which also keeps one large header from being hashed again and again. */
static bool is_header_list(struct span list)
{
	struct span name, previous = SPAN("");
	bool has_host = false;

	while (span_take_item(&list, ';', &name)) {
		int order = memcmp(previous.data, name.data, MIN(previous.len, name.len));

		for (size_t i = 0; i < name.len; i++)
			if (name.data[i] >= 'A' && name.data[i] <= 'Z')
				return false;
		if (order > 0 || (order == 0 && previous.len >= name.len))
			return false;
		has_host |= span_is(name, "host");
		previous = name;
	}
	return has_host;
}

bool sigv4_parse(struct span header, struct sigv4_authorization *out)
{
	struct span part;

	*out = (struct sigv4_authorization){ 0 };
	if (!span_take_prefix(&header, ALGORITHM " "))
		return false;
	while (span_take_item(&header, ',', &part)) {
		part = span_trim(part);
		if (span_take_prefix(&part, "Credential=") &&
		    span_take_until(&part, '/', &out->key_id))
			out->scope = part;
		else if (span_take_prefix(&part, "SignedHeaders="))
			out->signed_headers = part;
	}
	return is_header_list(out->signed_headers) && span_ends_with(out->scope, "/aws4_request") &&
	       !span_has(out->scope, ' ');
}

bool sigv4_needs_body(struct outgoing *request)
{
	return !outgoing_find(request, BODY_HASH_HEADER);
}

/* S3 signs a path as it is sent. The other services tidy it, and escape it once more. */
static void add_path(struct buf *out, struct span path, struct span scope)
{
	AUTO_BUF struct buf tidy = { 0 };
	struct span segment, rest = path;

	if (span_find(scope, SPAN("/s3/")) != SIZE_MAX ||
	    span_find(scope, SPAN("/s3-")) != SIZE_MAX ||
	    span_find(scope, SPAN("/s3express/")) != SIZE_MAX) {
		buf_add(out, path);
		return;
	}
	while (span_take_item(&rest, '/', &segment)) {
		if (span_is(segment, "..")) {
			while (buf_len(&tidy) > 0 && tidy.data[--tidy.end] != '/')
				;
		} else if (segment.len > 0 && !span_is(segment, ".")) {
			buf_add_u8(&tidy, '/');
			buf_add(&tidy, segment);
		}
	}
	if (buf_len(&tidy) == 0 || span_ends_with(path, "/"))
		buf_add_u8(&tidy, '/');
	text_add_percent(out, buf_span(&tidy), "/");
}

static void add_reescaped(struct buf *out, struct span text)
{
	AUTO_BUF struct buf plain = { 0 };

	text_decode_percent(&plain, text, true);
	text_add_percent(out, buf_span(&plain), "");
}

static void add_query(struct buf *out, struct span query)
{
	AUTO_STRV struct strv pairs = { 0 };
	struct span pair, name;

	while (span_take_item(&query, '&', &pair)) {
		AUTO_BUF struct buf text = { 0 };

		if (!span_take_item(&pair, '=', &name))
			continue;
		/* A space sorts before all that an escaped name can hold, which "=" does not. */
		add_reescaped(&text, name);
		buf_add_u8(&text, ' ');
		add_reescaped(&text, pair);
		strv_add(&pairs, buf_string(&text));
	}
	strv_sort(&pairs);
	for (size_t i = 0; i < pairs.count; i++) {
		pairs.items[i][strcspn(pairs.items[i], " ")] = '=';
		buf_format(out, "%s%s", i > 0 ? "&" : "", pairs.items[i]);
	}
}

static void add_squeezed(struct buf *out, struct span value)
{
	struct span word;

	for (bool first = true; span_take_item(&value, ' ', &word); first &= word.len == 0)
		if (word.len > 0)
			buf_format(out, "%s%.*s", first ? "" : " ", (int)word.len, word.data);
}

/* Of the headers that the guest signed, those that are still there. */
static void add_headers(struct buf *out, const struct outgoing *request, struct span wanted,
                        struct buf *names)
{
	struct span name;

	while (span_take_item(&wanted, ';', &name)) {
		AUTO_FREE char *text = span_dup(name);
		size_t found = 0;

		for (size_t i = 0; i < request->count; i++) {
			if (!span_is_nocase(request->headers[i].name, text))
				continue;
			buf_format(out, found++ ? "," : "%s:", text);
			add_squeezed(out, request->headers[i].value);
		}
		if (found) {
			buf_add_u8(out, '\n');
			buf_format(names, "%s%s", buf_len(names) ? ";" : "", text);
		}
	}
}

static struct digest signing_key(const char *secret_key, struct span scope)
{
	AUTO_FREE char *seed = xformat("AWS4%s", secret_key);
	struct digest key = { { 0 } };
	struct span part;

	for (bool first = true; span_take_item(&scope, '/', &part); first = false)
		key = digest_hmac(first ? span_of(seed) : digest_span(&key), part);
	explicit_bzero(seed, strlen(seed));
	return key;
}

int sigv4_sign(struct outgoing *request, struct span body, const char *key_id,
               const char *secret_key, struct error *err)
{
	struct http_header *header = outgoing_find(request, "Authorization");
	const struct http_header *date = outgoing_find(request, "X-Amz-Date");
	const struct http_header *body_hash = outgoing_find(request, BODY_HASH_HEADER);
	AUTO_BUF struct buf canonical = { 0 }, names = { 0 }, to_sign = { 0 }, result = { 0 };
	struct sigv4_authorization given;

	if (!header || !date || !sigv4_parse(header->value, &given))
		return error_set(err, -EINVAL,
		                 "a request for AWS needs Authorization and X-Amz-Date");
	if (body_hash && span_is(span_head(body_hash->value, 14), "STREAMING-AWS4"))
		return error_set(
			err, -ENOTSUP,
			"an upload whose chunks are each signed cannot be signed again; turn "
			"off payload signing in the AWS client");

	buf_format(&canonical, "%s\n", request->method);
	add_path(&canonical, request->path, given.scope);
	buf_add_u8(&canonical, '\n');
	add_query(&canonical, request->query);
	buf_add_u8(&canonical, '\n');
	add_headers(&canonical, request, given.signed_headers, &names);
	buf_format(&canonical, "\n%s\n", buf_string(&names));
	if (body_hash)
		buf_add(&canonical, body_hash->value);
	else
		digest_add_hex(&canonical, digest_sha256(body));

	buf_format(&to_sign, ALGORITHM "\n%.*s\n%.*s\n", SPAN_SHOWN(date->value),
	           SPAN_SHOWN(given.scope));
	digest_add_hex(&to_sign, digest_sha256(buf_span(&canonical)));

	struct digest key = signing_key(secret_key, given.scope);
	buf_format(&result, ALGORITHM " Credential=%s/%.*s, SignedHeaders=%s, Signature=", key_id,
	           SPAN_SHOWN(given.scope), buf_string(&names));
	digest_add_hex(&result, digest_hmac(digest_span(&key), buf_span(&to_sign)));
	header->value = outgoing_keep(request, buf_span(&result));
	return 0;
}
