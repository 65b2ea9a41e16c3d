/*
 * MCP's streamable HTTP. At /mcp each session has a sandbox. The newest version has no sessions, so
 * there its clients are sent back to an older one. At /mcp/NAME the name says whose sandbox it is,
 * in any version.
 */
#include <stdio.h>

#include "api/e2b/caller.h"
#include "api/e2b/route.h"
#include "api/mcp/call.h"
#include "base/text.h"

#define SESSION_HEADER "Mcp-Session-Id"
#define SESSION_PREFIX "session."
#define SESSION_LEN 32
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
#define EVENTS "text/event-stream"
#define IDLE_MS 1800000
#define KEEPALIVE_MS 15000

static bool is_named(const struct e2b_job *job)
{
	return job->parts[0] != NULL;
}

/* False if that has ended the job. */
static bool identify(struct e2b_job *job, json_t *id, struct mcp_client *out)
{
	const struct http_request *request = http_request(job->exchange);
	struct span session = http_header(request, SESSION_HEADER);
	struct span name = is_named(job) ? span_of(job->parts[0]) : session;
	size_t skipped = is_named(job) ? 0 : strlen(SESSION_PREFIX);

	*out = (struct mcp_client){ job->fleet, "", IDLE_MS, job->front->domain,
		                    caller_is_secure(job->exchange) };
	snprintf(out->name, sizeof(out->name), "%.*s%.*s", (int)skipped, SESSION_PREFIX,
	         SPAN_SHOWN(name));

	bool is_well_formed =
		name.len > 0 && strspn(out->name + skipped, NAME_CHARACTERS) == name.len;
	if (is_named(job) && !is_well_formed)
		job_reply(
			job, 400,
			mcp_error(id, RPC_INVALID, "a name has up to 64 letters, digits, - and _"));
	else if (!name.data)
		job_reply(job, 400,
		          mcp_error(id, RPC_INVALID,
		                    "send `initialize` first, and then its " SESSION_HEADER));
	else if (!is_named(job) &&
	         (!is_well_formed || name.len != SESSION_LEN || mcp_was_dismissed(out)))
		job_reply(
			job, 404,
			mcp_error(id, RPC_INVALID, "there is no such session; send `initialize`"));
	else
		return true;
	return false;
}

static bool header_is(const struct http_request *request, const char *name, const char *wanted)
{
	struct span value = http_header(request, name);
	AUTO_BUF struct buf decoded = { 0 };

	if (span_ends_with(value, "?=") && value.len > strlen("=?base64?") + 2 &&
	    span_take_prefix(&value, "=?base64?") &&
	    text_decode_base64(&decoded, span_head(value, value.len - 2)))
		value = buf_span(&decoded);
	return span_is(value, wanted ?: "");
}

/* A proxy may have judged the request by its headers. */
static json_t *check_headers(const struct e2b_job *job, const struct mcp_message *message)
{
	const struct http_request *request = http_request(job->exchange);
	struct span version = http_header(request, "MCP-Protocol-Version");
	bool is_call = strcmp(message->method, "tools/call") == 0;

	if (!message->id || (!message->version && (!version.data || mcp_is_older_version(version) ||
	                                           strcmp(message->method, "initialize") == 0)))
		return NULL;
	if (!span_is(version, message->version ?: "") ||
	    !header_is(request, "Mcp-Method", message->method) ||
	    (is_call && !header_is(request, "Mcp-Name", json_get_string(message->params, "name"))))
		return mcp_error(
			message->id, RPC_HEADER_MISMATCH,
			"the headers MCP-Protocol-Version, Mcp-Method and Mcp-Name must say "
			"what the body does");
	return is_named(job)
	               ? NULL
	               : mcp_refuse_newest(message,
	                                   "this version has no sessions, so name the sandbox "
	                                   "in the URL, as /mcp/NAME, or use an older one");
}

static void on_reply(void *owner, json_t *response)
{
	struct e2b_job *job = owner;
	AUTO_BUF struct buf event = { 0 };

	job->state = NULL;
	if (!job->streaming) {
		job_reply(job, response ? 200 : 202, json_incref(response));
		return;
	}
	if (response) {
		buf_add(&event, SPAN("event: message\ndata: "));
		json_add_ascii(&event, response);
		buf_add(&event, SPAN("\n\n"));
		job_stream(job, EVENTS, buf_span(&event));
	}
	job_end_stream(job);
}

static void abandon(void *call)
{
	mcp_call_abandon(call);
}

/* A stream can be kept alive through proxies, for as long as the call takes. */
static void start_call(struct e2b_job *job, const struct mcp_client *client,
                       const struct mcp_message *message)
{
	job->state = mcp_call_start(client, message, on_reply, job);
	job->free_state = abandon;
	if (span_find(http_header(http_request(job->exchange), "Accept"), SPAN(EVENTS)) == SIZE_MAX)
		return;
	http_add_header(job->exchange, "Cache-Control", "no-store");
	http_add_header(job->exchange, "X-Accel-Buffering", "no");
	job_keep_alive(job, KEEPALIVE_MS, SPAN(":\n\n"));
	job_stream(job, EVENTS, SPAN(""));
}

static void answer(struct e2b_job *job, const struct mcp_message *message)
{
	json_t *response = mcp_answer(message, fleet_tenant(job->fleet)->policy);

	job_reply(job, message->version && json_object_get(response, "error") ? 404 : 200,
	          response);
}

static void take_message(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct mcp_message message;
	json_t *refusal = mcp_read(body, &message) ?: check_headers(job, &message);
	char session[SESSION_LEN + 1];
	struct mcp_client client;

	if (refusal) {
		job_reply(job, 400, refusal);
	} else if (message.id && !is_named(job) && strcmp(message.method, "initialize") == 0) {
		text_random(session, sizeof(session), ALPHABET_HEX);
		http_add_header(job->exchange, SESSION_HEADER, session);
		answer(job, &message);
	} else if (!identify(job, message.id, &client)) {
		return;
	} else if (!message.id) {
		mcp_notify(&client, &message);
		job_reply(job, 202, NULL);
	} else if (strcmp(message.method, "tools/call") == 0) {
		start_call(job, &client, &message);
	} else {
		answer(job, &message);
	}
}

static void end_session(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct mcp_client client;

	if (!identify(job, NULL, &client))
		return;
	mcp_dismiss(&client);
	job_reply(job, 204, NULL);
}

/* Clients ask for a stream of the server's own messages, and must hear that there is none. */
static void refuse_stream(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	http_add_header(job->exchange, "Allow", "POST");
	job_fail(job, 405, "hutch sends no messages of its own accord; POST yours");
}

const struct route own_mcp_routes[] = {
	{ CONTROL, "POST", "/mcp", take_message, DIALECT_REST, MCP_MESSAGE_MAX, ROUTE_BEARER },
	{ CONTROL, "DELETE", "/mcp", end_session, .flags = ROUTE_BEARER },
	{ CONTROL, "GET", "/mcp", refuse_stream, .flags = ROUTE_BEARER },
	{ CONTROL, "POST", "/mcp/?", take_message, DIALECT_REST, MCP_MESSAGE_MAX, ROUTE_BEARER },
	{ CONTROL, "GET", "/mcp/?", refuse_stream, .flags = ROUTE_BEARER },
	{ 0 },
};
