/* What a tenant uses is counted afresh each time, so that no tally can drift. */
#include "sandbox/admission.h"

#include <inttypes.h>

#include "base/fd.h"
#include "base/log.h"
#include "policy/quantity.h"
#include "sandbox/builds.h"
#include "sandbox/internal.h"

#define ROOM_LASTS_MS 100
#define COMPLAIN_EVERY_MS 60000

static struct {
	bool is_on;
	struct reserves reserves;
	uint64_t starts_max, had_room_ms, complained_ms;
} host;

struct holdings {
	uint64_t starting, running, paused, memory, cpus;
};

void admission_configure(const struct reserves *reserves, uint64_t starts_max)
{
	host.is_on = true;
	host.reserves = *reserves;
	host.starts_max = starts_max;
}

int admit_one_more(const struct fleet *fleet, enum quota quota, uint64_t in_use, struct error *err)
{
	const struct tenant *tenant = fleet_tenant(fleet);

	if (in_use < tenant->quotas.of[quota])
		return 0;
	return error_set(err, -EAGAIN,
	                 "the quota of %" PRIu64 " %s is used up; free one, or ask the operator to "
	                 "raise --%s for the tenant %s",
	                 tenant->quotas.of[quota], quota_kinds[quota].what, quota_kinds[quota].name,
	                 tenant->name);
}

static void add_up(uint64_t *sum, uint64_t more)
{
	if (__builtin_add_overflow(*sum, more, sum))
		*sum = UNLIMITED;
}

static struct holdings count_holdings(struct fleet *fleet, const struct sandbox *left_out)
{
	struct holdings held = { 0 };

	LIST_EACH(link, &fleet->all) {
		const struct sandbox *sandbox = CONTAINER_OF(link, struct sandbox, link);
		enum sandbox_state state = sandbox->state;
		bool is_paused = state == SANDBOX_PAUSING || state == SANDBOX_PAUSED;

		/* A seed takes what those that wait for it have been granted. Spares have a bound.
		 */
		if (sandbox == left_out || sandbox->is_seed || sandbox->spare_link.next ||
		    state == SANDBOX_STOPPING)
			continue;
		held.starting += state == SANDBOX_STARTING || state == SANDBOX_RESUMING;
		held.running += !is_paused;
		held.paused += is_paused;
		if (!is_paused)
			add_up(&held.cpus, sandbox->info.limits.of[LIMIT_CPUS]);
		if (state != SANDBOX_PAUSED || sandbox->is_intact)
			add_up(&held.memory, sandbox->info.limits.of[LIMIT_MEMORY]);
	}
	for (const struct build_info *build = NULL; (build = fleet_next_build(fleet, build));) {
		const struct limits *limits = build_limits(build);

		add_up(&held.cpus, limits ? limits->of[LIMIT_CPUS] : 0);
		add_up(&held.memory, limits ? limits->of[LIMIT_MEMORY] : 0);
	}
	return held;
}

static int admit_amount(const struct tenant *tenant, enum quota quota, enum limit limit,
                        uint64_t held, const struct limits *asked, struct error *err)
{
	uint64_t most = tenant->quotas.of[quota], wanted = asked->of[limit];

	if (most == UNLIMITED || (wanted <= most && held <= most - wanted))
		return 0;
	return error_set(
		err, wanted > most ? -ERANGE : -EAGAIN,
		"the quota of %s %s has no room for a sandbox whose limit is %s; %sask for "
		"less (the metadata hutch.%s, or a build's cpuCount and memoryMB), or ask the "
		"operator to raise --%s for "
		"the tenant %s",
		limit_format(limit, most).text, quota_kinds[quota].what,
		limit_format(limit, wanted).text, wanted > most ? "" : "end one, ",
		limit_name(limit), quota_kinds[quota].name, tenant->name);
}

static int check_host(const struct tenant *tenant, uint64_t starting, struct error *err)
{
	uint64_t now_ms = clock_monotonic_ms();

	if (starting >= host.starts_max)
		return error_set(err, -EAGAIN,
		                 "%" PRIu64 " sandboxes are starting, which is the most at once; "
		                 "try again in a moment",
		                 starting);
	/* A cluster's room is for its scheduler to find. */
	if (tenant->state->cluster ||
	    (host.had_room_ms && now_ms - host.had_room_ms < ROOM_LASTS_MS))
		return 0;

	AUTO_CLOSE int root_fd = fd_open(AT_FDCWD, "/", O_PATH | O_DIRECTORY, 0);
	int r = host_room_check(root_fd, tenant->state->store_fd, &host.reserves, err);
	host.had_room_ms = r == 0 ? now_ms : 0;
	if (r < 0 && (!host.complained_ms || now_ms - host.complained_ms >= COMPLAIN_EVERY_MS)) {
		host.complained_ms = now_ms;
		log_line("refusing sandboxes: %s", err->text);
	}
	return r;
}

static int admit(struct fleet *fleet, const struct holdings *held, const struct limits *limits,
                 struct error *err)
{
	const struct tenant *tenant = fleet_tenant(fleet);
	int r;

	if ((r = admit_amount(tenant, QUOTA_MEMORY, LIMIT_MEMORY, held->memory, limits, err)) < 0 ||
	    (r = admit_amount(tenant, QUOTA_CPUS, LIMIT_CPUS, held->cpus, limits, err)) < 0 ||
	    (r = admit_one_more(fleet, QUOTA_RUNNING, held->running, err)) < 0)
		return r;
	return host.is_on ? check_host(tenant, held->starting, err) : 0;
}

int admit_create(struct fleet *fleet, const struct limits *limits, struct error *err)
{
	const struct holdings held = count_holdings(fleet, NULL);

	/* Sandboxes that pause by themselves are never refused, and can overrun that quota. */
	if (held.paused > fleet_tenant(fleet)->quotas.of[QUOTA_PAUSED])
		return admit_one_more(fleet, QUOTA_PAUSED, held.paused, err);
	return admit(fleet, &held, limits, err);
}

int admit_resume(struct sandbox *sandbox, struct error *err)
{
	const struct holdings held = count_holdings(sandbox->fleet, sandbox);

	return admit(sandbox->fleet, &held, &sandbox->info.limits, err);
}

int admit_pause(struct sandbox *sandbox, struct error *err)
{
	const struct holdings held = count_holdings(sandbox->fleet, sandbox);

	return admit_one_more(sandbox->fleet, QUOTA_PAUSED, held.paused, err);
}

int admit_saving(const struct sandbox *sandbox, struct error *err)
{
	struct gauges held = { 0 };

	if (!host.is_on)
		return 0;
	sandbox->fleet->isolation->ops->gauge(sandbox->machine, &held);
	/* An image is written, and then copied out of its writer's reach. */
	return host_room_check_disk(fleet_tenant(sandbox->fleet)->state->store_fd,
	                            2 * (held.memory_bytes + held.cache_bytes), &host.reserves,
	                            err);
}

int admit_build_steps(struct fleet *fleet, const struct limits *limits, struct error *err)
{
	const struct holdings held = count_holdings(fleet, NULL);
	const struct tenant *tenant = fleet_tenant(fleet);

	return admit_amount(tenant, QUOTA_MEMORY, LIMIT_MEMORY, held.memory, limits, err)
	               ?: admit_amount(tenant, QUOTA_CPUS, LIMIT_CPUS, held.cpus, limits, err)
	               ?: admit_on_host(fleet, err);
}

int admit_on_host(const struct fleet *fleet, struct error *err)
{
	return host.is_on ? check_host(fleet_tenant(fleet), 0, err) : 0;
}
