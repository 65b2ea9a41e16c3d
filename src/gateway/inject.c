/*
 * Putting secrets into a request.
 *
 * A value goes only where credentials go. In any other header, or in a body, the host might store
 * it and hand it back in a form that redaction does not know.
 *
 * On a host that has a secret, every credential must be ours. Otherwise injected text could bring
 * its author's own key, and upload to the author's account on a host that the operator trusts.
 */
#include "base/alloc.h"
#include "base/text.h"
#include "gateway/credentials.h"
#include "gateway/sigv4.h"

/* Around a placeholder there is room for a scheme, but not for another credential. */
#define DECORATION_MAX 16
#define USER_NAME_MAX 64

struct injection {
	const struct credentials *credentials;
	const struct destination *to;
	bool over_tls;
	struct outgoing *request;
};

static bool is_credential_header(struct span name)
{
	static const char *const parts[] = { "authorization",
		                             "api-key",
		                             "apikey",
		                             "api-token",
		                             "auth-token",
		                             "auth-key",
		                             "access-token",
		                             "private-token",
		                             "job-token",
		                             "vault-token",
		                             "security-token",
		                             "subscription-key",
		                             NULL };

	return header_name_has(name, parts, false);
}

static bool may_hold_credential(struct span name)
{
	static const char *const parts[] = { "auth", "key", "token", "secret", "password", NULL };
	static const char *const stored[] = { "meta-", "idempotency", "sec-websocket", NULL };

	return header_name_has(name, parts, false) && !header_name_has(name, stored, false);
}

static bool is_credential_parameter(struct span name)
{
	static const char *const names[] = { "access-token",
		                             "api-key",
		                             "apikey",
		                             "auth-token",
		                             "key",
		                             "private-token",
		                             "token",
		                             "client-secret",
		                             "x-amz-credential",
		                             "awsaccesskeyid",
		                             "x-goog-credential",
		                             NULL };

	return header_name_has(name, names, true);
}

/* The secret of this host whose placeholder is in the text, or NULL. */
static const struct credential *find_placeholder(const struct injection *injection,
                                                 struct span text, size_t *at)
{
	const struct credentials *all = injection->credentials;

	for (const struct credential *item = all->items; item < all->items + all->count; item++) {
		*at = item->host_count ? span_find(text, span_of(item->placeholder)) : SIZE_MAX;
		for (size_t i = 0; *at != SIZE_MAX && i < item->host_count; i++)
			if (host_pattern_has_host(&item->hosts[i], injection->to))
				return item;
	}
	return NULL;
}

static bool may_send(const struct injection *injection, const struct credential *credential)
{
	return injection->over_tls && credential_is_for(credential, injection->to) &&
	       strcmp(credential->name, AWS_SECRET_KEY) != 0;
}

static bool is_named_header(const struct injection *injection, struct span name)
{
	const struct credentials *all = injection->credentials;

	for (const struct credential *item = all->items; item < all->items + all->count; item++)
		if (item->header && span_is_nocase(name, item->header) &&
		    credential_is_for(item, injection->to))
			return true;
	return false;
}

static int refuse_foreign(const struct injection *injection, const char *kind, struct span name,
                          struct error *err)
{
	return error_set(
		err, -EACCES,
		"the %s %.*s holds a credential that is not this sandbox's placeholder for %s",
		kind, (int)MIN(name.len, 40), name.data, destination_host(injection->to).text);
}

static bool is_only_a_user_name(struct span before, struct span after)
{
	AUTO_FREE char *rest = xformat("=%.*s%.*s", SPAN_SHOWN(before), SPAN_SHOWN(after));

	return before.len + after.len <= USER_NAME_MAX && !looks_like_credential(rest) &&
	       ((span_ends_with(before, ":") && after.len == 0) ||
	        (before.len == 0 && span_is(span_head(after, 1), ":") &&
	         after.len <= DECORATION_MAX));
}

static int inject_header(const struct injection *injection, struct http_header *header,
                         struct error *err)
{
	bool must_be_ours =
		is_credential_header(header->name) || is_named_header(injection, header->name);
	bool is_basic = must_be_ours && span_is_nocase(span_head(header->value, 6), "Basic ");
	AUTO_BUF struct buf decoded = { 0 }, real = { 0 }, encoded = { 0 };
	struct span text = header->value;
	size_t at;

	if (text.len == 0 || (!must_be_ours && !may_hold_credential(header->name)))
		return 0;
	if (is_basic)
		text = text_decode_base64(&decoded, span_trim(span_after(text, 6)))
		               ? buf_span(&decoded)
		               : SPAN("");
	const struct credential *credential = find_placeholder(injection, text, &at);
	if (!credential)
		return must_be_ours ? refuse_foreign(injection, "header", header->name, err) : 0;

