/* E2B's teams are our tenants. A caller is told of its own alone. */
#include "api/e2b/route.h"

static void list_teams(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	const char *name = fleet_tenant(job->fleet)->name;

	/* The field for the key is required, but keys are not kept. */
	job_reply(job, 200,
	          json_pack("[{s:s, s:s, s:s, s:b}]", "teamID", name, "name", name, "apiKey", "",
	                    "isDefault", true));
}

/* Returns false if it has ended the job. */
static bool names_own_team(struct e2b_job *job)
{
	if (strcmp(job->parts[0], fleet_tenant(job->fleet)->name) == 0)
		return true;
	job_fail(job, 404, "team \"%.128s\" does not exist; GET /teams names yours", job->parts[0]);
	return false;
}

/* E2B's fields are whole numbers, and have no word for "no limit" but 0. */
static json_int_t in_units(uint64_t value, uint64_t unit)
{
	return value == UNLIMITED ? 0 : (json_int_t)((value + unit - 1) / unit);
}

static void get_limits(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	const uint64_t *quota = fleet_tenant(job->fleet)->quotas.of;
	const uint64_t *ceiling = fleet_ceiling(job->fleet)->of;
	json_int_t disk_mb = in_units(ceiling[LIMIT_DISK], MIB);

	if (!names_own_team(job))
		return;
	/* clang-format off */
	job_reply(job, 200, json_pack(
		"{s:{s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:i, s:i, s:i}}", "limits",
		"concurrentSandboxes", in_units(MIN(quota[QUOTA_RUNNING], SANDBOXES_MAX), 1),
		"concurrentTemplateBuilds", in_units(quota[QUOTA_BUILDS], 1),
		"maxLengthHours", in_units(ceiling[LIMIT_TIMEOUT], UINT64_C(3600) * 1000),
		"maxRamMb", in_units(ceiling[LIMIT_MEMORY], MIB),
		"maxVcpu", in_units(ceiling[LIMIT_CPUS], 1000),
		"diskMb", disk_mb,
		"defaultFreeDiskSizeMb", disk_mb,
		"maxFreeDiskSizeMb", disk_mb,
		"eventsTtlDays", 0,
		"apiTeamRpsList", 0,
		"apiTeamRpsDelete", 0));
	/* clang-format on */
}

/* One that is locked out could not have asked. */
static void get_status(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	if (names_own_team(job))
		job_reply(job, 200,
		          json_pack("{s:b, s:b, s:n}", "isBanned", false, "isBlocked", false,
		                    "blockedReason"));
}

const struct route e2b_team_routes[] = {
	{ CONTROL, "GET", "/teams", list_teams, DIALECT_REST, 0 },
	{ CONTROL, "GET", "/unstable/teams/?/limits", get_limits, DIALECT_REST, 0 },
	{ CONTROL, "GET", "/unstable/teams/?/status", get_status, DIALECT_REST, 0 },
	{ 0 },
};
