/* The control plane's /volumes. */
#include "api/e2b/file_job.h"
#include "api/e2b/route.h"
#include "sandbox/tenants.h"

static json_t *describe(const struct volume *volume, bool with_token)
{
	const struct volume_info *info = volume_info(volume);

	return json_pack("{s:s, s:s, s:s*}", "volumeID", info->id, "name", info->name, "token",
	                 with_token ? info->token : NULL);
}

static void on_created(struct file_job *file)
{
	job_reply(file->job, 201, describe(file->visit.volume, true));
}

static void create(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct file_job *file = file_job_new(job, 0, 0, NULL);
	const char *name;
	struct error err;

	file->proceed = on_created;
	if (json_optional_string(body, "name", &name, &err) < 0 || !name ||
	    json_object_size(body) > 1)
		job_fail(job, 400, "a new volume takes a `name`, and nothing else");
	else if (volumes_create(fleet_volumes(job->fleet), name,
	                        fleet_tenant(job->fleet)->quotas.of[QUOTA_VOLUMES], &file->visit,
	                        &err) < 0)
		job_fail_with(job, &err);
}

static void list(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	json_t *all = json_array();

	for (struct volume *volume = NULL;
	     (volume = volumes_next(fleet_volumes(job->fleet), volume));)
		json_array_append_new(all, describe(volume, false));
	job_reply(job, 200, all);
}

/* NULL if it has refused the request. */
static struct volume *find(struct e2b_job *job)
{
	struct volume *volume = volumes_find(fleet_volumes(job->fleet), job->parts[0]);

	if (!volume)
		job_fail(job, 404, "there is no volume with the id \"%.200s\"", job->parts[0]);
	return volume;
}

static void get(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct volume *volume = find(job);

	if (volume)
		job_reply(job, 200, describe(volume, true));
}

static void on_deleted(struct file_job *file)
{
	job_reply(file->job, 204, NULL);
}

static void destroy(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct volume *volume = find(job);
	struct error err;

	if (!volume)
		return;
	struct file_job *file = file_job_new(job, 0, 0, NULL);
	file->proceed = on_deleted;
	if (volume_delete(volume, &file->visit, &err) < 0)
		job_fail_with(job, &err);
}

const struct route e2b_volume_routes[] = {
	{ CONTROL, "POST", "/volumes", create, DIALECT_REST, MIB },
	{ CONTROL, "GET", "/volumes", list },
	{ CONTROL, "GET", "/volumes/?", get },
	{ CONTROL, "DELETE", "/volumes/?", destroy },
	{ 0 },
};
