#include "base/alloc.h"
#include "base/log.h"
#include "base/text.h"
#include "policy/quantity.h"
#include "sandbox/internal.h"
#include "sandbox/store.h"

#define START_WITHIN_MS 60000

static struct list *bucket_of(struct fleet *fleet, const char *id)
{
	size_t hash = 0;

	for (; *id; id++)
		hash = hash * 33 + (uint8_t)*id;
	return &fleet->buckets[hash % FLEET_BUCKETS];
}

struct sandbox *fleet_find(struct fleet *fleet, const char *id)
{
	struct list *bucket = bucket_of(fleet, id);

	LIST_EACH(link, bucket) {
		struct sandbox *sandbox = CONTAINER_OF(link, struct sandbox, bucket_link);

		if (sandbox->state == SANDBOX_RUNNING && strcmp(sandbox->info.id, id) == 0)
			return sandbox;
	}
	return NULL;
}

struct sandbox *fleet_next(struct fleet *fleet, struct sandbox *previous)
{
	for (struct list *link = previous ? previous->link.prev : fleet->all.prev;
	     link != &fleet->all; link = link->prev) {
		struct sandbox *sandbox = CONTAINER_OF(link, struct sandbox, link);

		if (sandbox->state == SANDBOX_RUNNING)
			return sandbox;
	}
	return NULL;
}

struct sandbox *fleet_find_any(struct fleet *fleet, const char *id)
{
	return fleet_find(fleet, id);
}

struct sandbox *fleet_next_any(struct fleet *fleet, struct sandbox *previous)
{
	return fleet_next(fleet, previous);
}

bool sandbox_is_paused(const struct sandbox *sandbox)
{
	return false;
}

bool sandbox_wake(struct sandbox *sandbox, struct sandbox_waiter *waiter)
{
	return false;
}

void sandbox_note(struct sandbox *sandbox, const char *format, ...)
{
}

const struct sandbox_info *sandbox_info(const struct sandbox *sandbox)
{
	return &sandbox->info;
}

struct fleet *sandbox_fleet(const struct sandbox *sandbox)
{
	return sandbox->fleet;
}

void sandbox_set_variable(struct sandbox *sandbox, const char *name, const char *value)
{
	env_set(&sandbox->env, name, value);
}

static void wake(struct sandbox *sandbox, struct list *waiters, const struct error *err)
{
	while (!list_empty(waiters)) {
		struct sandbox_waiter *waiter =
			CONTAINER_OF(list_shift(waiters), struct sandbox_waiter, link);

		waiter->done(waiter, sandbox, err);
	}
}

static void on_removed(void *owner)
{
	struct sandbox *sandbox = owner;

	store_delete(sandbox->fleet->store, sandbox->info.id);
	sandbox->fleet->count--;
	list_remove(&sandbox->link);
	list_remove(&sandbox->bucket_link);
	strv_done(&sandbox->env);
	free(sandbox->info.template_name);
	free(sandbox->info.metadata);
	json_decref(sandbox->info.rules);
	explicit_bzero(sandbox->info.token, sizeof(sandbox->info.token));
	free(sandbox);
}

static void cut_off(struct sandbox *sandbox, enum sandbox_state state)
{
	/* First, so that a client whose stream breaks finds the sandbox gone when it asks. */
	sandbox->state = state;
	timer_stop(&sandbox->deadline);
	channel_free(TAKE_PTR(sandbox->channel));
}

static void on_stopped(void *owner, const struct error *err)
{
	struct sandbox *sandbox = owner;

	if (sandbox->state == SANDBOX_RUNNING)
		log_line("sandbox %s ended unexpectedly", sandbox->info.id);
	if (err)
		sandbox->failure = *err;
	else if (!sandbox->failure.code)
		error_format(&sandbox->failure, -ESHUTDOWN, false, "the sandbox has ended");
	cut_off(sandbox, SANDBOX_STOPPED);
	wake(sandbox, &sandbox->usage_waiters, &sandbox->failure);
	wake(sandbox, &sandbox->start_waiters, &sandbox->failure);
	wake(sandbox, &sandbox->stop_waiters, NULL);
}

