/* /volumecontent: a volume's files, for whoever has its token. */
#include <sys/stat.h>

#include "api/e2b/file_job.h"
#include "api/e2b/route.h"
#include "base/alloc.h"
#include "base/text.h"
#include "sandbox/tenants.h"

#define ID_MAX 65535

enum option {
	UID,
	GID,
	MODE,
	DEPTH,
	FORCE,
	PATH
};

#define OWNERSHIP (1 << UID | 1 << GID | 1 << MODE)

static const struct {
	const char *name;
	size_t offset;
	uint64_t most;
	const char *rule;
} options[] = {
	[UID] = { "uid", offsetof(struct file_request, uid), ID_MAX, "a number up to 65535" },
	[GID] = { "gid", offsetof(struct file_request, gid), ID_MAX, "a number up to 65535" },
	[MODE] = { "mode", offsetof(struct file_request, mode), ACCESSPERMS | S_ISVTX,
	           "a decimal number up to 1023, which leaves out setuid and setgid" },
	[DEPTH] = { "depth", offsetof(struct file_request, depth), UINT32_MAX, "a whole number" },
	[FORCE] = { "force", .rule = "true or false" },
	[PATH] = { "path", .rule = "a path in the volume" },
};

/* A volume that does not exist looks the same as another's. */
static bool check_token(struct e2b_job *job, struct sandbox *sandbox)
{
	struct span token = http_header(http_request(job->exchange), "Authorization"), scheme;
	bool is_bearer = span_take_until(&token, ' ', &scheme) && span_is_nocase(scheme, "Bearer");

	for (struct fleet *fleet = NULL; is_bearer && (fleet = tenants_next_fleet(fleet));) {
		const struct volume *volume = volumes_find(fleet_volumes(fleet), job->parts[0]);

		if (volume && span_equal_secret(token, span_of(volume_info(volume)->token))) {
			job->fleet = fleet;
			return true;
		}
	}
	job_fail(job, 401,
	         "the volume's token is missing or wrong, or the volume has been deleted");
	return false;
}

static json_t *describe(const struct file_entry *entry)
{
	mode_t mode = entry->mode;
	const char *type = S_ISREG(mode)   ? "file"
	                   : S_ISDIR(mode) ? "directory"
	                   : S_ISLNK(mode) ? "symlink"
	                                   : "unknown";

	return json_pack("{s:o, s:o, s:s, s:I, s:i, s:I, s:I, s:s, s:s, s:s, s:o*}", "name",
	                 file_entry_name(entry), "path", json_text(entry->path), "type", type,
	                 "size", (json_int_t)entry->size, "mode", (int)(mode & ALLPERMS), "uid",
	                 (json_int_t)entry->uid, "gid", (json_int_t)entry->gid, "atime",
	                 clock_format(entry->accessed_ms).text, "mtime",
	                 clock_format(entry->modified_ms).text, "ctime",
	                 clock_format(entry->changed_ms).text, "target",
	                 S_ISLNK(mode) ? json_text(entry->target) : NULL);
}

static bool set_option(struct file_job *file, enum option option, const char *text)
{
	struct file_request *request = &file->request;
	uint64_t value;

	if (option == PATH) {
		free(file->path);
		request->path = file->path = xformat("/%s", text);
		return *text;
	}
	if (option == FORCE) {
		bool on = span_is_nocase(span_of(text), "true");

		request->flags |= on ? FILE_MAKES_PARENTS | FILE_MAY_EXIST : 0;
		return on || span_is_nocase(span_of(text), "false");
	}
	if (!span_to_u64(span_of(text), &value) || value > options[option].most)
		return false;
	*(struct file_number *)(void *)((char *)request + options[option].offset) =
		(struct file_number){ true, value };
	return true;
}

/* `text` is NULL if it is malformed. */
static int read_option(struct file_job *file, unsigned allowed, struct span name, const char *text,
                       struct error *err)
{
	size_t i = 0;

	while (i < ARRAY_LEN(options) && !span_is(name, options[i].name))
		i++;
	if (i == ARRAY_LEN(options) || !(allowed & 1U << i))
		return error_set(err, -EINVAL, "this call has no option '%.*s'", SPAN_SHOWN(name));
	if (!text || !set_option(file, (enum option)i, text))
		return error_set(err, -EINVAL, "`%s` must be %s", options[i].name, options[i].rule);
	return 0;
}

