/* envd's filesystem.Filesystem. */
#include <inttypes.h>
#include <sys/stat.h>

#include "api/e2b/connect.h"
#include "api/e2b/file_job.h"
#include "api/e2b/process_request.h"
#include "api/e2b/route.h"
#include "base/alloc.h"

#define KEEPALIVE_EVENT "\0\0\0\0\x10{\"keepalive\":{}}"
#define REQUEST_MAX MIB

/* As Go writes a mode, and so E2B. */
static json_t *describe_permissions(mode_t mode)
{
	const struct {
		bool applies;
		char letter;
	} marks[] = {
		{ S_ISDIR(mode), 'd' },
		{ S_ISLNK(mode), 'L' },
		{ S_ISBLK(mode) || S_ISCHR(mode), 'D' },
		{ S_ISFIFO(mode), 'p' },
		{ S_ISSOCK(mode), 'S' },
		{ mode & S_ISUID, 'u' },
		{ mode & S_ISGID, 'g' },
		{ S_ISCHR(mode), 'c' },
		{ mode & S_ISVTX, 't' },
	};
	AUTO_BUF struct buf text = { 0 };

	ARRAY_EACH(mark, marks) {
		if (mark->applies)
			buf_add_u8(&text, (uint8_t)mark->letter);
	}
	if (buf_len(&text) == 0)
		buf_add_u8(&text, '-');
	for (int i = 0; i < 9; i++)
		buf_add_u8(&text, (uint8_t)(mode & (0400U >> i) ? "rwx"[i % 3] : '-'));
	return json_text(buf_span(&text));
}

/* A link has the type and mode of what it leads to, if it leads anywhere. */
static json_t *describe_entry(const struct file_entry *entry)
{
	bool is_link = S_ISLNK(entry->mode);
	mode_t mode = is_link && entry->target_mode ? entry->target_mode : entry->mode;
	const char *type = S_ISREG(mode)   ? "FILE_TYPE_FILE"
	                   : S_ISDIR(mode) ? "FILE_TYPE_DIRECTORY"
	                   : is_link       ? "FILE_TYPE_SYMLINK"
	                                   : NULL;

	return json_pack("{s:o, s:s*, s:o, s:o, s:i, s:o, s:o, s:o, s:s, s:o*, s:o*, s:o*}", "name",
	                 file_entry_name(entry), "type", type, "path", json_text(entry->path),
	                 "size", json_sprintf("%" PRIu64, entry->size), "mode",
	                 (int)(mode & ACCESSPERMS), "permissions",
	                 describe_permissions(entry->mode), "owner", json_text(entry->owner),
	                 "group", json_text(entry->group), "modifiedTime",
	                 clock_format(entry->modified_ms).text, "symlinkTarget",
	                 is_link ? json_text(entry->target) : NULL, "isSymlink",
	                 is_link ? json_true() : NULL, "metadata", file_entry_metadata(entry));
}

static json_t *describe_answer(const struct file_entry *entry)
{
	return json_pack("{s:o}", "entry", describe_entry(entry));
}

static json_t *describe_watcher(const struct file_entry *entry)
{
	return json_pack("{s:o}", "watcherId", json_text(entry->name));
}

static json_t *describe_change(const struct file_entry *entry)
{
	static const char *const types[CHANGE_COUNT] = {
		[CHANGE_CREATED] = "EVENT_TYPE_CREATE",      [CHANGE_WRITTEN] = "EVENT_TYPE_WRITE",
		[CHANGE_REMOVED] = "EVENT_TYPE_REMOVE",      [CHANGE_RENAMED] = "EVENT_TYPE_RENAME",
		[CHANGE_OF_ATTRIBUTES] = "EVENT_TYPE_CHMOD",
	};

	return json_pack("{s:o, s:s, s:o*}", "name", json_text(entry->name), "type",
	                 types[entry->change], "entry",
	                 entry->path.len > 0 ? describe_entry(entry) : NULL);
}

