/* The embedded store: SQLite in WAL mode, used by one thread. */
#include <sqlite3.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/path.h"
#include "base/worker.h"
#include "sandbox/store_kind.h"

/* Entry N takes the schema from version N to N + 1. Entries are only ever added. */
static const char *const migrations[] = {
	"CREATE TABLE sandboxes ("
	"  id TEXT PRIMARY KEY, template TEXT NOT NULL, metadata TEXT NOT NULL,"
	"  started_ms INTEGER NOT NULL, ends_ms INTEGER NOT NULL) WITHOUT ROWID",
	"CREATE TABLE secrets ("
	"  id TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE, reference TEXT NOT NULL,"
	"  metadata TEXT NOT NULL, version INTEGER NOT NULL, created_ms INTEGER NOT NULL,"
	"  updated_ms INTEGER NOT NULL, sealed BLOB NOT NULL) WITHOUT ROWID",
	/* Until then, sandboxes ended with their server. */
	"DROP TABLE sandboxes;"
	"CREATE TABLE sandboxes (id TEXT PRIMARY KEY, sealed BLOB NOT NULL);"
	"CREATE TABLE snapshots (id TEXT PRIMARY KEY, sealed BLOB NOT NULL);"
	"CREATE TABLE settings (id TEXT PRIMARY KEY, sealed BLOB NOT NULL)",
};

static const char *const table_names[TABLE_COUNT] = {
	[TABLE_SANDBOXES] = "sandboxes",
	[TABLE_SNAPSHOTS] = "snapshots",
	[TABLE_SETTINGS] = "settings",
};

struct sqlite_store {
	struct store base;
	sqlite3 *db;
	sqlite3_stmt *put[TABLE_COUNT], *delete[TABLE_COUNT];
	struct worker *worker;
};

struct change {
	struct job job;
	struct sqlite_store *store;
	enum store_table table;
	char *id;
	struct buf sealed;
	bool durable;
	const struct secret_record *secret;
	store_done_fn *done;
	void *owner;
	struct error err;
};

static int fail(const struct sqlite_store *store, struct error *err)
{
	return error_set(err, sqlite3_errcode(store->db) == SQLITE_FULL ? -ENOSPC : -EIO,
	                 "the store failed: %s", sqlite3_errmsg(store->db));
}

static bool run(const struct sqlite_store *store, const char *sql)
{
	return sqlite3_exec(store->db, sql, NULL, NULL, NULL) == SQLITE_OK;
}

static int migrate(struct sqlite_store *store, struct error *err)
{
	sqlite3_stmt *query = NULL;
	int version = -1;

	if (sqlite3_prepare_v2(store->db, "PRAGMA user_version", -1, &query, NULL) == SQLITE_OK &&
	    sqlite3_step(query) == SQLITE_ROW)
		version = sqlite3_column_int(query, 0);
	int r = version < 0 ? fail(store, err) : 0;
	sqlite3_finalize(query);
	if (version > (int)ARRAY_LEN(migrations))
		return error_set(err, -ENOTSUP,
		                 "a newer hutch wrote this store (schema %d); upgrade, or set "
		                 "HUTCH_HOME to another folder",
		                 version);
	for (; r == 0 && version < (int)ARRAY_LEN(migrations); version++) {
		AUTO_FREE char *step = xformat("BEGIN; %s; PRAGMA user_version = %d; COMMIT",
		                               migrations[version], version + 1);

		r = run(store, step) ? 0 : fail(store, err);
	}
	return r;
}