void sandbox_kill(struct sandbox *sandbox, struct sandbox_waiter *waiter)
{
	if (waiter)
		list_append(&sandbox->stop_waiters, &waiter->link);
	if (sandbox->state >= SANDBOX_STOPPING)
		return;
	if (sandbox->machine)
		machine_stop(sandbox->machine);
	cut_off(sandbox, SANDBOX_STOPPING);
}

void sandbox_abort(struct sandbox *sandbox, const char *reason)
{
	if (sandbox->state >= SANDBOX_STOPPING)
		return;
	log_line("ending sandbox %s: %s", sandbox->info.id, reason);
	error_format(&sandbox->failure, -ESHUTDOWN, false, "%s", reason);
	sandbox_kill(sandbox, NULL);
}

static void on_deadline(struct timer *timer)
{
	struct sandbox *sandbox = CONTAINER_OF(timer, struct sandbox, deadline);

	if (sandbox->state != SANDBOX_RUNNING) {
		sandbox_abort(sandbox, "it did not start within a minute");
		return;
	}
	egress_audit_limit(sandbox->fleet->isolation->egress, sandbox->info.id, LIMIT_TIMEOUT,
	                   sandbox->info.ends_ms - sandbox->info.started_ms);
	sandbox_kill(sandbox, NULL);
}

static void record(struct sandbox *sandbox, store_done_fn *done)
{
	const struct sandbox_info *info = &sandbox->info;

	store_put(sandbox->fleet->store,
	          &(struct sandbox_record){ info->id, info->template_name, info->metadata,
	                                    info->started_ms, info->ends_ms },
	          done, sandbox);
}

static void end_at(struct sandbox *sandbox, uint64_t ends_ms)
{
	uint64_t now_ms = clock_unix_ms();

	timer_start(&sandbox->deadline, ends_ms - MIN(now_ms, ends_ms), on_deadline);
	if (TAKE(sandbox->info.ends_ms, ends_ms) != ends_ms)
		record(sandbox, NULL);
}

static uint64_t latest_end_ms(const struct sandbox *sandbox)
{
	uint64_t ceiling_ms = fleet_ceiling(sandbox->fleet)->of[LIMIT_TIMEOUT];

	return ceiling_ms == UNLIMITED ? UNLIMITED : sandbox->info.started_ms + ceiling_ms;
}

static int refuse_excess(const struct fleet *fleet, enum limit limit, struct error *err)
{
	return error_set(
		err, -ERANGE,
		"that is above this server's %s limit (%s) for a sandbox; ask for less, or "
		"raise it with `hutch serve --%s`",
		limit_name(limit), limit_format(limit, fleet_ceiling(fleet)->of[limit]).text,
		limit_name(limit));
}

int sandbox_set_lifetime(struct sandbox *sandbox, uint64_t lifetime_ms, struct error *err)
{
	if (lifetime_ms > fleet_ceiling(sandbox->fleet)->of[LIMIT_TIMEOUT])
		return refuse_excess(sandbox->fleet, LIMIT_TIMEOUT, err);
	end_at(sandbox, MIN(clock_unix_ms() + lifetime_ms, latest_end_ms(sandbox)));
	return 0;
}

void sandbox_prolong(struct sandbox *sandbox, uint64_t lifetime_ms)
{
	uint64_t ends_ms = MIN(clock_unix_ms() + lifetime_ms, latest_end_ms(sandbox));

	end_at(sandbox, MAX(ends_ms, sandbox->info.ends_ms));
}

void sandbox_measure(struct sandbox *sandbox, struct sandbox_waiter *waiter)
{
	if (waiter)
		list_append(&sandbox->usage_waiters, &waiter->link);
	machine_measure(sandbox->machine, waiter != NULL);
}

static void on_measured(void *owner, const struct usage *usage)
{
	struct sandbox *sandbox = owner;

	sandbox->usage = *usage;
	wake(sandbox, &sandbox->usage_waiters, NULL);
	if (usage->stuck != LIMIT_COUNT) {
		AUTO_FREE char *reason =
			xformat("it kept going past its %s limit", limit_name(usage->stuck));

		sandbox_abort(sandbox, reason);
	}
}

static void on_agent_ready(void *owner)
{
	struct sandbox *sandbox = owner;

	sandbox->state = SANDBOX_RUNNING;
	end_at(sandbox, sandbox->info.ends_ms);
	/* Whoever asked has left, so nobody knows its id. */
	if (list_empty(&sandbox->start_waiters))
		sandbox_kill(sandbox, NULL);
	wake(sandbox, &sandbox->start_waiters, NULL);
}

