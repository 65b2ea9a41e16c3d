/*
 * A client's sandbox is known by its metadata, so a restarted server, or another of a cluster's,
 * finds it too. What is remembered here only makes for better answers.
 */
#include <stdio.h>

#include "api/mcp/tools.h"
#include "base/alloc.h"
#include "sandbox/tenants.h"

#define TEMPLATE "code-interpreter-v1"
#define REMEMBERED_MAX 8192
#define SAVE_EVERY_MS 60000

/* A sandbox that is being made. */
struct birth {
	struct list link, waiters;
	struct mcp_client client;
	struct sandbox_waiter waiter;
};

static struct list births = LIST_INIT(births);
/* For each client: true if it has been given a sandbox, false if it has been dismissed. */
static json_t *remembered;

static char *metadata_of(const struct mcp_client *client)
{
	return xformat(OWNER_METADATA "\"%s\"}", client->name);
}

static char *key_of(const struct mcp_client *client)
{
	return xformat("%s/%s", fleet_tenant(client->fleet)->name, client->name);
}

static json_t *recall(const struct mcp_client *client)
{
	AUTO_FREE char *key = key_of(client);

	return json_object_get(remembered, key);
}

/* NULL forgets it. */
static void remember(const struct mcp_client *client, json_t *value)
{
	AUTO_FREE char *key = key_of(client);

	remembered = remembered ?: json_object();
	json_object_del(remembered, key);
	if (json_object_size(remembered) == REMEMBERED_MAX) {
		AUTO_FREE char *oldest =
			xstrdup(json_object_iter_key(json_object_iter(remembered)));

		json_object_del(remembered, oldest);
	}
	if (value)
		json_object_set(remembered, key, value);
}

/* The oldest, as two servers of a cluster may each have made one at once. */
static struct sandbox *find(const struct mcp_client *client)
{
	AUTO_FREE char *metadata = metadata_of(client);
	struct sandbox *found = NULL;

	for (struct sandbox *sandbox = NULL; (sandbox = fleet_next_any(client->fleet, sandbox));)
		if (strcmp(sandbox_info(sandbox)->metadata, metadata) == 0)
			found = sandbox;
	return found;
}

static void keep_alive(const struct mcp_call *call, struct sandbox *sandbox)
{
	uint64_t before_ms = sandbox_info(sandbox)->ends_ms;
	struct error saved_by_a_later_call;

	if (call->client.idle_ms == UNLIMITED ||
	    clock_unix_ms() + call->client.idle_ms + tool_timeout_ms(call) <= before_ms)
		return;
	sandbox_prolong(sandbox, call->client.idle_ms + tool_timeout_ms(call) + SAVE_EVERY_MS);
	if (sandbox_info(sandbox)->ends_ms != before_ms)
		sandbox_save(sandbox, NULL, &saved_by_a_later_call);
}

static void run_in(struct mcp_call *call, struct sandbox *sandbox)
{
	snprintf(call->sandbox_id, sizeof(call->sandbox_id), "%s", sandbox_info(sandbox)->id);
	if (call->run != tool_reset && sandbox_is_paused(sandbox)) {
		tool_fail(call, "the user has paused the sandbox; `hutch resume %s` continues it",
		          call->sandbox_id);
		return;
	}
	remember(&call->client, json_true());
	if (call->run != tool_reset)
		keep_alive(call, sandbox);
	call->run(call, sandbox);
}

static void on_born(struct sandbox_waiter *waiter, struct sandbox *sandbox, const struct error *err)
{
	AUTO_FREE struct birth *birth = CONTAINER_OF(waiter, struct birth, waiter);

	list_remove(&birth->link);
	if (!err && json_is_false(recall(&birth->client)))
		sandbox_kill(sandbox, NULL);
	while (!list_empty(&birth->waiters)) {
		struct mcp_call *call =
			CONTAINER_OF(list_shift(&birth->waiters), struct mcp_call, waiter.link);

		if (err)
			tool_fail(call, "cannot create a sandbox: %s", err->text);
		else
			place_call(call);
	}
}

static int create(struct birth *birth, struct error *err)
{
	struct fleet *fleet = birth->client.fleet;
	AUTO_TEMPLATE struct template_handle template = { 0 };
	AUTO_FREE char *metadata = metadata_of(&birth->client);
	struct sandbox_request request = { TEMPLATE, metadata, *fleet_ceiling(fleet),
		                           &(struct strv){ 0 }, .template = &template };
	uint64_t *limits = request.limits.of;
	int r = fleet_open_template(fleet, TEMPLATE, &template, err);

	if (r < 0 || (!template.name && (r = tenant_check_host_template(fleet, err)) < 0))
		return r;
	limits[LIMIT_CPUS] = MIN(limits[LIMIT_CPUS], template.record.cpu_millis ?: UNLIMITED);
	limits[LIMIT_MEMORY] = MIN(limits[LIMIT_MEMORY], template.record.memory_bytes ?: UNLIMITED);
	limits[LIMIT_TIMEOUT] =
		MIN(MIN(limits[LIMIT_TIMEOUT], birth->client.idle_ms), 366 * 86400000ULL);
	birth->waiter.done = on_born;
	return sandbox_create(fleet, &request, &birth->waiter, err);
}

static struct birth *find_birth(const struct mcp_client *client)
{
	LIST_EACH(link, &births) {
		struct birth *birth = CONTAINER_OF(link, struct birth, link);

		if (birth->client.fleet == client->fleet &&
		    strcmp(birth->client.name, client->name) == 0)
			return birth;
	}
	return NULL;
}

static void begin_birth(struct mcp_call *call)
{
	AUTO_FREE struct birth *birth = NEW(struct birth);
	struct error err;

	birth->client = call->client;
	if (create(birth, &err) < 0) {
		tool_fail(call, "cannot create a sandbox: %s", err.text);
		return;
	}
	if (json_is_true(recall(&call->client)))
		tool_add_text(call, SPAN("[The earlier sandbox has ended, with its files and "
		                         "variables. This is a fresh one.]"));
	remember(&call->client, NULL);
	list_init(&birth->waiters);
	list_append(&birth->waiters, &call->waiter.link);
	list_append(&births, &TAKE_PTR(birth)->link);
}

void place_call(struct mcp_call *call)
{
	struct birth *birth = find_birth(&call->client);
	struct sandbox *sandbox = birth ? NULL : find(&call->client);

	if (birth)
		list_append(&birth->waiters, &call->waiter.link);
	else if (sandbox)
		run_in(call, sandbox);
	else if (call->run == tool_reset)
		tool_reset(call, NULL);
	else
		begin_birth(call);
}

static void on_reset(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                     const struct error *err)
{
	struct mcp_call *call = CONTAINER_OF(waiter, struct mcp_call, waiter);

	if (err)
		tool_fail(call, "%s", err->text);
	else
		tool_say(call, "The sandbox is gone. The next call gets a fresh one.");
}

void tool_reset(struct mcp_call *call, struct sandbox *sandbox)
{
	remember(&call->client, NULL);
	call->waiter.done = on_reset;
	if (sandbox)
		sandbox_kill(sandbox, &call->waiter);
	else
		on_reset(&call->waiter, NULL, NULL);
}

void mcp_dismiss(const struct mcp_client *client)
{
	mcp_cancel_all(client);
	remember(client, json_false());

	struct sandbox *sandbox = find(client);
	if (sandbox)
		sandbox_kill(sandbox, NULL);
}

bool mcp_was_dismissed(const struct mcp_client *client)
{
	return json_is_false(recall(client));
}

void mcp_done(void)
{
	forwards_done();
	json_decref(TAKE_PTR(remembered));
}
