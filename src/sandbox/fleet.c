/* Opening and closing all that a server's sandboxes stand on. */
#include "base/alloc.h"
#include "base/text.h"
#include "sandbox/builds.h"
#include "sandbox/pool.h"
#include "sandbox/record.h"
#include "sandbox/seeding.h"
#include "sandbox/shared.h"
#include "sandbox/snapshot_parts.h"
#include "sandbox/traffic.h"
#include "sandbox/vault.h"
#include "sandbox/volumes.h"

#define TRIAL_LIFETIME_MS 1000
#define OPENINGS_MAX 5
/* The setting that holds what the isolation level remembers. */
#define LEVEL_SETTING "level"

struct trial {
	struct sandbox_waiter waiter;
	bool over;
	struct error *err;
	int result;
};

static void conclude(void *owner, const struct error *err)
{
	struct trial *trial = owner;

	trial->over = true;
	if (err) {
		*trial->err = *err;
		trial->result = err->code;
	}
}

static void on_trial_done(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                          const struct error *err)
{
	conclude(CONTAINER_OF(waiter, struct trial, waiter), err);
	sandbox_kill(sandbox, NULL);
}

static int try_a_sandbox(struct fleet *fleet, struct error *err)
{
	struct trial trial = { .waiter.done = on_trial_done, .err = err };
	AUTO_TEMPLATE struct template_handle template = { 0 };
	struct sandbox_request request = { fleet->policy->template ?: "host", "",
		                           *fleet_ceiling(fleet), &(struct strv){ 0 } };
	uint64_t *lifetime_ms = &request.limits.of[LIMIT_TIMEOUT];

	*lifetime_ms = MIN(*lifetime_ms, TRIAL_LIFETIME_MS);
	request.template = &template;
	request.is_trial = true;
	trial.result = fleet_open_template(fleet, request.template_name, &template, err);
	if (trial.result == 0)
		trial.result = sandbox_create(fleet, &request, &trial.waiter, err);
	while (trial.result == 0 && !trial.over)
		loop_run_once();
	return trial.result;
}

static int remember(struct fleet *fleet, json_t *remembered, struct error *err)
{
	struct trial writing = { .err = err };
	const struct store_change change = { TABLE_SETTINGS, LEVEL_SETTING, true, conclude,
		                             &writing };
	int r = record_put(fleet, &change, remembered, err);

	while (r == 0 && !writing.over)
		loop_run_once();
	return r ?: writing.result;
}

static int open_level(struct fleet *fleet, const struct state *state, struct error *err)
{
	AUTO_FREE char *files = state_layers_path(state);
	AUTO_FREE char *volumes = xformat("%s/volumes", state->store_path);
	AUTO_FREE char *keepers = xformat("%s/keepers", state->store_path);
	AUTO_JSON json_t *settings = NULL;
	AUTO_BUF struct buf text = { 0 };

	/* If their key is lost, so is every sandbox that could mind their being made anew. */
	record_read_all(fleet, TABLE_SETTINGS, &settings, err);

	json_t *former = json_object_get(settings, LEVEL_SETTING);
	AUTO_JSON json_t *remembered = json_deep_copy(former) ?: json_object();
	const struct server_site site = { state->fd, files, volumes, fleet->lasts ? keepers : NULL,
		                          fleet->lasts ? remembered : NULL };
	int r = volumes_open(&(struct volumes_spec){ state->fd, volumes,
	                                             fleet_ceiling(fleet)->of[LIMIT_DISK],
	                                             state->private },
	                     &fleet->volumes, err);

	if (r == 0)
		r = isolation_open_for_server(fleet->policy, &site, &fleet->isolation, err);
	if (r < 0 ||
	    (r = fleet_offer_level(fleet, fleet->policy->level, &fleet->protections, err)) < 0)
		return r;
	egress_overhear(fleet->isolation->egress, fleet_on_audit, fleet);
	if (fleet->lasts && !json_equal(former, remembered))
		r = remember(fleet, remembered, err);
	json_add(&text, remembered);
	fleet->credentials = sha256_of(buf_span(&text));
	fleet_open_seeds(fleet, state);
	return r;
}

/* All servers must give guests the same authority and placeholders, so the first one's stand. */
static int open_shared_level(struct fleet *fleet, const char *scope, struct error *err)
{
	AUTO_JSON json_t *settings = NULL;
	int r = record_read_all(fleet, TABLE_SETTINGS, &settings, err);
	json_t *former = json_object_get(settings, LEVEL_SETTING);
	AUTO_JSON json_t *remembered = json_deep_copy(former) ?: json_object();

	isolation_close(TAKE_PTR(fleet->isolation));
	if (r < 0 || (r = cluster_open_level(fleet->cluster, fleet->policy, scope, remembered,
	                                     &fleet->isolation, err)) < 0)
		return r;
	fleet->protections = &fleet->isolation->protections;
	egress_overhear(fleet->isolation->egress, fleet_on_audit, fleet);
	return fleet->lasts && !json_equal(former, remembered) ? remember(fleet, remembered, err)
	                                                       : 0;
}