/* What a request may hold. Protobuf's JSON takes each field under two names. */
enum field {
	PATH,
	SOURCE,
	DESTINATION,
	WATCHER,
	DEPTH,
	RECURSIVE,
	ENTRIES,
	NETWORK
};

static const struct {
	const char *name, *proto_name;
	unsigned flag;
} fields[] = {
	[PATH] = { "path" },
	[SOURCE] = { "source" },
	[DESTINATION] = { "destination" },
	[WATCHER] = { "watcherId", "watcher_id" },
	[DEPTH] = { "depth" },
	[RECURSIVE] = { "recursive", NULL, FILE_RECURSIVE },
	[ENTRIES] = { "includeEntry", "include_entry", FILE_WITH_ENTRIES },
	[NETWORK] = { "allowNetworkMounts", "allow_network_mounts", FILE_ON_NETWORK },
};

#define WATCH_FIELDS (1 << PATH | 1 << RECURSIVE | 1 << ENTRIES | 1 << NETWORK)

static int read_field(json_t *body, const char *key, enum field field, struct file_request *request,
                      struct error *err)
{
	json_t *value = json_object_get(body, key);

	if (fields[field].flag) {
		request->flags |= json_is_true(value) ? fields[field].flag : 0;
		return json_is_boolean(value)
		               ? 0
		               : error_set(err, -EINVAL, "%s must be true or false", key);
	}
	if (field == DEPTH) {
		request->depth = (struct file_number){ true, (uint64_t)json_integer_value(value) };
		return json_is_integer(value) && request->depth.value <= UINT32_MAX
		               ? 0
		               : error_set(err, -EINVAL,
		                           "depth must be a whole number, not negative");
	}
	return json_optional_string(body, key,
	                            field == WATCHER       ? &request->watcher
	                            : field == DESTINATION ? &request->destination
	                                                   : &request->path,
	                            err);
}

static int read_request(json_t *body, unsigned allowed, struct file_request *request,
                        struct error *err)
{
	const char *key;
	json_t *value;

	request->path = "";
	json_object_foreach(body, key, value) {
		size_t i = 0;

		while (i < ARRAY_LEN(fields) && strcmp(key, fields[i].name) != 0 &&
		       strcmp(key, fields[i].proto_name ?: fields[i].name) != 0)
			i++;
		if (!(allowed & 1U << i))
			return error_set(err, -EINVAL, "this call has no option '%.100s'", key);
		if (!json_is_null(value) && read_field(body, key, (enum field)i, request, err) < 0)
			return err->code;
	}
	return 0;
}

/* NULL if the request was refused. Its strings are borrowed from `body`. */
static struct file_job *begin(struct e2b_job *job, json_t *body, unsigned allowed,
                              enum file_verb verb, unsigned flags,
                              json_t *(*describe)(const struct file_entry *entry))
{
	struct file_job *file = file_job_new(job, verb, flags, describe);
	struct error err;

	if (read_request(body, allowed, &file->request, &err) == 0)
		return file;
	job_fail_with(job, &err);
	return NULL;
}

static void on_ended(void *owner, const struct call_end *end)
{
	struct e2b_job *job = owner;
	struct file_job *file = job->state;

	job->call = NULL;
	if (end->failure)
		file_job_fail_call(file, end);
	else
		job_reply(job, 200, TAKE_PTR(file->result) ?: json_object());
}

/* Accepts NULL. */
static void ask(struct file_job *file)
{
	static const struct call_ops ops = { .file = file_job_keep_entry, .ended = on_ended };
	struct error err;

	if (file && file_job_call(file, &ops, &err) < 0)
		file_job_fail(file, &err);
}

static void stat_path(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	ask(begin(job, body, 1 << PATH, VERB_STAT, 0, describe_answer));
}

static void make_dir(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct file_job *file =
		begin(job, body, 1 << PATH, VERB_MAKE_FOLDER, FILE_MAKES_PARENTS, describe_answer);

	if (!file)
		return;
	file->request.path = file->path = xstrdup(file->request.path);
	file_job_weigh(file, ask);
}