static int prepare(struct sqlite_store *store, const char *path, struct error *err)
{
	/* A running sandbox does not survive a power cut, so its record need not either. */
	if (sqlite3_open(path, &store->db) != SQLITE_OK ||
	    !run(store, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"))
		return fail(store, err);
	int r = migrate(store, err);
	if (r < 0)
		return r;
	for (enum store_table table = 0; table < TABLE_COUNT; table++) {
		AUTO_FREE char *put = xformat("REPLACE INTO %s VALUES (?, ?)", table_names[table]);
		AUTO_FREE char *delete = xformat("DELETE FROM %s WHERE id = ?", table_names[table]);

		if (sqlite3_prepare_v2(store->db, put, -1, &store->put[table], NULL) != SQLITE_OK ||
		    sqlite3_prepare_v2(store->db, delete, -1, &store->delete[table], NULL) !=
		            SQLITE_OK)
			return fail(store, err);
	}
	r = worker_new(&store->worker);
	return r < 0 ? error_sys(err, r, "cannot start a thread") : 0;
}

static void close_store(struct store *base)
{
	struct sqlite_store *store = CONTAINER_OF(base, struct sqlite_store, base);

	worker_free(store->worker);
	for (enum store_table table = 0; table < TABLE_COUNT; table++) {
		sqlite3_finalize(store->put[table]);
		sqlite3_finalize(store->delete[table]);
	}
	sqlite3_close(store->db);
	free(store);
}

static void apply(struct job *job)
{
	struct change *change = CONTAINER_OF(job, struct change, job);
	struct sqlite_store *store = change->store;
	struct span sealed = buf_span(&change->sealed);
	sqlite3_stmt *statement = (sealed.len ? store->put : store->delete)[change->table];

	sqlite3_bind_text(statement, 1, change->id, -1, SQLITE_STATIC);
	if (sealed.len)
		sqlite3_bind_blob(statement, 2, sealed.data, (int)sealed.len, SQLITE_STATIC);
	if ((change->durable && !run(store, "PRAGMA synchronous = FULL")) ||
	    sqlite3_step(statement) != SQLITE_DONE)
		fail(store, &change->err);
	sqlite3_reset(statement);
	sqlite3_clear_bindings(statement);
	if (change->durable)
		run(store, "PRAGMA synchronous = NORMAL");
}

static void report(struct job *job)
{
	struct change *change = CONTAINER_OF(job, struct change, job);

	if (change->done)
		change->done(change->owner, change->err.code ? &change->err : NULL);
	else if (change->err.code)
		log_line("%s", change->err.text);
	free(change->id);
	buf_done(&change->sealed);
	free(change);
}

static struct change *change_new(struct sqlite_store *store, const char *id)
{
	struct change *change = NEW(struct change);

	change->job = (struct job){ .run = apply, .done = report };
	change->store = store;
	change->id = xstrdup(id);
	return change;
}

static void put_row(struct store *base, const struct store_change *asked, struct span sealed)
{
	struct sqlite_store *store = CONTAINER_OF(base, struct sqlite_store, base);
	struct change *change = change_new(store, asked->id);

	change->table = asked->table;
	change->durable = asked->durable;
	change->done = asked->done;
	change->owner = asked->owner;
	buf_add(&change->sealed, sealed);
	worker_submit(store->worker, &change->job);
}

static void apply_secret(struct job *job)
{
	struct change *change = CONTAINER_OF(job, struct change, job);
	const struct secret_record *secret = change->secret;
	const char *texts[] = { secret->id, secret->name, secret->reference, secret->metadata };
	const uint64_t numbers[] = { secret->version, secret->created_ms, secret->updated_ms };
	struct span sealed = buf_span(&secret->sealed);
	sqlite3_stmt *statement = NULL;
	int at = 1;

	/* A secret must outlast a power cut. */
	bool ready = run(change->store, "PRAGMA synchronous = FULL") &&
	             sqlite3_prepare_v2(
			     change->store->db,
			     sealed.len ? "REPLACE INTO secrets VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
					: "DELETE FROM secrets WHERE id = ?",
			     -1, &statement, NULL) == SQLITE_OK;
	for (size_t i = 0; ready && i < (sealed.len ? ARRAY_LEN(texts) : 1); i++)
		sqlite3_bind_text(statement, at++, texts[i], -1, SQLITE_STATIC);
	for (size_t i = 0; ready && sealed.len && i < ARRAY_LEN(numbers); i++)
		sqlite3_bind_int64(statement, at++, (sqlite3_int64)numbers[i]);
	if (ready && sealed.len)
		sqlite3_bind_blob(statement, at, sealed.data, (int)sealed.len, SQLITE_STATIC);
	if (!ready || sqlite3_step(statement) != SQLITE_DONE)
		fail(change->store, &change->err);
	sqlite3_finalize(statement);
	run(change->store, "PRAGMA synchronous = NORMAL");
}

static void write_secret(struct store *base, const struct secret_record *record,
                         store_done_fn *done, void *owner)
{
	struct sqlite_store *store = CONTAINER_OF(base, struct sqlite_store, base);
	struct change *change = change_new(store, record->id);

	change->job.run = apply_secret;
	change->secret = record;
	change->done = done;
	change->owner = owner;
	worker_submit(store->worker, &change->job);
}

static char *column_text(sqlite3_stmt *row, int column)
{
	return span_dup(span_of((const char *)sqlite3_column_text(row, column)));
}

static int load_secrets(struct store *base, struct secret_record **records, size_t *count,
                        struct error *err)
{
	struct sqlite_store *store = CONTAINER_OF(base, struct sqlite_store, base);
	sqlite3_stmt *row = NULL;
	int result = sqlite3_prepare_v2(store->db, "SELECT * FROM secrets ORDER BY created_ms, id",
	                                -1, &row, NULL);

	while (row && (result = sqlite3_step(row)) == SQLITE_ROW) {
		struct secret_record record = { column_text(row, 0),
			                        column_text(row, 1),
			                        column_text(row, 2),
			                        column_text(row, 3),
			                        (uint64_t)sqlite3_column_int64(row, 4),
			                        (uint64_t)sqlite3_column_int64(row, 5),
			                        (uint64_t)sqlite3_column_int64(row, 6) };
		const char *sealed = sqlite3_column_blob(row, 7);

		buf_add(&record.sealed,
		        (struct span){ sealed, (size_t)sqlite3_column_bytes(row, 7) });
		APPEND(*records, *count) = record;
	}
	int r = result == SQLITE_DONE ? 0 : fail(store, err);
	sqlite3_finalize(row);
	return r;
}

static int read_table(struct store *base, enum store_table table,
                      int (*visit)(void *owner, const char *id, struct span sealed,
                                   struct error *err),
                      void *owner, struct error *err)
{
	struct sqlite_store *store = CONTAINER_OF(base, struct sqlite_store, base);
	AUTO_FREE char *query = xformat("SELECT id, sealed FROM %s", table_names[table]);
	sqlite3_stmt *row = NULL;
	int r = 0, result = sqlite3_prepare_v2(store->db, query, -1, &row, NULL);

	while (r == 0 && row && (result = sqlite3_step(row)) == SQLITE_ROW) {
		AUTO_FREE char *id = column_text(row, 0);
		const char *sealed = sqlite3_column_blob(row, 1);

		r = visit(owner, id, (struct span){ sealed, (size_t)sqlite3_column_bytes(row, 1) },
		          err);
	}
	if (r == 0 && result != SQLITE_DONE)
		r = fail(store, err);
	sqlite3_finalize(row);
	return r;
}

int store_open(const char *folder, struct store **out, struct error *err)
{
	static const struct store_ops ops = { close_store, put_row, write_secret, load_secrets,
		                              read_table };
	AUTO_FREE char *path = path_resolve(folder, "store.db");
	struct sqlite_store *store = NEW(struct sqlite_store);
	int r = prepare(store, path, err);

	store->base.ops = &ops;
	if (r < 0) {
		error_prefix(err, "%s", path);
		close_store(&store->base);
		return r;
	}
	*out = &store->base;
	return 0;
}
