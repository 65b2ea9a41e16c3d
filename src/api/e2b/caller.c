#include "api/e2b/caller.h"

#include <inttypes.h>
#include <openssl/hmac.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/text.h"
#include "http/listener.h"

/* All servers of a cluster have the operator's first key, and replacing it ends every login. */
char *caller_make_login(const struct e2b_front *front, const struct key_id *id, uint64_t ends_ms)
{
	const char *secret = access_operator(front->access)->state->api_key;
	AUTO_BUF struct buf login = { 0 };
	unsigned char signature[EVP_MAX_MD_SIZE];
	unsigned len = 0;

	buf_format(&login, "login.%s.%" PRIu64 ".", id->text, ends_ms);
	if (!HMAC(EVP_sha256(), secret, (int)strlen(secret),
	          (const unsigned char *)buf_span(&login).data, buf_len(&login), signature, &len))
		abort();
	text_add_hex(&login, (struct span){ (const char *)signature, len });
	return span_dup(buf_span(&login));
}

static struct tenant *check_login(const struct e2b_front *front, struct span token,
                                  struct key_id *out)
{
	struct span rest = token, id_text, time;
	struct key_id id;
	uint64_t ends_ms;

	if (!span_take_prefix(&rest, "login.") || !span_take_until(&rest, '.', &id_text) ||
	    !span_take_until(&rest, '.', &time) || !span_to_u64(time, &ends_ms) ||
	    ends_ms <= clock_unix_ms())
		return NULL;
	snprintf(id.text, sizeof(id.text), "%.*s", SPAN_SHOWN(id_text));

	AUTO_FREE char *expected = caller_make_login(front, &id, ends_ms);
	struct tenant *tenant = span_equal_secret(token, span_of(expected))
	                                ? access_find_holder(front->access, &id)
	                                : NULL;
	if (tenant)
		*out = id;
	return tenant;
}

struct tenant *caller_identify(const struct e2b_front *front, const struct http_request *request,
                               const struct route *route, struct key_id *id)
{
	struct span key = http_header(request, "X-API-Key");
	struct span bearer = http_header(request, "Authorization");
	struct tenant *tenant = NULL;

	if (key.data || !route || !span_is_nocase(span_head(bearer, strlen("Bearer ")), "Bearer "))
		return access_check(front->access, key, id);
	bearer = span_after(bearer, strlen("Bearer "));
	if (route->flags & ROUTE_DASHBOARD)
		tenant = check_login(front, bearer, id);
	return !tenant && route->flags & ROUTE_BEARER ? access_check(front->access, bearer, id)
	                                              : tenant;
}

bool host_is_dashboard(const struct e2b_front *front, const struct http_request *request)
{
	struct span host = http_header(request, "Host"), label;

	return span_take_until(&host, '.', &label) && span_is_nocase(label, DASHBOARD_LABEL) &&
	       host_is_named(host, front->domain);
}

bool caller_is_dashboard(const struct e2b_front *front, const struct http_request *request)
{
	struct span origin = http_header(request, "Origin");

	return host_is_dashboard(front, request) &&
	       (span_take_prefix(&origin, "https://") || span_take_prefix(&origin, "http://")) &&
	       span_equal(origin, http_header(request, "Host"));
}

bool caller_is_secure(const struct http_exchange *exchange)
{
	return http_is_secure(exchange) ||
	       span_is(http_header(http_request(exchange), "X-Forwarded-Proto"), "https");
}
