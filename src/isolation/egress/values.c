#include "isolation/egress/values.h"

#include <stdio.h>
#include <sys/eventfd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/program.h"
#include "base/text.h"
#include "base/worker.h"
#include "policy/database.h"
#include "policy/quantity.h"

#define VALUE_MAX (16 * KIB)
#define ROOTS_MAX (64 * KIB)

struct value {
	struct secret_values *all;
	const struct secret *secret;
	char placeholder[PLACEHOLDER_SIZE];
	char *text;
	char *for_guest;
	char *roots; /* of a database, if its URL names any */

	struct worker *worker; /* its own, so that a source that hangs holds up no other */
	struct timer due;
	struct job job;
	char *fresh;
	struct error failure;
};

struct secret_values {
	const struct policy *policy;
	struct value *items;
	size_t count;
	int closing_fd;               /* -1 until a secret is to be read again */
	void (*changed)(void *owner); /* NULL once closing */
	void *owner;
};

static int read_source(const struct value *value, struct buf *out, struct error *err)
{
	const struct policy *policy = value->all->policy;
	const struct secret *secret = value->secret;
	const char *from = secret->from ?: secret->name;
	int r;

	if (secret->source == SECRET_FROM_VARIABLE) {
		const char *text = env_get(policy->context->env, from);

		buf_add(out, span_of(text));
		return text ? 0
		            : error_set(err, -ENOENT, "%s is not set here; export it first", from);
	}
	if (secret->source == SECRET_FROM_FILE) {
		AUTO_FREE char *path = policy_resolve_path(policy, span_of(from));

		r = file_read(AT_FDCWD, path, out, VALUE_MAX);
		return r < 0 ? error_sys(err, r, "cannot read %s", path) : 0;
	}
	r = program_capture_unless(value->all->closing_fd, from, secret->timeout_ms, out,
	                           VALUE_MAX);
	if (r == -ETIMEDOUT)
		return error_set(
			err, r,
			"its command took more than %s, which \"timeout\" in a policy file changes",
			limit_format(LIMIT_TIMEOUT, secret->timeout_ms).text);
	if (r > 0)
		return error_set(err, -EIO, "its command exited with %d", program_exit_code(r));
	return r < 0 ? error_sys(err, r, "its command failed") : 0;
}

static int read_value(const struct value *value, char **out, struct error *err)
{
	AUTO_BUF struct buf bytes = { 0 }, printable = { 0 };
	int r = read_source(value, &bytes, err);
	struct span text = buf_span(&bytes);

	text.len -= span_ends_with(text, "\n");
	text.len -= span_ends_with(text, "\r");
	text_add_escaped(&printable, text);
	/* A line break would start another header. */
	if (r == 0 && (text.len == 0 || text.len > VALUE_MAX || buf_len(&printable) != text.len))
		r = error_set(err, -EINVAL, "its value must be one line of text, of 1 byte to 16K");
	if (r == 0 && value->secret->host_count == 0) {
		struct database database;

		r = database_parse(text, &database, err);
		database_done(&database);
	}
	if (r == 0)
		*out = span_dup(text);
	else
		error_prefix(err, "the secret %s", value->secret->name);
	return r;
}

static void wipe(char *text)
{
	if (text)
		explicit_bzero(text, strlen(text));
	free(text);
}

static void refresh(struct job *job)
{
	struct value *value = CONTAINER_OF(job, struct value, job);

	read_value(value, &value->fresh, &value->failure);
}

static void on_due(struct timer *timer)
{
	struct value *value = CONTAINER_OF(timer, struct value, due);

	worker_submit(value->worker, &value->job);
}

static void on_refreshed(struct job *job)
{
	struct value *value = CONTAINER_OF(job, struct value, job);
	char *fresh = TAKE_PTR(value->fresh);
	bool differs = fresh && strcmp(fresh, value->text) != 0;

	if (fresh)
		wipe(TAKE(value->text, fresh));
	if (!value->all->changed)
		return;
	if (!fresh)
		log_line("%s; its last value stays in use", value->failure.text);
	if (differs)
		value->all->changed(value->all->owner);
	timer_start(&value->due, value->secret->refresh_ms, on_due);
}

static int describe_database(struct value *value, struct error *err)
{
	AUTO_BUF struct buf roots = { 0 };
	struct database database;
	int r = database_parse(span_of(value->text), &database, err);

	if (r == 0)
		value->for_guest =
			xformat("%s%s%s", database.prefix, value->placeholder, database.suffix);
	if (r == 0 && database.root_certificate) {
		r = file_read(AT_FDCWD, database.root_certificate, &roots, ROOTS_MAX);
		value->roots = span_dup(buf_span(&roots));
		if (r < 0)
			error_format(err, r, true,
			             "the secret %s: cannot read its sslrootcert, of at most 64K",
			             value->secret->name);
	}
	database_done(&database);
	return r;
}

static void on_first_read(struct job *job)
{
	job->done = NULL;
}

