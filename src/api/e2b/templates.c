/* The routes of stored templates, each of which hands a call of catalog.h to the worker. */
#include "sandbox/templates.h"
#include "api/e2b/catalog.h"
#include "api/e2b/handlers.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "sandbox/tenants.h"

#define PENDING_MAX 256

struct pending {
	struct catalog_call call;
	struct job work;
	struct e2b_job *job; /* NULL once the client has left */
	catalog_fn *function;
	char *owner;
	int result;
	struct error err;
};

static size_t pending_count;

static void run(struct job *work)
{
	struct pending *pending = CONTAINER_OF(work, struct pending, work);

	pending->result = pending->function(&pending->call, &pending->err);
}

static void finish(struct job *work)
{
	struct pending *pending = CONTAINER_OF(work, struct pending, work);
	struct catalog_call *call = &pending->call;

	if (pending->job && pending->result < 0) {
		job_fail_with(pending->job, &pending->err);
	} else if (pending->job) {
		if (call->next_token)
			http_add_header(pending->job->exchange, "X-Next-Token", call->next_token);
		job_reply(pending->job, pending->result, TAKE_PTR(call->reply));
	}
	template_store_done(&call->store);
	free(call->name);
	free(call->query);
	free(call->next_token);
	json_decref(call->body);
	json_decref(call->builds);
	json_decref(call->reply);
	free(pending->owner);
	free(pending);
	pending_count--;
}

static void on_job_gone(void *state)
{
	((struct pending *)state)->job = NULL;
}

static int copy_store(struct pending *pending, struct fleet *fleet)
{
	struct template_store *copy = &pending->call.store;
	const struct template_store *store;
	int r = fleet_templates(fleet, true, &store, &pending->err);

	if (r < 0)
		return r;
	*copy = *store;
	copy->path = xstrdup(store->path);
	copy->owner = pending->owner = store->owner ? xstrdup(store->owner) : NULL;
	copy->fd = fcntl(store->fd, F_DUPFD_CLOEXEC, 0);
	return copy->fd < 0 ? error_errno(&pending->err, "cannot open the templates") : 0;
}

static void submit(struct e2b_job *job, catalog_fn *function, const json_t *body)
{
	struct pending *pending = NEW(struct pending);
	struct catalog_call *call = &pending->call;

	*pending = (struct pending){ .work = { .run = run, .done = finish }, job, function };
	call->ceiling = *fleet_ceiling(job->fleet);
	call->name = job->parts[0] ? xstrdup(job->parts[0]) : NULL;
	call->query = span_dup(http_request(job->exchange)->query);
	call->body = json_deep_copy(body);
	call->builds = json_array();
	for (const struct build_info *info = NULL; (info = fleet_next_build(job->fleet, info));)
		if (call->name && strcmp(info->template_name, call->name) == 0)
			json_array_append_new(call->builds,
			                      template_describe_build(info, &call->ceiling));
	job->state = pending;
	job->free_state = on_job_gone;

	int r = ++pending_count > PENDING_MAX
	                ? error_set(&pending->err, -EAGAIN,
	                            "too many requests about templates are waiting; try again")
	                : copy_store(pending, job->fleet);
	if (r < 0 || (r = template_worker_submit(&pending->work, &pending->err)) < 0) {
		pending->result = r;
		finish(&pending->work);
	}
}

#define HANDLER(name)                                                                              \
	static void name(struct e2b_job *job, struct sandbox *sandbox, json_t *body)               \
	{                                                                                          \
		submit(job, catalog_##name, body);                                                 \
	}

HANDLER(list_all)
HANDLER(list_page)
HANDLER(describe)
HANDLER(describe_with_builds)
HANDLER(list_builds)
HANDLER(list_tags)
HANDLER(assign_tags)
HANDLER(remove_tags)
HANDLER(publish)

/* A name exists if a sandbox can be made of it, even where another template stands in. */
static void find_alias(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	AUTO_TEMPLATE struct template_handle handle = { 0 };
	const char *name = job->parts[0];
	struct error err;

	if (!strchr(name, ':') && fleet_open_template(job->fleet, name, &handle, &err) == 0 &&
	    (handle.name || fleet_tenant(job->fleet)->offers_host_template))
		job_reply(job, 200,
		          json_pack("{s:s, s:b}", "templateID", name, "public",
		                    handle.is_public || !handle.name));
	else
		submit(job, catalog_find_alias, NULL);
}

static void delete_template(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	if (!e2b_delete_snapshot(job, job->parts[0]))
		submit(job, catalog_delete, NULL);
}

/* The first row must win over those with a name in the place of "aliases". */
const struct route e2b_template_routes[] = {
	{ CONTROL, "GET", "/templates/aliases/?", find_alias },
	{ CONTROL, "GET", "/templates", list_all, .flags = ROUTE_DASHBOARD },
	{ CONTROL, "GET", "/v2/templates", list_page },
	{ CONTROL, "GET", "/templates/?", describe_with_builds },
	{ CONTROL, "GET", "/v2/templates/?", describe },
	{ CONTROL, "GET", "/templates/?/builds", list_builds },
	{ CONTROL, "GET", "/templates/?/tags", list_tags },
	{ CONTROL, "POST", "/templates/tags", assign_tags, DIALECT_REST, MIB, ROUTE_IDEMPOTENT },
	{ CONTROL, "DELETE", "/templates/tags", remove_tags, DIALECT_REST, MIB },
	{ CONTROL, "PATCH", "/templates/?", publish, DIALECT_REST, MIB },
	{ CONTROL, "PATCH", "/v2/templates/?", publish, DIALECT_REST, MIB },
	{ CONTROL, "DELETE", "/templates/?", delete_template },
	{ 0 },
};