static void move(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct file_job *file = begin(job, body, 1 << SOURCE | 1 << DESTINATION, VERB_MOVE,
	                              FILE_MAKES_PARENTS, describe_answer);

	if (file && (!*file->request.path || span_of(file->request.destination).len == 0))
		job_fail(job, 400, "a move needs a source and a destination");
	else
		ask(file);
}

/* An empty path would mean the home, and is more likely a variable that was not set. */
static void remove_path(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct file_job *file = begin(job, body, 1 << PATH, VERB_REMOVE, FILE_MAY_BE_GONE, NULL);

	if (file && !*file->request.path)
		job_fail(job, 400, "name the path to remove");
	else
		ask(file);
}

static void list_dir(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct file_job *file =
		begin(job, body, 1 << PATH | 1 << DEPTH, VERB_LIST, 0, describe_entry);

	if (file)
		file_job_list(file, "{\"entries\":[", "]}");
}

static void create_watcher(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	ask(begin(job, body, WATCH_FIELDS, VERB_CREATE_WATCHER, 0, describe_watcher));
}

static void poll_watcher(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct file_job *file =
		begin(job, body, 1 << WATCHER, VERB_POLL_WATCHER, 0, describe_change);

	if (file)
		file_job_list(file, "{\"events\":[", "]}");
}

static void remove_watcher(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	ask(begin(job, body, 1 << WATCHER, VERB_REMOVE_WATCHER, 0, NULL));
}

/* Takes over `event`. */
static void send_event(struct e2b_job *job, const char *kind, json_t *event)
{
	AUTO_JSON json_t *message = json_pack("{s:o}", kind, event);
	AUTO_BUF struct buf text = { 0 }, frame = { 0 };

	json_add(&text, message);
	connect_add_message(&frame, buf_span(&text));
	job_stream(job, CONNECT_STREAM_TYPE, buf_span(&frame));
}

static void on_watching(void *owner, uint32_t pid)
{
	struct e2b_job *job = owner;

	send_event(job, "start", json_object());
	job_keep_alive(job, process_keepalive_ms(job), SPAN(KEEPALIVE_EVENT));
}

static void on_change(void *owner, const struct file_entry *entry)
{
	send_event(owner, "filesystem", describe_change(entry));
}

static void on_watch_ended(void *owner, const struct call_end *end)
{
	struct e2b_job *job = owner;

	job->call = NULL;
	if (end->failure)
		job_fail_call(job, end);
	else
		job_fail(job, 500, "the sandbox has ended the watch");
}

static void watch_dir(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	static const struct call_ops ops = { on_watching, .file = on_change,
		                             .ended = on_watch_ended };
	struct file_job *file = begin(job, body, WATCH_FIELDS, VERB_WATCH, 0, NULL);
	uint64_t timeout_ms;
	struct error err;

	if (!file)
		return;
	if (process_read_timeout(job, &timeout_ms, &err) < 0 || file_job_call(file, &ops, &err) < 0)
		file_job_fail(file, &err);
	else
		call_set_deadline(job->call, timeout_ms);
}

#define RPC(name, handler, dialect)                                                                \
	{                                                                                          \
		ENVD, "POST", "/filesystem.Filesystem/" name, handler, dialect, REQUEST_MAX        \
	}

const struct route e2b_filesystem_routes[] = {
	RPC("Stat", stat_path, DIALECT_RPC),
	RPC("MakeDir", make_dir, DIALECT_RPC),
	RPC("Move", move, DIALECT_RPC),
	RPC("Remove", remove_path, DIALECT_RPC),
	RPC("ListDir", list_dir, DIALECT_RPC),
	RPC("WatchDir", watch_dir, DIALECT_RPC_STREAM),
	RPC("CreateWatcher", create_watcher, DIALECT_RPC),
	RPC("GetWatcherEvents", poll_watcher, DIALECT_RPC),
	RPC("RemoveWatcher", remove_watcher, DIALECT_RPC),
	{ 0 },
};