/* A server's other tenants are served while one's command takes its time. */
static int read_first_value(struct value *value, struct error *err)
{
	struct worker *worker;

	if (!value->all->policy->tenant || value->secret->source != SECRET_FROM_COMMAND)
		return read_value(value, &value->text, err);
	int r = worker_new(&worker);
	if (r < 0)
		return error_sys(err, r, "cannot start a thread");
	value->job = (struct job){ .run = refresh, .done = on_first_read };
	worker_submit(worker, &value->job);
	while (value->job.done)
		loop_run_once();
	worker_free(worker);
	value->text = TAKE_PTR(value->fresh);
	*err = value->failure;
	return value->text ? 0 : err->code;
}

static int value_init(struct value *value, json_t *placeholders, struct error *err)
{
	struct secret_values *all = value->all;
	const struct strv *passed = &all->policy->env;
	const char *earlier = json_get_string(placeholders, value->secret->name);
	char digits[33];
	int r = read_first_value(value, err);

	if (r != 0)
		return r;
	for (size_t i = 0; strlen(value->text) >= 8 && i < passed->count; i++)
		if (strstr(passed->items[i], value->text))
			return error_set(err, -EINVAL,
			                 "--env %.*s would give away the secret %s; drop it",
			                 (int)strcspn(passed->items[i], "="), passed->items[i],
			                 value->secret->name);
	text_random(digits, sizeof(digits), ALPHABET_HEX);
	snprintf(value->placeholder, sizeof(value->placeholder), "hutch_%s", digits);
	if (earlier)
		snprintf(value->placeholder, sizeof(value->placeholder), "%s", earlier);
	else if (placeholders)
		json_object_set_new(placeholders, value->secret->name,
		                    json_string(value->placeholder));
	if (*value->secret->placeholder)
		memcpy(value->placeholder, value->secret->placeholder, PLACEHOLDER_SIZE);
	if (value->secret->refresh_ms != UNLIMITED) {
		if (all->closing_fd < 0)
			all->closing_fd = eventfd(0, EFD_CLOEXEC);
		if ((r = all->closing_fd < 0 ? last_errno() : worker_new(&value->worker)) < 0)
			return error_sys(err, r, "cannot start a thread");
		value->job = (struct job){ .run = refresh, .done = on_refreshed };
		timer_start(&value->due, value->secret->refresh_ms, on_due);
	}
	return value->secret->host_count == 0 ? describe_database(value, err) : 0;
}

int secret_values_new(const struct policy *policy, json_t *placeholders,
                      void (*changed)(void *owner), void *owner, struct secret_values **out,
                      struct error *err)
{
	struct secret_values *all = NEW(struct secret_values);
	int r = 0;

	*all = (struct secret_values){ policy,
		                       xalloc(policy->secrets.count * sizeof(*all->items)),
		                       policy->secrets.count,
		                       -1,
		                       changed,
		                       owner };
	for (size_t i = 0; r == 0 && i < all->count; i++) {
		all->items[i] = (struct value){ all, &policy->secrets.items[i] };
		r = value_init(&all->items[i], placeholders, err);
	}
	if (r < 0)
		secret_values_free(all);
	else
		*out = all;
	return r;
}

void secret_values_free(struct secret_values *values)
{
	if (!values)
		return;
	values->changed = NULL;
	if (values->closing_fd >= 0)
		eventfd_write(values->closing_fd, 1);
	for (struct value *value = values->items; value < values->items + values->count; value++) {
		worker_free(value->worker);
		timer_stop(&value->due);
		wipe(value->text);
		free(value->for_guest);
		free(value->roots);
	}
	fd_close(&values->closing_fd);
	free(values->items);
	free(values);
}

json_t *secret_values_to_json(const struct secret_values *values)
{
	json_t *list = json_array();

	for (const struct value *value = values->items; value < values->items + values->count;
	     value++) {
		const struct secret *secret = value->secret;
		json_t *hosts = json_array();

		for (size_t i = 0; i < secret->host_count; i++)
			json_array_append_new(
				hosts, json_string(host_pattern_format(&secret->hosts[i]).text));
		json_array_append_new(
			list,
			json_pack("{s:s, s:s, s:s, s:o, s:s*, s:s*, s:o*}", "name", secret->name,
		                  "placeholder", value->placeholder, "value", value->text, "hosts",
		                  hosts, "header", secret->header, "query", secret->query, "roots",
		                  value->roots ? json_text(span_of(value->roots)) : NULL));
	}
	return list;
}

void secret_values_add_placeholders(const struct secret_values *values, struct strv *env)
{
	for (const struct value *value = values->items; value < values->items + values->count;
	     value++)
		env_set(env, value->secret->name, value->for_guest ?: value->placeholder);
}

void secret_values_list_databases(const struct secret_values *values, struct strv *out)
{
	for (const struct value *value = values->items; value < values->items + values->count;
	     value++) {
		struct database database;
		struct error err;

		if (!value->text || value->secret->host_count > 0)
			continue;
		if (database_parse(span_of(value->text), &database, &err) == 0)
			strv_add(out, destination_format(&database.seen_as).text);
		database_done(&database);
	}
}
