/*
 * Each request runs `hutch key` here, which knows how to change the keys of a folder or a cluster.
 * Every word of a client's goes to it as --FLAG=VALUE, so none can pass for another flag. A policy
 * cannot be set so: it names this host's files and commands.
 */
#include "api/own/keys.h"

#include "api/e2b/options.h"
#include "api/e2b/route.h"
#include "base/alloc.h"
#include "base/path.h"
#include "base/program.h"
#include "base/shell.h"
#include "base/worker.h"

#define WITHIN_MS 60000
#define ANSWER_MAX (8 * MIB)
#define ERRANDS_MAX 16

struct errand {
	struct job work;
	struct e2b_job *job; /* NULL once its client has left */
	struct buf command, answer;
	int status, http_status;
};

static struct worker *worker;
static size_t errand_count;

static void add_word(struct buf *command, const char *flag, const char *value)
{
	AUTO_FREE char *word =
		xformat("%s%s%s%s", *flag ? "--" : "", flag, *flag ? "=" : "", value);
	AUTO_FREE char *quoted = shell_word(word);

	buf_format(command, " %s", quoted);
}

static void run(struct job *work)
{
	struct errand *errand = CONTAINER_OF(work, struct errand, work);

	errand->status = program_capture(buf_string(&errand->command), WITHIN_MS, &errand->answer,
	                                 ANSWER_MAX);
}

static void on_done(struct job *work)
{
	AUTO_FREE struct errand *errand = CONTAINER_OF(work, struct errand, work);
	struct span rest = buf_span(&errand->answer), last = SPAN("it gave no answer"), line;

	while (span_take_item(&rest, '\n', &line))
		last = line;
	span_take_prefix(&last, "hutch: ");
	if (errand->job)
		http_add_header(errand->job->exchange, "Cache-Control", "no-store");
	if (errand->job && errand->status == 0)
		job_reply_text(errand->job, errand->http_status, last);
	else if (errand->job)
		job_fail(errand->job, errand->status < 0 ? 500 : 400, "%.*s", (int)last.len,
		         last.data);
	errand_count--;
	buf_done(&errand->command);
	buf_done(&errand->answer);
}

static void forget_job(void *errand)
{
	((struct errand *)errand)->job = NULL;
}

static int add_settings(struct buf *words, json_t *body, struct error *err)
{
	json_t *quotas = json_object_get(body, "quotas"), *value;
	const char *label, *name;
	int r = json_optional_string(body, "label", &label, err);

	if (label)
		add_word(words, "label", label);
	if (r == 0 && quotas && !json_is_object(quotas))
		return error_set(err, -EINVAL, "`quotas` must be an object");
	json_object_foreach(quotas, name, value) {
		AUTO_FREE char *number =
			json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));
		enum quota quota = 0;

		while (quota < QUOTA_COUNT && strcmp(quota_kinds[quota].name, name) != 0)
			quota++;
		if (quota == QUOTA_COUNT || !(json_is_number(value) || json_is_null(value)))
			return error_set(err, -EINVAL,
			                 "`%.50s` is not a quota with a number, or null", name);
		add_word(words, name, json_is_null(value) ? "none" : number);
	}
	return r;
}

static int check_caller(const struct e2b_job *job, struct error *err)
{
	if (!job->front->manages_keys || fleet_tenant(job->fleet)->state->private)
		return error_set(
			err, -EPERM,
			"this server's keys can be changed only on its own host; to allow it "
			"from elsewhere, start it with --manage-keys");
	if (!access_is_first_key(job->front->access, &job->key_id))
		return error_set(err, -EPERM, "only the operator's first key can manage keys");
	return errand_count < ERRANDS_MAX
	               ? 0
	               : error_set(err, -EAGAIN, "too many changes of keys wait; try again");
}

/* `whom` may be NULL. */
static int submit(struct e2b_job *job, const char *verb, const char *whom, json_t *body,
                  struct error *err)
{
	AUTO_FREE char *libexec = NULL;
	AUTO_BUF struct buf words = { 0 };
	int r = check_caller(job, err) ?: add_settings(&words, body, err) ?: program_find_libexec(&libexec, err);

	if (r < 0)
		return r;
	if (!worker && (r = worker_new(&worker)) < 0)
		return error_sys(err, r, "cannot start a thread");
	if (whom)
		add_word(&words, "tenant", whom);

	AUTO_FREE char *program = path_resolve(libexec, "../../bin/hutch");
	AUTO_FREE char *home = shell_word(fleet_tenant(job->fleet)->state->path);
	struct errand *errand = job->state = NEW(struct errand);
	*errand = (struct errand){ { .run = run, .done = on_done },
		                   job,
		                   .http_status = strcmp(verb, "create") == 0 ? 201 : 200 };
	job->free_state = forget_job;
	buf_format(&errand->command, "unset E2B_API_URL; HUTCH_HOME=%s exec", home);
	add_word(&errand->command, "", program);
	buf_format(&errand->command, " key %s --json%s 2>&1", verb, buf_string(&words));
	errand_count++;
	worker_submit(worker, &errand->work);
	return 0;
}

static void list_keys(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct span query = http_request(job->exchange)->query;
	AUTO_FREE char *tenant = NULL;
	struct error err;

	if (E2B_ALLOW_PARAMETERS(query, &err, "tenant") < 0 ||
	    e2b_query_text(query, "tenant", &tenant, &err) < 0 ||
	    submit(job, "ls", tenant, NULL, &err) < 0)
		job_fail_with(job, &err);
}

static void create_key(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	const char *tenant;
	struct error err;

	if (E2B_ALLOW_FIELDS(body, &err, "tenant", "label", "quotas") < 0 ||
	    json_optional_string(body, "tenant", &tenant, &err) < 0 ||
	    submit(job, "create", tenant, body, &err) < 0)
		job_fail_with(job, &err);
}

static void revoke_keys(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct error err = { -EINVAL,
		             "the operator's first key can be replaced only on the server's "
		             "host, where the new one can be read" };
	const char *whom = job->parts[0];

	/* A key itself would show in the list of processes. */
	if (strncmp(whom, "e2b_", strlen("e2b_")) == 0) {
		job_fail(job, 400, "name a key by its id, which GET /hutch/v1/keys gives");
		return;
	}
	if (check_caller(job, &err) < 0 || strcmp(whom, OPERATOR) == 0 ||
	    strcmp(whom, job->key_id.text) == 0 || submit(job, "revoke", whom, NULL, &err) < 0)
		job_fail_with(job, &err);
}

static void set_tenant(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct error err;

	if (E2B_ALLOW_FIELDS(body, &err, "quotas") < 0 ||
	    submit(job, "set", job->parts[0], body, &err) < 0)
		job_fail_with(job, &err);
}

void own_keys_done(void)
{
	if (worker)
		worker_free(TAKE_PTR(worker));
}

const struct route own_key_routes[] = {
	{ CONTROL, "GET", "/hutch/v1/keys", list_keys, .flags = ROUTE_BEARER },
	{ CONTROL, "POST", "/hutch/v1/keys", create_key, DIALECT_REST, 4 * KIB, ROUTE_BEARER },
	{ CONTROL, "DELETE", "/hutch/v1/keys/?", revoke_keys, .flags = ROUTE_BEARER },
	{ CONTROL, "PATCH", "/hutch/v1/tenants/?", set_tenant, DIALECT_REST, 4 * KIB,
	  ROUTE_BEARER },
	{ 0 },
};