	struct span before = span_head(text, at);
	struct span after = span_after(text, at + strlen(credential->placeholder));
	if (is_basic ? !is_only_a_user_name(before, after)
	             : before.len + after.len > DECORATION_MAX)
		return refuse_foreign(injection, "header", header->name, err);
	if (!may_send(injection, credential) ||
	    (credential->header ? !span_is_nocase(header->name, credential->header)
	                        : !!credential->query))
		return 0;

	buf_add(&real, before);
	buf_add(&real, span_of(credential->value));
	buf_add(&real, after);
	if (is_basic) {
		buf_add(&encoded, SPAN("Basic "));
		text_add_base64(&encoded, buf_span(&real));
	}
	header->value = outgoing_keep(injection->request, buf_span(is_basic ? &encoded : &real));
	outgoing_note_injection(injection->request, credential->name);
	return 0;
}

/* Adds the parameter as it is to be sent. */
static int inject_parameter(const struct injection *injection, struct span pair, struct buf *out,
                            struct error *err)
{
	const struct credentials *all = injection->credentials;
	struct span value = pair, escaped_name = pair;
	AUTO_BUF struct buf name = { 0 };
	size_t at;

	if (!span_take_until(&value, '=', &escaped_name))
		value.len = 0;
	text_decode_percent(&name, escaped_name, true);

	bool must_be_ours = is_credential_parameter(buf_span(&name));
	for (const struct credential *item = all->items; item < all->items + all->count; item++)
		must_be_ours |= item->query && span_is(buf_span(&name), item->query) &&
		                credential_is_for(item, injection->to);
	const struct credential *credential = find_placeholder(injection, value, &at);
	bool is_ours = credential && span_is(value, credential->placeholder);
	if (must_be_ours && value.len > 0 && !is_ours)
		return refuse_foreign(injection, "query parameter", escaped_name, err);

	if (!is_ours || !credential->query || !span_is(buf_span(&name), credential->query) ||
	    !may_send(injection, credential)) {
		buf_add(out, pair);
		return 0;
	}
	buf_add(out, span_head(pair, escaped_name.len + 1));
	text_add_percent(out, span_of(credential->value), "");
	outgoing_note_injection(injection->request, credential->name);
	return 0;
}

static int inject_query(const struct injection *injection, struct error *err)
{
	struct span rest = injection->request->query;
	AUTO_BUF struct buf query = { 0 };

	while (rest.len > 0) {
		/* Some servers also split at semicolons. */
		size_t len = MIN(span_find(rest, SPAN("&")), span_find(rest, SPAN(";")));
		struct span pair = span_head(rest, len);
		int r = inject_parameter(injection, pair, &query, err);

		if (r < 0)
			return r;
		buf_add(&query, span_head(span_after(rest, pair.len), 1));
		rest = span_after(rest, pair.len + 1);
	}
	if (buf_len(&query) > 0)
		injection->request->query = outgoing_keep(injection->request, buf_span(&query));
	return 0;
}

static int inject_secrets(const struct injection *injection, struct error *err)
{
	const struct credentials *all = injection->credentials;
	const struct credential *key_id = credentials_find(all, AWS_KEY_ID, injection->to);
	struct outgoing *request = injection->request;
	struct sigv4_authorization signed_as;

	/* The gateway removes the cookies that such a host sets, so this one came from elsewhere.
	 */
	if (outgoing_find(request, "Cookie"))
		return refuse_foreign(injection, "header", SPAN("Cookie"), err);
	for (struct http_header *at = request->headers; at < request->headers + request->count;
	     at++) {
		if (key_id && at == outgoing_find(request, "Authorization") &&
		    sigv4_parse(at->value, &signed_as) &&
		    span_is(signed_as.key_id, key_id->placeholder)) {
			request->needs_signing = injection->over_tls;
			continue;
		}
		int r = inject_header(injection, at, err);
		if (r < 0)
			return r;
	}
	return inject_query(injection, err);
}

static void apply_rule(const struct header_rule *rule, struct outgoing *request)
{
	const char *name;
	json_t *value;

	json_object_foreach(rule->headers, name, value)
		outgoing_set(request, outgoing_keep(request, span_of(name)).data,
		             outgoing_keep(request, json_span(value)));
	json_object_foreach(rule->secrets, name, value)
		outgoing_note_injection(request, name);
}

int credentials_apply(const struct credentials *credentials, const struct destination *to,
                      bool over_tls, struct outgoing *request, struct error *err)
{
	const struct injection injection = { credentials, to, over_tls, request };
	const struct header_rule *rule = over_tls ? credentials_header_rule(credentials, to) : NULL;
	bool guarded = credentials_guard(credentials, to);

	if (!rule && !guarded)
		return 0;
	if (strcmp(request->method, "TRACE") == 0)
		return error_set(err, -EACCES, "TRACE would send a secret back");
	/* First, so that a client's rule cannot slip another credential past the operator's secret.
	 */
	if (rule)
		apply_rule(rule, request);
	return guarded ? inject_secrets(&injection, err) : 0;
}
