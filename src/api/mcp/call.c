#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#include "api/mcp/tools.h"
#include "base/alloc.h"
#include "base/text.h"

#define CLIENT_CALLS_MAX 16
#define TENANT_HOLDS_MAX (256 * MIB)
/* About what each value of a request takes, once parsed, beyond its text. */
#define VALUE_BYTES 100

static struct list calls = LIST_INIT(calls);

static bool is_of(const struct mcp_call *call, const struct mcp_client *client)
{
	return call->client.fleet == client->fleet && strcmp(call->client.name, client->name) == 0;
}

void mcp_call_abandon(struct mcp_call *call)
{
	if (!call)
		return;
	if (call->free_state)
		call->free_state(call);
	call_abandon(call->call);
	list_remove(&call->link);
	list_remove(&call->waiter.link);
	timer_stop(&call->start);
	json_decref(call->request.whole);
	json_decref(call->content);
	free(call);
}

/* Takes over `response`. */
static void conclude(struct mcp_call *call, json_t *response)
{
	mcp_reply_fn *reply = call->reply;
	void *owner = call->owner;

	mcp_call_abandon(call);
	reply(owner, response);
	json_decref(response);
}

void tool_finish(struct mcp_call *call)
{
	conclude(call, mcp_result(&call->request, json_pack("{s:O, s:b}", "content", call->content,
	                                                    "isError", call->is_error)));
}

void tool_add_text(struct mcp_call *call, struct span text)
{
	json_array_append_new(call->content,
	                      json_pack("{s:s, s:o}", "type", "text", "text", json_text(text)));
}

void tool_add_image(struct mcp_call *call, const char *type, struct span bytes)
{
	AUTO_BUF struct buf base64 = { 0 };

	text_add_base64(&base64, bytes);
	json_array_append_new(call->content,
	                      json_pack("{s:s, s:s, s:o}", "type", "image", "mimeType", type,
	                                "data", json_text(buf_span(&base64))));
}

static void finish_with(struct mcp_call *call, const char *format, va_list args)
{
	char text[2 * PATH_MAX];

	vsnprintf(text, sizeof(text), format, args);
	tool_add_text(call, span_of(text));
	tool_finish(call);
}

void tool_say(struct mcp_call *call, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	finish_with(call, format, args);
	va_end(args);
}

void tool_fail(struct mcp_call *call, const char *format, ...)
{
	va_list args;

	call->is_error = true;
	va_start(args, format);
	finish_with(call, format, args);
	va_end(args);
}

void tool_fail_call(struct mcp_call *call, const struct call_end *end)
{
	tool_fail(call, "%s%s%s", end->error.text, end->limit_hit ? ": " : "",
	          end->limit_hit ?: "");
}

struct sandbox *tool_sandbox(const struct mcp_call *call)
{
	return fleet_find(call->client.fleet, call->sandbox_id);
}

struct call_target tool_target(struct mcp_call *call, struct sandbox *sandbox,
                               const struct call_ops *ops)
{
	return (struct call_target){ sandbox, NULL, ops, call, &call->call };
}

/* Adding them up looks at every call, so it is done only as one passes a multiple of 1M. */
bool tool_hold(struct mcp_call *call, size_t bytes)
{
	size_t before = TAKE(call->held_bytes, call->request_bytes + bytes), sum = 0;

	if (call->held_bytes / MIB <= before / MIB)
		return true;
	LIST_EACH(link, &calls) {
		const struct mcp_call *other = CONTAINER_OF(link, struct mcp_call, link);

		sum += other->client.fleet == call->client.fleet ? other->held_bytes : 0;
	}
	return sum <= TENANT_HOLDS_MAX;
}

/* NOLINTNEXTLINE(misc-no-recursion): Jansson's parser has bounded the depth. */
static size_t weigh(json_t *value)
{
	size_t sum = VALUE_BYTES + json_string_length(value), i;
	const char *key;
	json_t *part;

	json_array_foreach(value, i, part)
		sum += weigh(part);
	json_object_foreach(value, key, part)
		sum += strlen(key) + weigh(part);
	return sum;
}

static size_t count_earlier(const struct mcp_call *call)
{
	size_t count = 0;

	for (struct list *link = calls.next; link != &call->link; link = link->next)
		count += is_of(CONTAINER_OF(link, struct mcp_call, link), &call->client);
	return count;
}

static void on_start(struct timer *timer)
{
	struct mcp_call *call = CONTAINER_OF(timer, struct mcp_call, start);
	struct error err;
	int r = tools_check(json_get_string(call->request.params, "name") ?: "", call->arguments,
	                    &call->run, &err);

	/* A model is shown a tool's failure, and can mend it. It is not shown the protocol's. */
	if (r == -ENOENT)
		conclude(call, mcp_error(call->request.id, RPC_BAD_PARAMETERS, "%s", err.text));
	else if (r < 0)
		tool_fail(call, "%s", err.text);
	else if (count_earlier(call) >= CLIENT_CALLS_MAX && call->run != tool_reset)
		tool_fail(call, "%d calls are under way, which is the most; wait for some to end",
		          CLIENT_CALLS_MAX);
	else if (!tool_hold(call, 0))
		tool_fail(call, "calls that are under way hold 256M, which is the most; wait for "
		                "some to end");
	else
		place_call(call);
}

struct mcp_call *mcp_call_start(const struct mcp_client *client, const struct mcp_message *request,
                                mcp_reply_fn *reply, void *owner)
{
	struct mcp_call *call = NEW(struct mcp_call);

	*call = (struct mcp_call){ .client = *client,
		                   .request = *request,
		                   .reply = reply,
		                   .owner = owner,
		                   .arguments = json_object_get(request->params, "arguments"),
		                   .content = json_array(),
		                   .request_bytes = weigh(request->whole) };
	json_incref(request->whole);
	list_append(&calls, &call->link);
	timer_start(&call->start, 0, on_start);
	return call;
}

/* With no id, all. */
static void cancel(const struct mcp_client *client, const json_t *id)
{
	LIST_EACH(link, &calls) {
		struct mcp_call *call = CONTAINER_OF(link, struct mcp_call, link);

		if (is_of(call, client) && (!id || json_equal(id, call->request.id)))
			conclude(call, NULL);
	}
}

void mcp_notify(const struct mcp_client *client, const struct mcp_message *notification)
{
	const json_t *id = json_object_get(notification->params, "requestId");

	if (id && strcmp(notification->method, "notifications/cancelled") == 0)
		cancel(client, id);
}

void mcp_cancel_all(const struct mcp_client *client)
{
	cancel(client, NULL);
}
