/*
 * Decides who may ask, and what for. Nothing of a body is read before the caller is known.
 *
 * A request passes through admission, reach() and proceed(), and then to its handler.
 * Any step may end the job, and the body is held back while one of them waits.
 */
#include <stdio.h>

#include "api/e2b/caller.h"
#include "api/e2b/connect.h"
#include "api/e2b/cors.h"
#include "api/e2b/handlers.h"
#include "api/e2b/hold.h"
#include "api/e2b/ports.h"
#include "api/e2b/replay.h"
#include "base/alloc.h"
#include "base/text.h"
#include "sandbox/admission.h"

/* A control route whose path names a sandbox takes it paused too, and does not wake it. */
static bool manages_sandbox(const struct route *route)
{
	return route->planes == CONTROL && strchr(route->pattern, '*');
}

/* Looks the sandbox up again: it may have ended while the body was arriving. */
static void dispatch(struct e2b_job *job, json_t *body)
{
	bool manages = manages_sandbox(job->route);
	struct sandbox *sandbox = manages ? fleet_find_any(job->fleet, job->sandbox_id)
	                                  : fleet_find(job->fleet, job->sandbox_id);

	if (sandbox || (!manages && !*job->sandbox_id))
		job->route->handle(job, sandbox, body);
	else if (manages)
		job_fail(job, 404, "sandbox \"%s\" does not exist, or has ended", job->sandbox_id);
	else
		job_fail_sandbox_gone(job);
}

static void refuse_large_body(struct e2b_job *job)
{
	job_fail(job, 413, "the request's body is larger than %lluM; put large data in a file",
	         job->route->json_max / MIB);
}

static void on_json_piece(void *owner, struct span bytes)
{
	struct e2b_job *job = owner;

	if (bytes.len > job->route->json_max - buf_len(&job->body))
		refuse_large_body(job);
	else
		job_hold(job, bytes);
}

static void parse_and_dispatch(struct mirror_waiter *news)
{
	struct e2b_job *job = CONTAINER_OF(news, struct e2b_job, news);
	struct span text = buf_len(&job->body) > 0 ? buf_span(&job->body) : SPAN("{}");
	AUTO_JSON json_t *body = NULL;
	struct error err;

	if ((job->dialect == DIALECT_RPC_STREAM && connect_unwrap(text, &text, &err) < 0) ||
	    json_parse_object(text, JSON_ALLOW_NUL, &body, &err) < 0) {
		job_fail_with(job, &err);
		return;
	}
	buf_done(&job->body);
	if (!(job->route->flags & ROUTE_IDEMPOTENT) || replay_begin(job, body))
		dispatch(job, body);
}

static void on_json_end(void *owner)
{
	struct e2b_job *job = owner;
	bool names_secret =
		job->route->planes == CONTROL &&
		span_find(buf_span(&job->body), SPAN(SECRET_REFERENCE_START)) != SIZE_MAX;

	job->news.done = parse_and_dispatch;
	if (!names_secret || !news_await(NEWS_OF_SECRETS, SPAN(""), &job->news))
		parse_and_dispatch(&job->news);
}

static void proceed(struct e2b_job *job)
{
	const struct http_request *request = http_request(job->exchange);
	bool framed = job->dialect == DIALECT_RPC_STREAM, is_json = job->route->json_max > 0;
	const char *wanted = framed ? CONNECT_STREAM_TYPE : "application/json";

	http_pause_body(job->exchange, false);
	/* This also shuts out the form posts that any web page can make. */
	if ((framed || is_json) && !span_is_nocase(http_media_type(request), wanted) &&
	    (request->framing == HTTP_CHUNKED || request->length > 0)) {
		job->dialect = DIALECT_REST;
		job_fail(job, 415, "the Content-Type must be %s", wanted);
	} else if (job_is_one_too_many(job)) {
		job_fail(job, 429,
		         "the tenant has too many requests under way; close some streams");
	} else if (!is_json) {
		dispatch(job, NULL);
	} else if (request->framing == HTTP_BY_LENGTH && request->length > job->route->json_max) {
		refuse_large_body(job);
	} else {
		job_read_body(job, on_json_piece, on_json_end);
	}
}

