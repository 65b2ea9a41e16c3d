/* A sandbox, in the shapes that E2B gives one. */
#include "api/e2b/handlers.h"
#include "isolation/report.h"

json_int_t e2b_limit_in(const struct sandbox *sandbox, enum limit limit, uint64_t unit)
{
	uint64_t value = sandbox_info(sandbox)->limits.of[limit];

	return value == UNLIMITED ? 0 : (json_int_t)((value + unit - 1) / unit);
}

static json_t *describe_protections(const struct sandbox *sandbox)
{
	const struct protections *protections = sandbox_protections(sandbox);
	const struct sandbox_info *info = sandbox_info(sandbox);

	return protections ? protections_to_json(protections, &info->limits)
	                   : json_pack("{s:s}", "isolation", level_name(info->level));
}

static json_t *describe(const struct sandbox *sandbox)
{
	const struct sandbox_info *info = sandbox_info(sandbox);

	/* clang-format off */
	return json_pack(
		"{s:s, s:s, s:s, s:s, s:s, s:I, s:I, s:o}",
		"sandboxID", info->id,
		"templateID", info->template_name,
		"alias", info->template_name,
		"clientID", "hutch",
		"envdVersion", ENVD_VERSION,
		"cpuCount", e2b_limit_in(sandbox, LIMIT_CPUS, 1000),
		"memoryMB", e2b_limit_in(sandbox, LIMIT_MEMORY, MIB),
		"hutch", describe_protections(sandbox));
	/* clang-format on */
}

json_t *e2b_describe_access(const struct e2b_front *front, const struct sandbox *sandbox)
{
	const struct sandbox_info *info = sandbox_info(sandbox);
	json_t *object = describe(sandbox);

	/* The SDKs send only the traffic token to /contexts, so they get it whatever the rules. */
	json_object_update_new(object, json_pack("{s:s, s:s, s:s}", "domain", front->domain,
	                                         "envdAccessToken", info->token,
	                                         "trafficAccessToken", info->traffic_token));
	return object;
}

static json_t *describe_mounts(json_t *mounts)
{
	json_t *list = json_array(), *mount;
	size_t i;

	json_array_foreach(mounts, i, mount)
		json_array_append_new(list, json_pack("{s:O, s:O}", "name",
		                                      json_object_get(mount, "name"), "path",
		                                      json_object_get(mount, "path")));
	return list;
}

/* Adds to `object`, and returns it. */
static json_t *with_state(json_t *object, const struct sandbox *sandbox)
{
	const struct sandbox_info *info = sandbox_info(sandbox);
	json_int_t retention_s = (json_int_t)(info->lifecycle.retention_ms / 1000);
	uint64_t expiry_ms = sandbox_expiry_ms(sandbox);

	/* clang-format off */
	json_object_update_new(object, json_pack(
		"{s:s, s:s, s:s, s:I, s:o?, s:o, s:o?, s:o?}",
		"state", sandbox_is_paused(sandbox) ? "paused" : "running",
		"startedAt", clock_format(info->started_ms).text,
		"endAt", clock_format(info->ends_ms).text,
		"diskSizeMB", e2b_limit_in(sandbox, LIMIT_DISK, MIB),
		"metadata", json_loads(info->metadata, JSON_ALLOW_NUL, NULL),
		"volumeMounts", describe_mounts(info->mounts),
		"pausedRetentionSeconds", retention_s ? json_integer(retention_s) : NULL,
		"expiresAt", expiry_ms ? json_string(clock_format(expiry_ms).text) : NULL));
	/* clang-format on */
	return object;
}

json_t *e2b_describe_listed(const struct sandbox *sandbox)
{
	return with_state(describe(sandbox), sandbox);
}

json_t *e2b_describe_in_detail(const struct e2b_front *front, const struct sandbox *sandbox)
{
	const struct sandbox_lifecycle *lifecycle = &sandbox_info(sandbox)->lifecycle;
	json_t *object = with_state(e2b_describe_access(front, sandbox), sandbox);

	json_object_set_new(object, "lifecycle",
	                    json_pack("{s:s, s:b}", "onTimeout",
	                              lifecycle->pauses ? "pause" : "kill", "autoResume",
	                              lifecycle->wakes));
	if (sandbox_is_paused(sandbox))
		json_object_set_new(
			object, "pauseMode",
			json_string(sandbox_has_memory(sandbox) ? "full" : "filesystem"));
	e2b_describe_network(sandbox, object);
	return object;
}
