#include "sandbox/admission.h"

#include <inttypes.h>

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

static uint64_t count_sandboxes(struct fleet *fleet, bool paused)
{
	uint64_t count = 0;

	for (struct sandbox *sandbox = NULL; (sandbox = fleet_next_any(fleet, sandbox));)
		count += sandbox_is_paused(sandbox) == paused;
	return count;
}

int admit_create(struct fleet *fleet, const struct limits *limits, struct error *err)
{
	return admit_one_more(fleet, QUOTA_RUNNING, count_sandboxes(fleet, false), err);
}

int admit_resume(struct sandbox *sandbox, struct error *err)
{
	return admit_create(sandbox_fleet(sandbox), &sandbox_info(sandbox)->limits, err);
}

int admit_pause(struct sandbox *sandbox, struct error *err)
{
	struct fleet *fleet = sandbox_fleet(sandbox);

	return admit_one_more(fleet, QUOTA_PAUSED, count_sandboxes(fleet, true), err);
}