static int join_cluster(struct fleet *fleet, const struct state *state, struct error *err)
{
	const char *tenant = fleet->policy->tenant;
	char unique[13];
	int r = 0;

	text_random(unique, sizeof(unique), ALPHABET_ID);
	/* No tenant's name has a dot. It is to be a label, which cannot end in "-". */
	AUTO_FREE char *scope =
		fleet->lasts
			? xformat("%s%s", tenant, span_ends_with(span_of(tenant), "-") ? ".0" : "")
			: xformat("private.%s", unique);
	fleet->cluster = state->cluster;
	if (fleet->lasts)
		fleet->store = store_open_shared(fleet->cluster, scope);
	else
		r = store_open(state->store_path, &fleet->store, err);
	if (r < 0 || (r = vault_open(state, fleet->store, fleet_on_secret_changed, fleet,
	                             &fleet->vault, err)) < 0)
		return r;
	r = KUBE_CONFLICT;
	for (int i = 0; i < OPENINGS_MAX && r == KUBE_CONFLICT; i++)
		r = open_shared_level(fleet, scope, err);
	if (r == 0)
		fleet_follow_cluster(fleet);
	return r;
}

static bool wants_files(void *fleet, const char *id)
{
	return fleet_look_up(fleet, id) || fleet_has_snapshot_files(fleet, id);
}

/* Nothing of an earlier server's is touched until all that could refuse the start has been read. */
static int take_over(struct fleet *fleet, const struct state *state, struct error *err)
{
	AUTO_JSON json_t *sandboxes = NULL, *snapshots = NULL;
	int r;

	if ((r = store_open(state->store_path, &fleet->store, err)) < 0 ||
	    (r = vault_open(state, fleet->store, fleet_on_secret_changed, fleet, &fleet->vault,
	                    err)) < 0 ||
	    (r = record_read_in_order(fleet, TABLE_SANDBOXES, &sandboxes, err)) < 0 ||
	    (r = record_read_in_order(fleet, TABLE_SNAPSHOTS, &snapshots, err)) < 0 ||
	    (r = open_level(fleet, state, err)) < 0)
		return r;
	fleet_load_snapshots(fleet, snapshots);
	fleet_adopt(fleet, sandboxes);
	fleet->isolation->ops->prune(fleet->isolation, wants_files, fleet);
	return 0;
}

int fleet_open(const struct policy *policy, const struct state *state, struct fleet **out,
               struct error *err)
{
	struct fleet *fleet = NEW(struct fleet);

	fleet->policy = policy;
	fleet->lasts = !state->private;
	list_init(&fleet->all);
	list_init(&fleet->snapshots);
	ARRAY_EACH(bucket, fleet->buckets)
		list_init(bucket);
	fleet_open_pool(fleet);

	/* A cluster has been tried as it was opened, and may have no room for a whole sandbox. */
	int r = state->cluster ? join_cluster(fleet, state, err) : take_over(fleet, state, err) ?: try_a_sandbox(fleet, err);
	if (r < 0)
		fleet_leave(fleet);
	else
		*out = fleet;
	return r;
}

static void shut(struct fleet *fleet, bool leaves_processes)
{
	if (!fleet)
		return;
	fleet->closing = true;
	fleet_end_builds(fleet);
	LIST_EACH(link, &fleet->all)
		sandbox_release(CONTAINER_OF(link, struct sandbox, link), leaves_processes);
	while (fleet->count > 0)
		loop_run_once();
	fleet_close_snapshots(fleet);
	fleet_close_seeds(fleet);
	fleet_close_pool(fleet);
	isolation_close(fleet->isolation);
	volumes_close(fleet->volumes);
	store_close(fleet->store);
	vault_close(fleet->vault);
	template_store_done(&fleet->templates);
	template_store_done(&fleet->records);
	free(fleet);
}

void fleet_close(struct fleet *fleet)
{
	shut(fleet, false);
}

void fleet_leave(struct fleet *fleet)
{
	shut(fleet, true);
}

const struct protections *fleet_protections(const struct fleet *fleet)
{
	return fleet->protections;
}

const struct limits *fleet_ceiling(const struct fleet *fleet)
{
	return &fleet->policy->limits;
}

bool fleet_is_in_cluster(const struct fleet *fleet)
{
	return fleet->cluster != NULL;
}

struct vault *fleet_vault(const struct fleet *fleet)
{
	return fleet->vault;
}

struct volumes *fleet_volumes(const struct fleet *fleet)
{
	return fleet->volumes;
}
