/* How much one tenant may have at once. */
#pragma once

#include "base/json.h"
#include "base/limits.h"

enum quota {
	QUOTA_RUNNING, /* sandboxes */
	QUOTA_PAUSED,
	QUOTA_MEMORY, /* the sum of its sandboxes' limits, in bytes */
	QUOTA_CPUS,   /* the same, in thousandths of a core */
	QUOTA_SNAPSHOTS,
	QUOTA_VOLUMES,
	QUOTA_TEMPLATES,
	QUOTA_BUILDS,        /* under way */
	QUOTA_TEMPLATE_DISK, /* its layers and uploads, in bytes */
	QUOTA_COUNT,
};

struct quotas {
	uint64_t of[QUOTA_COUNT]; /* each may be UNLIMITED */
};

struct quota_kind {
	const char *name; /* its flag, and its key in a tenant's record */
	const char *what;
	uint64_t for_new_tenant;
};

extern const struct quota_kind quota_kinds[QUOTA_COUNT];

struct quotas quotas_unlimited(void);
/* Under their names; null is no limit. */
json_t *quotas_to_json(const struct quotas *quotas);
bool quotas_from_json(struct quotas *quotas, const json_t *object);
