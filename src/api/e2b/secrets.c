/* E2B's secrets API. A value goes in, and is never sent back. */
#include <ctype.h>
#include <inttypes.h>

#include "api/e2b/handlers.h"
#include "base/alloc.h"
#include "base/text.h"
#include "sandbox/vault.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_-"
#define ID_PREFIX "sec_"
#define NAME_MAX_LEN 128
#define METADATA_KEYS_MAX 32
#define METADATA_MAX (16 * KIB)
#define PAGE_MAX 100

static struct vault *vault_of(const struct e2b_job *job)
{
	return fleet_vault(job->fleet);
}

static json_t *describe(const struct secret_record *secret)
{
	/* clang-format off */
	return json_pack("{s:s, s:s, s:I, s:o, s:s, s:s, s:b, s:s++}",
		"secretID", secret->id,
		"name", secret->name,
		"currentVersion", (json_int_t)secret->version,
		"metadata", json_loads(secret->metadata, JSON_ALLOW_NUL, NULL) ?: json_object(),
		"createdAt", clock_format(secret->created_ms).text,
		"updatedAt", clock_format(secret->updated_ms).text,
		"randomizedPlaceholder", strcmp(secret->name, secret->reference) != 0,
		"placeholder", SECRET_REFERENCE_START, secret->reference, "}");
	/* clang-format on */
}

static void on_written(void *owner, const char *id, const struct error *err)
{
	struct e2b_job *job = owner;
	const struct secret_record *secret = vault_find(vault_of(job), id);

	if (err)
		job_fail_with(job, err);
	else if (!secret)
		job_reply(job, 204, NULL);
	else
		job_reply(job, secret->version == 1 ? 201 : 200, describe(secret));
}

static void stop_waiting(void *job)
{
	vault_forget_owner(vault_of(job), job);
}

static void await_or_fail(struct e2b_job *job, int result, const struct error *err)
{
	job->state = job;
	job->free_state = stop_waiting;
	if (result < 0)
		job_fail_with(job, err);
}

/* `metadata` is left empty if there is none. */
static int read_contents(json_t *body, struct span *value, struct buf *metadata, struct error *err)
{
	json_t *object = json_object_get(body, "metadata"), *item;
	AUTO_BUF struct buf printable = { 0 };
	const char *key;

	*value = json_span(json_object_get(body, "value"));
	text_add_escaped(&printable, *value);
	if (value->len == 0 || value->len > VAULT_VALUE_MAX || buf_len(&printable) != value->len)
		return error_set(err, -EINVAL, "value must be one line of text, of 1 byte to 16K");
	if (!object || json_is_null(object))
		return 0;
	bool valid = json_is_object(object) && json_object_size(object) <= METADATA_KEYS_MAX;
	json_object_foreach(object, key, item)
		valid &= json_is_string(item);
	json_add(metadata, object);
	if (!valid || buf_len(metadata) > METADATA_MAX)
		return error_set(err, -EINVAL,
		                 "metadata must be an object of at most 32 strings, and 16K");
	return 0;
}

static int check_fields(json_t *body, bool creates, struct error *err)
{
	const char *key;
	json_t *value;

	json_object_foreach(body, key, value) {
		if (json_is_null(value) || strcmp(key, "value") == 0 ||
		    strcmp(key, "metadata") == 0 || (creates && strcmp(key, "name") == 0))
			continue;
		if (!creates || strcmp(key, "randomizedPlaceholder") != 0)
			return error_set(err, -EINVAL, "`%.100s` cannot be set here; leave it out",
			                 key);
		if (!json_is_boolean(value))
			return error_set(err, -EINVAL, "%s must be true or false", key);
	}
	return 0;
}

static int check_name(const char *name, size_t len, struct error *err)
{
	if (len == 0 || len > NAME_MAX_LEN || strspn(name, NAME_CHARACTERS) != len)
		return error_set(err, -EINVAL, "name must be 1 to 128 letters, digits, _ or -");
	if (strncmp(name, ID_PREFIX, strlen(ID_PREFIX)) == 0)
		return error_set(err, -EINVAL, "name must not start with " ID_PREFIX ", as ids do");
	return 0;
}

