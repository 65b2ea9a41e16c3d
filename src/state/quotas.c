#include "state/quotas.h"

const struct quota_kind quota_kinds[QUOTA_COUNT] = {
	[QUOTA_RUNNING] = { "max-running", "running sandboxes", 100 },
	[QUOTA_PAUSED] = { "max-paused", "paused sandboxes", 1000 },
	[QUOTA_MEMORY] = { "max-memory", "memory", UNLIMITED },
	[QUOTA_CPUS] = { "max-cpus", "CPUs", UNLIMITED },
	[QUOTA_SNAPSHOTS] = { "max-snapshots", "snapshots", 100 },
	[QUOTA_VOLUMES] = { "max-volumes", "volumes", 100 },
	[QUOTA_TEMPLATES] = { "max-templates", "templates", 100 },
	[QUOTA_BUILDS] = { "max-builds", "builds at once", 2 },
	[QUOTA_TEMPLATE_DISK] = { "max-template-disk", "disk for templates", 100 * GIB },
};

struct quotas quotas_unlimited(void)
{
	struct quotas quotas;

	ARRAY_EACH(most, quotas.of)
		*most = UNLIMITED;
	return quotas;
}

json_t *quotas_to_json(const struct quotas *quotas)
{
	json_t *object = json_object();

	for (enum quota quota = 0; quota < QUOTA_COUNT; quota++)
		json_object_set_new(object, quota_kinds[quota].name,
		                    quotas->of[quota] == UNLIMITED
		                            ? json_null()
		                            : json_integer((json_int_t)quotas->of[quota]));
	return object;
}

bool quotas_from_json(struct quotas *quotas, const json_t *object)
{
	for (enum quota quota = 0; quota < QUOTA_COUNT; quota++) {
		const json_t *value = json_object_get(object, quota_kinds[quota].name);

		if (json_is_null(value))
			quotas->of[quota] = UNLIMITED;
		else if (json_is_integer(value) && json_integer_value(value) >= 0)
			quotas->of[quota] = (uint64_t)json_integer_value(value);
		else
			return false;
	}
	return true;
}