static void on_woken(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                     const struct error *err)
{
	struct e2b_job *job = CONTAINER_OF(waiter, struct e2b_job, waiter);

	if (!err)
		proceed(job);
	else if (err->code == -EAGAIN || err->code == HOST_IS_FULL)
		job_fail_with(job, err);
	else
		job_fail(job, 502, "The sandbox was not found: it could not be resumed: %s",
		         err->text);
}

static void refuse_unknown_route(struct e2b_job *job, enum plane plane)
{
	const struct http_request *request = http_request(job->exchange);
	AUTO_BUF struct buf methods = { 0 };

	routes_list_methods(plane, request->path, &methods);
	if (buf_len(&methods) > 0) {
		http_add_header(job->exchange, "Allow", buf_string(&methods));
		job_fail(job, 405, "%.*s takes %s, not %s", SPAN_SHOWN(request->path),
		         buf_string(&methods), request->method);
	} else {
		/* Not 404, which the SDKs would take to mean that the sandbox or the file is gone.
		 */
		job_fail(job, 501, "this version of hutch does not implement %s %.*s",
		         request->method, SPAN_SHOWN(request->path));
	}
}

/* RPCs name their user as Basic authentication does, with no password. */
static bool read_user(struct e2b_job *job, const struct http_request *request)
{
	struct span header = http_header(request, "Authorization"), name;
	AUTO_BUF struct buf pair = { 0 };

	if (job->dialect == DIALECT_REST)
		return http_query(request->query, "username", &job->user);
	if (!header.data)
		return true;
	if (!span_take_prefix(&header, "Basic ") || !text_decode_base64(&pair, header))
		return false;
	struct span rest = buf_span(&pair);
	if (!span_take_until(&rest, ':', &name) || span_has(name, '\0'))
		return false;
	job->user = span_dup(name);
	return true;
}

/* Only a caller who has shown a credential can wake a sandbox. */
static void reach(struct e2b_job *job, bool may_wake)
{
	struct sandbox *sandbox = fleet_find_any(job->fleet, job->sandbox_id);
	bool goes_inside = sandbox && !manages_sandbox(job->route);

	job->waiter.done = on_woken;
	if (goes_inside && !job->user && !read_user(job, http_request(job->exchange)))
		job_fail(job, 400, "the user's name is malformed");
	else if (!goes_inside || !sandbox_is_paused(sandbox))
		proceed(job);
	else if (may_wake && sandbox_wake(sandbox, &job->waiter))
		http_pause_body(job->exchange, true);
	else
		job_fail_sandbox_gone(job);
}

static void on_fleet(struct access_waiter *waiter, struct fleet *fleet, const struct error *err)
{
	struct e2b_job *job = CONTAINER_OF(waiter, struct e2b_job, access);

	job->fleet = fleet;
	if (fleet)
		proceed(job);
	else
		job_fail_with(job, err);
}

/* Before any credential is looked at, as some of these routes have their own. */
static bool refuse_in_cluster(struct e2b_job *job)
{
	const struct fleet *fleet = access_operator(job->front->access)->fleet;
	const char *lack = job->route && fleet && fleet_is_in_cluster(fleet)
	                           ? route_area(job->route)->not_in_cluster
	                           : NULL;

	if (lack)
		job_fail(job, 501, "the level 'kubernetes' has no %s", lack);
	return lack != NULL;
}