static void create_secret(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct span given = json_span(json_object_get(body, "name")), value;
	AUTO_FREE char *name = span_dup(given);
	AUTO_BUF struct buf metadata = { 0 };
	struct error err;

	for (char *at = name; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	int r = check_fields(body, true, &err) ?: check_name(name, given.len, &err);
	if (r == 0)
		r = read_contents(body, &value, &metadata, &err);
	if (r == 0)
		r = vault_create(vault_of(job), name,
		                 json_is_true(json_object_get(body, "randomizedPlaceholder")),
		                 value, buf_len(&metadata) ? buf_string(&metadata) : "{}",
		                 on_written, job, &err);
	await_or_fail(job, r, &err);
}

/* The one that the path ends in. If there is none, the job has ended. */
static const struct secret_record *find_named(struct e2b_job *job)
{
	const char *name = job->parts[0];
	const struct secret_record *secret = vault_find(vault_of(job), name);

	if (!secret)
		job_fail(job, 404, "secret \"%.128s\" does not exist", name);
	return secret;
}

static void get_secret(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	const struct secret_record *secret = find_named(job);

	if (secret)
		job_reply(job, 200, describe(secret));
}

static void update_secret(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	const struct secret_record *secret = find_named(job);
	AUTO_BUF struct buf metadata = { 0 };
	struct error err;
	struct span value;

	if (!secret)
		return;
	int r = check_fields(body, false, &err) ?: read_contents(body, &value, &metadata, &err);
	if (r == 0)
		r = vault_update(vault_of(job), secret, value,
		                 buf_len(&metadata) ? buf_string(&metadata) : NULL, on_written, job,
		                 &err);
	await_or_fail(job, r, &err);
}

static void delete_secret(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	const struct secret_record *secret = find_named(job);
	struct error err;

	if (secret)
		await_or_fail(job, vault_delete(vault_of(job), secret, on_written, job, &err),
		              &err);
}

static bool read_number(struct e2b_job *job, const char *name, uint64_t *out)
{
	AUTO_FREE char *text = NULL;

	return http_query(http_request(job->exchange)->query, name, &text) &&
	       (!text || span_to_u64(span_of(text), out));
}

/* A token names the secret that is next, since a place would move as a client deletes what it saw.
 */
static bool find_page(struct e2b_job *job, size_t *at)
{
	AUTO_FREE char *token = NULL;
	const struct secret_record *secret;
	struct span time;
	uint64_t created_ms;

	if (!http_query(http_request(job->exchange)->query, "nextToken", &token))
		return false;
	struct span id = span_of(token);
	if (!token || !span_take_until(&id, '-', &time) || !span_to_u64(time, &created_ms))
		return !token;
	for (*at = 0; (secret = vault_at(vault_of(job), *at)); ++*at)
		if (span_is(id, secret->id))
			return true;
	for (*at = 0; (secret = vault_at(vault_of(job), *at)) && secret->created_ms < created_ms;)
		++*at;
	return true;
}

static void list_secrets(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	uint64_t limit = PAGE_MAX;
	size_t at = 0;

	if (!read_number(job, "limit", &limit) || limit == 0 || limit > PAGE_MAX ||
	    !find_page(job, &at)) {
		job_fail(job, 400,
		         "limit must be 1 to 100, and nextToken one that this server gave");
		return;
	}
	json_t *list = json_array();
	for (; vault_at(vault_of(job), at) && json_array_size(list) < limit; at++)
		json_array_append_new(list, describe(vault_at(vault_of(job), at)));
	const struct secret_record *next = vault_at(vault_of(job), at);
	if (next) {
		AUTO_FREE char *token = xformat("%" PRIu64 "-%s", next->created_ms, next->id);

		http_add_header(job->exchange, "X-Next-Token", token);
	}
	job_reply(job, 200, list);
}

const struct route e2b_secret_routes[] = {
	{ CONTROL, "POST", "/secrets", create_secret, DIALECT_REST, MIB, ROUTE_IDEMPOTENT },
	{ CONTROL, "GET", "/secrets", list_secrets, DIALECT_REST, 0 },
	{ CONTROL, "GET", "/secrets/?", get_secret, DIALECT_REST, 0 },
	{ CONTROL, "POST", "/secrets/?", update_secret, DIALECT_REST, MIB },
	{ CONTROL, "DELETE", "/secrets/?", delete_secret, DIALECT_REST, 0 },
	{ 0 },
};
