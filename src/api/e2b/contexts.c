#include "api/e2b/contexts.h"

#include "base/alloc.h"
#include "sandbox/call_cell.h"

static json_t *describe(const struct context_entry *entry)
{
	return json_pack("{s:o, s:s, s:o}", "id", json_text(entry->id), "language",
	                 entry->language->name, "cwd", json_text(entry->cwd));
}

/* False once it has ended the job with the call's failure. */
static bool has_succeeded(struct e2b_job *job, const struct call_end *end)
{
	job->call = NULL;
	if (end->failure)
		job_fail_call(job, end);
	return !end->failure;
}

static void on_created(void *owner, const struct call_end *end)
{
	struct e2b_job *job = owner;
	struct span id = span_of(job->state);

	if (has_succeeded(job, end))
		job_reply(job, 200,
		          describe(&(struct context_entry){ id, span_of(end->path),
		                                            language_of_context(id) }));
}

void contexts_create(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	static const struct call_ops ops = { .ended = on_created };
	struct call_target target = job_target(job, sandbox, &ops);
	const struct language *language;
	const char *name, *cwd;
	struct error err;

	target.user = NULL;
	job->state = xalloc(CONTEXT_ID_SIZE);
	job->free_state = free;
	if (json_optional_string(body, "language", &name, &err) < 0 ||
	    json_optional_string(body, "cwd", &cwd, &err) < 0 ||
	    language_find(name, &language, &err) < 0 ||
	    call_create_context(&target, language, cwd, job->state, &err) < 0)
		job_fail_with(job, &err);
}

static void on_entry(void *owner, const struct context_entry *entry)
{
	json_array_append_new(((struct e2b_job *)owner)->state, describe(entry));
}

static void on_listed(void *owner, const struct call_end *end)
{
	struct e2b_job *job = owner;

	if (has_succeeded(job, end))
		job_reply(job, 200, TAKE_PTR(job->state));
}

static void free_list(void *list)
{
	json_decref(list);
}

void contexts_list(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	static const struct call_ops ops = { .context = on_entry, .ended = on_listed };
	struct call_target target = job_target(job, sandbox, &ops);
	struct error err;

	target.user = NULL;
	job->state = json_array();
	job->free_state = free_list;
	if (call_list_contexts(&target, &err) < 0)
		job_fail_with(job, &err);
}

static void on_changed(void *job, const struct call_end *end)
{
	if (has_succeeded(job, end))
		job_reply(job, 204, NULL);
}

static const struct call_ops changing = { .ended = on_changed };

void contexts_restart(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct call_target target = job_target(job, sandbox, &changing);
	struct error err;

	if (call_restart_context(&target, job->parts[0], &err) < 0)
		job_fail_with(job, &err);
}

void contexts_remove(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct call_target target = job_target(job, sandbox, &changing);
	struct error err;

	if (call_remove_context(&target, job->parts[0], &err) < 0)
		job_fail_with(job, &err);
}
