/* Decides who may ask, and what for. Nothing of a body is read before the caller is known. */
#include <stdio.h>

#include "api/e2b/connect.h"
#include "api/e2b/handlers.h"
#include "base/alloc.h"
#include "base/text.h"
#include "http/listener.h"

#define ENVD_PORT "49983"
#define INTERPRETER_PORT "49999"

static void report_health(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	job_reply(job, 204, NULL);
}

static const struct route health_routes[] = {
	{ ENVD | INTERPRETER, "GET", "/health", report_health, DIALECT_REST, 0, ROUTE_OPEN },
	{ 0 },
};

static const struct route *const areas[] = {
	e2b_process_routes, e2b_file_routes,    e2b_interpreter_routes, health_routes,
	e2b_sandbox_routes, e2b_network_routes, e2b_secret_routes,
};

static bool path_matches(struct span path, const char *pattern, struct span *id)
{
	struct span wanted = span_of(pattern), part, wanted_part;

	while (span_take_item(&wanted, '/', &wanted_part)) {
		if (!span_take_item(&path, '/', &part))
			return false;
		if (span_is(wanted_part, "*"))
			*id = part;
		else if (!span_equal(part, wanted_part) && !span_is(wanted_part, "?"))
			return false;
	}
	return path.len == 0;
}

static const struct route *find_route(const struct http_request *request, enum plane plane,
                                      struct span *id)
{
	ARRAY_EACH(area, areas) {
		for (const struct route *route = *area; route->method; route++) {
			struct span found = *id;

			if (route->planes & plane && strcmp(route->method, request->method) == 0 &&
			    path_matches(request->path, route->pattern, &found)) {
				*id = found;
				return route;
			}
		}
	}
	return NULL;
}

static bool names_sandbox(const struct route *route)
{
	return route->planes != CONTROL || strchr(route->pattern, '*');
}

static void refuse_missing_sandbox(struct e2b_job *job, enum plane plane)
{
	if (plane == CONTROL)
		job_fail(job, 404, "sandbox \"%s\" does not exist, or has ended", job->sandbox_id);
	else
		job_fail_sandbox_gone(job);
}

/* Looks the sandbox up again: it may have ended while the body was arriving. */
static void dispatch(struct e2b_job *job, json_t *body)
{
	struct sandbox *sandbox = fleet_find(job->fleet, job->sandbox_id);

	if (sandbox || !names_sandbox(job->route))
		job->route->handle(job, sandbox, body);
	else
		refuse_missing_sandbox(job, job->route->planes);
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
		buf_add(&job->body, bytes);
}

static void on_json_end(void *owner)
{
	struct e2b_job *job = owner;
	struct span text = buf_len(&job->body) > 0 ? buf_span(&job->body) : SPAN("{}");
	AUTO_JSON json_t *body = NULL;
	struct error err;

	if ((job->dialect == DIALECT_RPC_STREAM && connect_unwrap(text, &text, &err) < 0) ||
	    json_parse_object(text, JSON_ALLOW_NUL, &body, &err) < 0) {
		job_fail_with(job, &err);
		return;
	}
	buf_done(&job->body);
	dispatch(job, body);
}

static void await_json(struct e2b_job *job, const struct http_request *request)
{
	static const struct http_exchange_ops ops = { on_json_piece, on_json_end, job_on_drained,
		                                      job_free };
	const char *wanted =
		job->dialect == DIALECT_RPC_STREAM ? CONNECT_STREAM_TYPE : "application/json";
	uint64_t len = UINT64_MAX;
	bool has_len = span_to_u64(http_header(request, "Content-Length"), &len);

	/* This also shuts out the form posts that any web page can make. */
	if (!span_is_nocase(http_media_type(request), wanted) && len != 0) {
		job->dialect = DIALECT_REST;
		job_fail(job, 415, "the Content-Type must be %s", wanted);
	} else if (has_len && len > job->route->json_max) {
		refuse_large_body(job);
	} else {
		http_bind(job->exchange, &ops, job);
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

/* Returns false if it has refused the request. */
static bool admit(struct e2b_job *job, const struct http_request *request, enum plane plane)
{
	struct sandbox *sandbox = fleet_find(job->fleet, job->sandbox_id);

	if (plane == CONTROL) {
		if (span_equal_secret(http_header(request, "X-API-Key"),
		                      span_of(job->front->api_key)))
			return true;
		job_fail(job, 401, "the API key is missing or wrong; `hutch env` prints it");
	} else if (!sandbox) {
		refuse_missing_sandbox(job, plane);
	} else if (job->route && !(job->route->flags & ROUTE_OPEN) &&
	           !span_equal_secret(http_header(request, "X-Access-Token"),
	                              span_of(sandbox_info(sandbox)->token))) {
		job->dialect = MIN(job->dialect, DIALECT_RPC);
		job_fail(job, 401, "the sandbox's access token is missing or wrong");
	} else if (!read_user(job, request)) {
		job_fail(job, 400, "the user's name is malformed");
	} else {
		return true;
	}
	return false;
}

/* A page in the operator's browser can reach loopback, directly or through a name that it rebinds.
 */
static const char *objection_to(const struct e2b_front *front, const struct http_request *request)
{
	if (http_header(request, "Origin").data)
		return "requests from web pages are refused";
	if (front->on_loopback && !host_is_loopback(http_header(request, "Host")))
		return "the Host header must be localhost or a loopback address";
	return NULL;
}

static enum dialect guess_dialect(const struct http_request *request)
{
	if (span_is_nocase(http_media_type(request), CONNECT_STREAM_TYPE))
		return DIALECT_RPC_STREAM;
	return http_header(request, "Connect-Protocol-Version").data ? DIALECT_RPC : DIALECT_REST;
}

void e2b_handle(void *context, struct http_exchange *exchange)
{
	static const struct http_exchange_ops ops = { .drained = job_on_drained,
		                                      .closed = job_free };
	const struct http_request *request = http_request(exchange);
	struct span id = http_header(request, "E2b-Sandbox-Id");
	struct span port = http_header(request, "E2b-Sandbox-Port");
	enum plane plane = !id.data                          ? CONTROL
	                   : span_is(port, INTERPRETER_PORT) ? INTERPRETER
	                                                     : ENVD;
	const char *objection = objection_to(context, request);

	if (objection) {
		http_respond_error(exchange, 403, "%s", objection);
		return;
	}
	struct e2b_job *job = NEW(struct e2b_job);
	job->front = context;
	job->fleet = job->front->fleet;
	job->exchange = exchange;
	if (plane != ENVD || !port.data || span_is(port, ENVD_PORT))
		job->route = find_route(request, plane, &id);
	job->dialect = job->route ? job->route->dialect : guess_dialect(request);
	if (id.len < sizeof(job->sandbox_id))
		snprintf(job->sandbox_id, sizeof(job->sandbox_id), "%.*s", SPAN_SHOWN(id));
	http_bind(exchange, &ops, job);

	if (!admit(job, request, plane))
		return;
	/* Not 404, which the SDKs would take to mean that the sandbox or the file is gone. */
	if (!job->route)
		job_fail(job, 501, "this version of hutch does not implement %s %.*s",
		         request->method, SPAN_SHOWN(request->path));
	else if (job->route->json_max > 0)
		await_json(job, request);
	else
		dispatch(job, NULL);
}