static void admit_to_control_plane(struct e2b_job *job, const struct http_request *request)
{
	if (refuse_in_cluster(job))
		return;
	if (job->route && job->route->guard) {
		if (job->route->guard(job, NULL))
			reach(job, true);
		return;
	}
	struct tenant *tenant = caller_identify(job->front, request, job->route, &job->key_id);
	if (!tenant) {
		job_fail(job, 401,
		         "the API key is missing, wrong or revoked; on the server, `hutch env` "
		         "prints "
		         "the operator's, and `hutch key create` makes another");
	} else if (!job->route) {
		refuse_unknown_route(job, CONTROL);
	} else {
		job->access.done = on_fleet;
		http_pause_body(job->exchange, true);
		access_await_fleet(tenant, &job->access);
	}
}

/* The SDKs send no key to a sandbox. A caller who does send one sees that tenant's alone. */
static struct sandbox *find_sandbox(const struct e2b_job *job, const struct http_request *request)
{
	struct sandbox *sandbox = tenants_find_sandbox(job->sandbox_id);
	struct span key = http_header(request, "X-API-Key");
	struct key_id id;
	const struct tenant *tenant = key.data ? access_check(job->front->access, key, &id) : NULL;

	return sandbox && (!tenant || tenant->fleet == sandbox_fleet(sandbox)) ? sandbox : NULL;
}

static bool has_token(const struct e2b_job *job, const struct http_request *request,
                      const struct sandbox_info *info)
{
	return span_equal_secret(http_header(request, "X-Access-Token"), span_of(info->token)) ||
	       (job->route && job->route->flags & ROUTE_TRAFFIC_TOKEN &&
	        span_equal_secret(http_header(request, "E2B-Traffic-Access-Token"),
	                          span_of(info->traffic_token)));
}

static void admit_to_sandbox(struct e2b_job *job, const struct http_request *request,
                             enum plane plane)
{
	struct sandbox *sandbox = find_sandbox(job, request);
	const struct route *route = job->route;

	if (!sandbox) {
		job_fail_sandbox_gone(job);
		return;
	}
	job_aim_at(job, sandbox);
	if (!route) {
		refuse_unknown_route(job, plane);
	} else if (has_token(job, request, sandbox_info(sandbox))) {
		/* Asking whether it runs must not change the answer. */
		reach(job, !(route->flags & ROUTE_OPEN));
	} else if (route->flags & ROUTE_OPEN && !http_header(request, "Origin").data) {
		reach(job, false);
	} else if (!route->guard) {
		job->dialect = MIN(job->dialect, DIALECT_RPC);
		job_fail(job, 401, "the sandbox's access token is missing or wrong");
	} else if (route->guard(job, sandbox)) {
		reach(job, true);
	}
}

static enum dialect guess_dialect(const struct http_request *request)
{
	if (span_is_nocase(http_media_type(request), CONNECT_STREAM_TYPE))
		return DIALECT_RPC_STREAM;
	return http_header(request, "Connect-Protocol-Version").data ? DIALECT_RPC : DIALECT_REST;
}

/* One that is too long becomes one that no sandbox has. */
static void copy_id(char out[SANDBOX_ID_SIZE], struct span id)
{
	if (id.len >= SANDBOX_ID_SIZE || id.len == 0)
		id = SPAN("?");
	snprintf(out, SANDBOX_ID_SIZE, "%.*s", SPAN_SHOWN(id));
}

static bool read_parts(struct e2b_job *job, const struct route_match *match)
{
	for (size_t i = 0; i < JOB_PARTS_MAX && match->parts[i].data; i++) {
		AUTO_BUF struct buf part = { 0 };

		if (!text_decode_percent(&part, match->parts[i], false))
			return false;
		job->parts[i] = xstrdup(buf_string(&part));
	}
	return true;
}

static void start_job(const struct e2b_front *front, struct http_exchange *exchange,
                      enum plane plane, struct span id)
{
	const struct http_request *request = http_request(exchange);
	struct e2b_job *job = job_new(front, exchange);
	struct route_match match = { 0 };

	job->route = routes_find(plane, request->method, request->path, &match);
	job->dialect = job->route ? job->route->dialect : guess_dialect(request);
	if (plane != CONTROL || match.id.data)
		copy_id(job->sandbox_id, plane == CONTROL ? match.id : id);

