/* The store that several servers share: a Secret for each row. Sandboxes' records are not here. */
#include "base/alloc.h"
#include "base/loop.h"
#include "base/text.h"
#include "cluster/papers.h"
#include "sandbox/store_kind.h"

#define SECRET_FORMAT 1
#define KIND_SECRET "secret"
#define KIND_SETTING "setting"

struct shared_store {
	struct store base;
	struct cluster *cluster;
	char *scope;
	json_t *versions; /* of the settings, as they were read */
	struct paper_follower follower;
	size_t writes;
};

struct write {
	struct shared_store *store;
	store_done_fn *done;
	void *owner;
	bool is_secret;
};

static struct shared_store *shared_of(struct store *store)
{
	return CONTAINER_OF(store, struct shared_store, base);
}

static void on_written(void *owner, const struct error *err)
{
	static const struct error busy = { -EAGAIN, "the secret is being changed; try again" };
	AUTO_FREE struct write *write = owner;

	write->store->writes--;
	write->done(write->owner,
	            err && err->code == KUBE_CONFLICT && write->is_secret ? &busy : err);
}

static void submit(struct write how, const struct paper *paper, const char *version,
                   struct span value)
{
	struct write *write = NEW(struct write);

	*write = how;
	write->store->writes++;
	paper_write(write->store->cluster, paper, version, value, on_written, write);
}

static void put_setting(struct store *base, const struct store_change *change, struct span sealed)
{
	struct shared_store *store = shared_of(base);
	AUTO_JSON json_t *row = json_pack("{s:s}", "id", change->id);
	AUTO_BUF struct buf encoded = { 0 }, text = { 0 };

	text_add_base64(&encoded, sealed);
	json_object_set_new(row, "sealed", json_text(buf_span(&encoded)));
	json_add(&text, row);
	submit((struct write){ store, change->done, change->owner },
	       &(struct paper){ store->scope, KIND_SETTING, change->id },
	       json_get_string(store->versions, change->id), buf_span(&text));
}

static void collect(void *rows, struct span value)
{
	json_array_append_new(rows, json_loadb(value.data ?: "", value.len, 0, NULL));
}

static json_t *rows_of(const struct shared_store *store, const char *kind)
{
	json_t *rows = json_array();

	papers_visit(store->cluster, &(struct paper){ store->scope, kind }, collect, rows);
	return rows;
}

static int read_table(struct store *base, enum store_table table,
                      int (*visit)(void *owner, const char *id, struct span sealed,
                                   struct error *err),
                      void *owner, struct error *err)
{
	struct shared_store *store = shared_of(base);
	AUTO_JSON json_t *rows = table == TABLE_SETTINGS ? rows_of(store, KIND_SETTING) : NULL;
	json_t *row;
	size_t i;

	json_array_foreach(rows, i, row) {
		const char *id = kube_text(row, "id");
		AUTO_FREE char *version = paper_read(
			store->cluster, &(struct paper){ store->scope, KIND_SETTING, id }, NULL);
		AUTO_BUF struct buf sealed = { 0 };

		json_object_set_new(store->versions, id, json_string(version));
		text_decode_base64(&sealed, span_of(kube_text(row, "sealed")));
		if (visit(owner, id, buf_span(&sealed), err) < 0)
			return err->code;
	}
	return 0;
}

/* A secret's place goes by its name, so two servers cannot both make one of a name. */
static void write_secret(struct store *base, const struct secret_record *record,
                         store_done_fn *done, void *owner)
{
	struct shared_store *store = shared_of(base);
	AUTO_FREE char *name = xstrdup(record->name);
	AUTO_BUF struct buf sealed = { 0 }, text = { 0 };

	for (char *at = name; *at; at++)
		*at = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
	text_add_base64(&sealed, buf_span(&record->sealed));

	const struct paper paper = { store->scope, KIND_SECRET, name };
	AUTO_FREE char *version = paper_read(store->cluster, &paper, NULL);
	/* clang-format off */
	AUTO_JSON json_t *row = json_pack(
		"{s:i, s:s, s:s, s:s, s:s, s:I, s:I, s:I, s:s}",
		"format", SECRET_FORMAT,
		"id", record->id,
		"name", record->name,
		"reference", record->reference,
		"metadata", record->metadata,
		"version", (json_int_t)record->version,
		"created_ms", (json_int_t)record->created_ms,
		"updated_ms", (json_int_t)record->updated_ms,
		"sealed", buf_string(&sealed));
	/* clang-format on */
	if (buf_len(&record->sealed) > 0)
		json_add(&text, row);
	submit((struct write){ store, done, owner, true }, &paper, version, buf_span(&text));
}

static uint64_t number(json_t *row, const char *key)
{
	return (uint64_t)json_integer_value(json_object_get(row, key));
}

static int compare_ages(const void *a, const void *b)
{
	const struct secret_record *first = a, *second = b;

	return (first->created_ms > second->created_ms) - (first->created_ms < second->created_ms)
	               ?: strcmp(first->id, second->id);
}

static int load_secrets(struct store *base, struct secret_record **records, size_t *count,
                        struct error *err)
{
	AUTO_JSON json_t *rows = rows_of(shared_of(base), KIND_SECRET);
	json_t *row;
	size_t i;
	int r = 0;

	json_array_foreach(rows, i, row) {
		if (number(row, "format") != SECRET_FORMAT) {
			r = error_set(err, -ENOTSUP,
			              "a newer hutch wrote a stored secret; upgrade");
			continue;
		}

		struct secret_record record = { xstrdup(kube_text(row, "id")),
			                        xstrdup(kube_text(row, "name")),
			                        xstrdup(kube_text(row, "reference")),
			                        xstrdup(kube_text(row, "metadata")),
			                        number(row, "version"),
			                        number(row, "created_ms"),
			                        number(row, "updated_ms") };
		text_decode_base64(&record.sealed, span_of(kube_text(row, "sealed")));
		APPEND(*records, *count) = record;
	}
	if (*count > 0)
		qsort(*records, *count, sizeof(**records), compare_ages);
	return r;
}

static void on_secret_changed(struct paper_follower *follower)
{
	struct store *store = &CONTAINER_OF(follower, struct shared_store, follower)->base;

	if (store->secrets_changed)
		store->secrets_changed(store->owner);
}

static void close_shared(struct store *base)
{
	struct shared_store *store = shared_of(base);

	list_remove(&store->follower.link);
	while (store->writes > 0)
		loop_run_once();
	json_decref(store->versions);
	free(store->scope);
	free(store);
}

struct store *store_open_shared(struct cluster *cluster, const char *scope)
{
	static const struct store_ops ops = { close_shared, put_setting, write_secret,
		                              load_secrets, read_table,  .is_shared = true };
	struct shared_store *store = NEW(struct shared_store);

	*store = (struct shared_store){ { &ops }, cluster, xstrdup(scope), json_object() };
	store->follower = (struct paper_follower){ .which = { store->scope, KIND_SECRET },
		                                   .changed = on_secret_changed };
	papers_follow(cluster, &store->follower);
	return &store->base;
}
