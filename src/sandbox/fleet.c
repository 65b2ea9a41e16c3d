/* Opening and closing all that a server's sandboxes stand on. */
#include "base/alloc.h"
#include "base/log.h"
#include "sandbox/internal.h"
#include "sandbox/store.h"
#include "sandbox/vault.h"
#include "sandbox/volumes.h"

#define TRIAL_LIFETIME_MS 1000

struct trial {
	struct sandbox_waiter waiter;
	bool over;
	struct error *err;
	int result;
};

static void on_trial_done(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                          const struct error *err)
{
	struct trial *trial = CONTAINER_OF(waiter, struct trial, waiter);

	trial->over = true;
	if (err) {
		*trial->err = *err;
		trial->result = err->code;
	}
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
	trial.result = fleet_open_template(fleet, request.template_name, &template, err);
	if (trial.result == 0)
		trial.result = sandbox_create(fleet, &request, &trial.waiter, err);
	while (trial.result == 0 && !trial.over)
		loop_run_once();
	return trial.result;
}

int fleet_open(const struct policy *policy, const struct state *state, struct fleet **out,
               struct error *err)
{
	AUTO_FREE char *layers = state_layers_path(state);
	struct fleet *fleet = NEW(struct fleet);
	size_t forgotten = 0;

	fleet->policy = policy;
	list_init(&fleet->all);
	ARRAY_EACH(bucket, fleet->buckets)
		list_init(bucket);

	int r = store_open(state->store_path, &fleet->store, &forgotten, err);
	if (forgotten > 0)
		log_line("removing what is left of %zu sandboxes of a server that was killed",
		         forgotten);
	if (r == 0)
		r = vault_open(state, fleet->store, fleet_on_secret_changed, fleet, &fleet->vault,
		               err);
	AUTO_FREE char *volumes = xformat("%s/volumes", state->store_path);
	if (r == 0)
		r = volumes_open(&(struct volumes_spec){ state->fd, volumes,
		                                         policy->limits.of[LIMIT_DISK],
		                                         state->private },
		                 &fleet->volumes, err);
	if (r == 0)
		r = isolation_open_for_server(policy, state->fd, layers, &fleet->isolation, err);
	if (r == 0)
		r = try_a_sandbox(fleet, err);
	if (r < 0) {
		fleet_close(fleet);
		return r;
	}
	*out = fleet;
	return 0;
}

void fleet_close(struct fleet *fleet)
{
	if (!fleet)
		return;
	fleet->closing = true;
	LIST_EACH(link, &fleet->all)
		sandbox_kill(CONTAINER_OF(link, struct sandbox, link), NULL);
	while (fleet->count > 0)
		loop_run_once();
	isolation_close(fleet->isolation);
	volumes_close(fleet->volumes);
	store_close(fleet->store);
	vault_close(fleet->vault);
	template_store_done(&fleet->templates);
	free(fleet);
}

const struct protections *fleet_protections(const struct fleet *fleet)
{
	return &fleet->isolation->protections;
}

const struct limits *fleet_ceiling(const struct fleet *fleet)
{
	return &fleet->policy->limits;
}

struct vault *fleet_vault(const struct fleet *fleet)
{
	return fleet->vault;
}

void fleet_leave(struct fleet *fleet)
{
	fleet_close(fleet);
}

struct volumes *fleet_volumes(const struct fleet *fleet)
{
	return fleet->volumes;
}