static int read_query(struct file_job *file, unsigned allowed, struct error *err)
{
	struct span query = http_request(file->job->exchange)->query, value, name;

	while (span_take_item(&query, '&', &value)) {
		AUTO_BUF struct buf text = { 0 };

		if (span_take_item(&value, '=', &name) &&
		    read_option(file, allowed | 1 << PATH, name,
		                text_decode_percent(&text, value, true) ? buf_string(&text) : NULL,
		                err) < 0)
			return err->code;
	}
	return file->path ? 0 : error_set(err, -EINVAL, "the query needs a `path`");
}

/* NULL if the request was refused. */
static struct file_job *begin(struct e2b_job *job, enum file_verb verb, unsigned allowed)
{
	struct file_job *file = file_job_new(job, verb, FILE_BARE | FILE_DURABLE, describe);
	struct volume *volume = volumes_find(fleet_volumes(job->fleet), job->parts[0]);
	struct error err = { -ENOENT, "the volume has been deleted" };

	if (!volume || read_query(file, allowed, &err) < 0) {
		job_fail_with(job, &err);
		return NULL;
	}
	volume_visit(volume, &file->visit);
	return file;
}

static void answer_removal(struct file_job *file)
{
	job_reply(file->job, 204, NULL);
}

static void on_ended(void *owner, const struct call_end *end)
{
	struct e2b_job *job = owner;
	struct file_job *file = job->state;
	enum file_verb verb = file->request.verb;

	job->call = NULL;
	if (verb == VERB_REMOVE)
		volume_note_removal(file->visit.volume);
	if (end->failure)
		file_job_fail_call(file, end);
	else if (verb == VERB_REMOVE)
		file_job_weigh(file, answer_removal); /* so that it can be mounted again at once */
	else
		job_reply(job, verb == VERB_MAKE_FOLDER ? 201 : 200, TAKE_PTR(file->result));
}

/* Accepts NULL. */
static void ask(struct file_job *file)
{
	static const struct call_ops ops = { .file = file_job_keep_entry, .ended = on_ended };
	struct error err;

	if (file && file_job_call(file, &ops, &err) < 0)
		file_job_fail(file, &err);
}

static void read_file(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct file_job *file = begin(job, VERB_READ, 0);

	if (file)
		file_job_download(file);
}

static void write_file(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct file_job *file = begin(job, VERB_WRITE, OWNERSHIP | 1 << FORCE);

	if (file)
		file_job_upload(file);
}

static void list_folder(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct file_job *file = begin(job, VERB_LIST, 1 << DEPTH);

	if (file)
		file_job_list(file, "[", "]");
}

static void charge_and_ask(struct file_job *file)
{
	struct error err;

	if (file_job_charge_path(file, &err) < 0)
		file_job_fail(file, &err);
	else
		ask(file);
}

static void make_folder(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct file_job *file = begin(job, VERB_MAKE_FOLDER, OWNERSHIP | 1 << FORCE);

	if (file)
		file_job_weigh(file, charge_and_ask);
}

static void stat_path(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	ask(begin(job, VERB_STAT, 0));
}

static void change_path(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct file_job *file = begin(job, VERB_CHANGE, 0);
	const char *key;
	json_t *value;
	struct error err;

	if (!file)
		return;
	json_object_foreach(body, key, value) {
		AUTO_FREE char *text = xformat("%" JSON_INTEGER_FORMAT, json_integer_value(value));

		if (!json_is_null(value) &&
		    read_option(file, OWNERSHIP, span_of(key), json_is_integer(value) ? text : NULL,
		                &err) < 0) {
			job_fail_with(job, &err);
			return;
		}
	}
	ask(file);
}

static void remove_path(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	ask(begin(job, VERB_REMOVE, 0));
}

#define CONTENT(method, part, handler, json_max)                                                   \
	{                                                                                          \
		CONTROL, method, "/volumecontent/?/" part, handler, DIALECT_REST, json_max,        \
			.guard = check_token                                                       \
	}

const struct route e2b_volume_content_routes[] = {
	CONTENT("GET", "file", read_file, 0),      CONTENT("PUT", "file", write_file, 0),
	CONTENT("GET", "dir", list_folder, 0),     CONTENT("POST", "dir", make_folder, 0),
	CONTENT("GET", "path", stat_path, 0),      CONTENT("PATCH", "path", change_path, MIB),
	CONTENT("DELETE", "path", remove_path, 0), { 0 },
};