static void on_channel_failed(void *owner, const struct error *err)
{
	sandbox_abort(owner, err->text);
}

static void on_connected(void *owner, int channel_fd)
{
	static const struct channel_ops ops = { .ready = on_agent_ready,
		                                .failed = on_channel_failed };
	struct sandbox *sandbox = owner;

	sandbox->channel = channel_new(channel_fd, &ops, sandbox);
}

static void add_default_env(struct sandbox *sandbox)
{
	const struct guest_defaults *defaults = sandbox->machine->defaults;
	AUTO_STRV struct strv own = TAKE(sandbox->env, (struct strv){ 0 });

	env_merge(&sandbox->env, defaults ? &defaults->env : &sandbox->fleet->isolation->env);
	env_merge(&sandbox->env, &own);
}

static void on_recorded(void *owner, const struct error *store_err)
{
	static const struct machine_events events = { on_connected, on_measured, on_stopped,
		                                      on_removed };
	struct sandbox *sandbox = owner;
	AUTO_JSON json_t *rules = sandbox_expanded_rules(sandbox);
	AUTO_TEMPLATE struct template_handle template =
		TAKE(sandbox->template, (struct template_handle){ 0 });
	const struct machine_spec spec = { sandbox->info.id,
		                           sandbox->info.limits,
		                           &events,
		                           sandbox,
		                           rules,
		                           .template = template.name ? &template : NULL };
	struct error err = { 0 };

	if (!store_err && sandbox->state == SANDBOX_RECORDING) {
		sandbox->state = SANDBOX_STARTING;
		if (machine_start(sandbox->fleet->isolation, &spec, &sandbox->machine, &err) == 0) {
			add_default_env(sandbox);
			return;
		}
	}
	on_stopped(sandbox, err.code ? &err : store_err);
	on_removed(sandbox);
}

static int admit(const struct fleet *fleet, const struct sandbox_request *request,
                 struct error *err)
{
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (request->limits.of[limit] > fleet_ceiling(fleet)->of[limit])
			return refuse_excess(fleet, limit, err);
	if (fleet->closing)
		return error_set(err, -EAGAIN, "the server is shutting down");
	if (fleet->count == SANDBOXES_MAX)
		return error_set(
			err, -EAGAIN,
			"the server has %d sandboxes, which is the most; kill some, or wait",
			SANDBOXES_MAX);
	return fleet_check_rules(fleet, request->rules, err);
}

int sandbox_create(struct fleet *fleet, const struct sandbox_request *request,
                   struct sandbox_waiter *waiter, struct error *err)
{
	int r = admit(fleet, request, err);
	if (r < 0)
		return r;

	struct sandbox *sandbox = NEW(struct sandbox);
	struct sandbox_info *info = &sandbox->info;
	text_random(info->id, sizeof(info->id), ALPHABET_ID);
	text_random(info->token, sizeof(info->token), ALPHABET_HEX);
	text_random(info->traffic_token, sizeof(info->traffic_token), ALPHABET_HEX);
	info->template_name = xstrdup(request->template_name);
	info->metadata = xstrdup(request->metadata);
	info->limits = request->limits;
	info->rules = json_incref(request->rules);
	info->started_ms = clock_unix_ms();
	info->ends_ms = info->started_ms + request->limits.of[LIMIT_TIMEOUT];
	info->serial = ++fleet->last_serial;

	sandbox->fleet = fleet;
	if (request->template)
		sandbox->template = TAKE(*request->template, (struct template_handle){ 0 });
	env_merge(&sandbox->env, &fleet->policy->env);
	env_merge(&sandbox->env, request->env);
	list_init(&sandbox->start_waiters);
	list_init(&sandbox->stop_waiters);
	list_init(&sandbox->usage_waiters);
	list_append(&sandbox->start_waiters, &waiter->link);
	list_append(&fleet->all, &sandbox->link);
	list_append(bucket_of(fleet, info->id), &sandbox->bucket_link);
	fleet->count++;
	timer_start(&sandbox->deadline, START_WITHIN_MS, on_deadline);
	record(sandbox, on_recorded);
	return 0;
}