	if (!cors_admit(job, plane))
		return;
	if (!read_parts(job, &match))
		job_fail(job, 400, "the path has a malformed escape");
	else if (plane == CONTROL)
		admit_to_control_plane(job, request);
	else
		admit_to_sandbox(job, request, plane);
}

/* Some SDKs leave a sandbox's routing headers on their calls to the control plane. */
static bool is_for_control_plane(const struct e2b_addressee *to, const struct http_request *request)
{
	struct route_match match;

	return !to->id.data || (!to->by_host && to->port == ENVD_PORT &&
	                        !routes_find(ENVD, request->method, request->path, &match) &&
	                        routes_find(CONTROL, request->method, request->path, &match));
}

/* After Sandbox.connect(), some send a sandbox's token without saying whose it is. */
static bool has_only_token(const struct e2b_addressee *to, const struct http_request *request)
{
	struct route_match match;

	return !to->id.data && http_header(request, "X-Access-Token").data &&
	       routes_find(ENVD, request->method, request->path, &match);
}

/* Empty if there is none. */
static struct span id_of_holder(struct span token)
{
	for (struct fleet *fleet = NULL; (fleet = tenants_next_fleet(fleet));)
		for (struct sandbox *sandbox = NULL; (sandbox = fleet_next_any(fleet, sandbox));)
			if (span_equal_secret(token, span_of(sandbox_info(sandbox)->token)))
				return span_of(sandbox_info(sandbox)->id);
	return SPAN("");
}

static bool is_for_port(const struct e2b_addressee *to)
{
	return to->id.data && to->port != ENVD_PORT && to->port != INTERPRETER_PORT;
}

static void hand_on(const struct e2b_front *front, struct http_exchange *exchange)
{
	const struct http_request *request = http_request(exchange);
	const struct e2b_addressee to = e2b_addressee(front, request);

	if (is_for_port(&to))
		e2b_proxy_port(front, exchange, &to);
	else if (has_only_token(&to, request))
		start_job(front, exchange, ENVD,
		          id_of_holder(http_header(request, "X-Access-Token")));
	else if (is_for_control_plane(&to, request))
		start_job(front, exchange, CONTROL, to.id);
	else
		start_job(front, exchange, to.port == ENVD_PORT ? ENVD : INTERPRETER, to.id);
}

/* A call into a sandbox that is known to run needs none, unless it asks just that. */
static enum news news_wanted(const struct e2b_front *front, const struct http_request *request,
                             struct span *id)
{
	const struct e2b_addressee to = e2b_addressee(front, request);
	struct route_match match = { 0 };
	struct key_id key;

	if (has_only_token(&to, request))
		return id_of_holder(http_header(request, "X-Access-Token")).len > 0
		               ? NEWS_NONE
		               : NEWS_OF_ALL_SANDBOXES;
	if (is_for_port(&to) || !is_for_control_plane(&to, request)) {
		AUTO_FREE char *text = span_dup(*id = to.id);
		const struct sandbox *known = tenants_find_sandbox(text);
		bool asks_health = !is_for_port(&to) && span_is(request->path, "/health");

		return known && !sandbox_is_paused(known) && !asks_health ? NEWS_NONE
		                                                          : NEWS_OF_SANDBOX;
	}

	const struct route *found = routes_find(CONTROL, request->method, request->path, &match);
	if (!found || !caller_identify(front, request, found, &key))
		return NEWS_NONE;
	*id = match.id;
	return match.id.data ? NEWS_OF_SANDBOX : route_area(found)->news;
}

void e2b_handle(void *context, struct http_exchange *exchange)
{
	const struct e2b_front *front = context;
	const struct http_request *request = http_request(exchange);
	struct span id = { 0 };

	access_refresh(front->access);
	if (news_may_come()) {
		enum news news = news_wanted(front, request, &id);

		hold_for_news(front, exchange, news, id, hand_on);
	} else {
		hand_on(front, exchange);
	}
}
