#include "state/quotas.h"

const struct quota_kind quota_kinds[QUOTA_COUNT] = {
	[QUOTA_RUNNING] = { "max-running", "running sandboxes" },
	[QUOTA_PAUSED] = { "max-paused", "paused sandboxes" },
	[QUOTA_MEMORY] = { "max-memory", "memory in all" },
	[QUOTA_CPUS] = { "max-cpus", "CPUs in all" },
	[QUOTA_SNAPSHOTS] = { "max-snapshots", "snapshots" },
	[QUOTA_VOLUMES] = { "max-volumes", "volumes" },
	[QUOTA_TEMPLATES] = { "max-templates", "templates" },
	[QUOTA_BUILDS] = { "max-builds", "builds at once" },
};

struct quotas quotas_unlimited(void)
{
	struct quotas quotas;

	ARRAY_EACH(most, quotas.of)
		*most = UNLIMITED;
	return quotas;
}
