/*
 * The host never looks into an image. COPY and WORKDIR are commands too: hutch-copy does them
 * inside the sandbox, where the image's links can lead nowhere else.
 */
#include "build/actions.h"

#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/program.h"
#include "build/key.h"
#include "isolation/step.h"
#include "layers/importer.h"

#define COPIER GUEST_PROGRAMS "/hutch-copy"
#define COMPLAINT_MAX 900

static struct sha256_text key_of(const struct task *task, const char *files)
{
	static const char *const kinds[] = {
		[ACTION_RUN] = "run", [ACTION_COPY] = "copy", [ACTION_FOLDER] = "folder"
	};
	const struct action *action = task->action;
	AUTO_KEY struct key *key = key_new();

	key_add_text(key, kinds[action->kind]);
	key_add_text(key, task->store->ids.kind == IDS_SINGLE ? "one id" : "many ids");
	key_add_list(key, &task->stack->ids);
	key_add_list(key, &action->args);
	key_add_list(key, &action->env);
	key_add_text(key, action->user);
	key_add_text(key, action->path);
	key_add_text(key, action->mode);
	key_add_text(key, files);
	if (task->source)
		key_add_list(key, &task->source->ids);
	if (action->kind == ACTION_RUN)
		key_add_list(key, &task->request->policy->env);
	/* A step's result may hold what only its tenant's network and secrets could reach. */
	if (task->store->owner)
		key_add_text(key, task->store->owner);
	return key_finish(key);
}

static void announce(const struct task *task, const char *note)
{
	const struct build_events *events = &task->request->events;

	events->step(events->owner, task->action->step, note);
}

static bool find_cached(const struct task *task, const struct sha256_text *key, struct layer *out)
{
	struct error ignored; /* whatever is wrong with an entry, the step's result replaces it */

	if (task->request->no_cache || task->action->step->forced ||
	    step_cache_get(task->store, key->text, out, &ignored) < 0)
		return false;
	announce(task, "cached");
	return true;
}

static void on_command_output(void *owner, bool is_stderr, struct span bytes)
{
	const struct build_events *events = owner;

	events->output(events->owner, bytes);
}

static int run_command(const struct task *task, const struct layer_draft *draft, struct error *err)
{
	const struct action *action = task->action;
	struct build_events events = task->request->events;
	const struct build_step step = {
		.layer_paths = &task->stack->paths,
		.argv = &action->args,
		.env = &action->env,
		.user = task->store->ids.kind == IDS_SINGLE ? NULL : action->user,
		.workdir = action->path,
		.output = on_command_output,
		.owner = &events,
	};
	int status, r = build_step_run(task->request->policy, &step, draft, &status, err);

	if (r < 0 || status == 0)
		return r;
	if (WIFSIGNALED(status))
		return error_set(err, -ECHILD, "the command was killed by signal %d",
		                 WTERMSIG(status));
	return error_set(err, -ECHILD, "the command failed with status %d", WEXITSTATUS(status));
}

struct copier {
	struct strv argv;
	struct parcel *input, *output; /* may be NULL */
	struct buf complaint;
};

static void on_copier_output(void *owner, bool is_stderr, struct span bytes)
{
	struct copier *copier = owner;

	if (is_stderr)
		buf_add(&copier->complaint,
		        span_head(bytes, COMPLAINT_MAX - buf_len(&copier->complaint)));
	else if (copier->output)
		parcel_add(copier->output, bytes);
}

/* Frees what the copier holds. */
static int run_copier(const struct task *task, struct copier *copier, const struct stack *stack,
                      const struct layer_draft *draft, struct error *err)
{
	const struct build_step step = {
		.layer_paths = &stack->paths,
		.argv = &copier->argv,
		.env = &(struct strv){ 0 },
		.input_fd = copier->input ? copier->input->fd : 0,
		.output = on_copier_output,
		.owner = copier,
	};
	/* Only the limits apply: host folders and the gateway's certificates must not be copied. */
	const struct policy *given = task->request->policy;
	const struct policy bare = { .context = given->context,
		                     .level = given->level,
		                     .emulate = given->emulate,
		                     .limits = given->limits,
		                     .strict = given->strict };
	int status, r = build_step_run(&bare, &step, draft, &status, err);

	if (r == 0 && status != 0 && buf_len(&copier->complaint) > 0)
		r = error_set(err, -EIO, "%s", buf_string(&copier->complaint));
	else if (r == 0 && status != 0)
		r = error_set(err, -EIO, "copying ended with status %d", program_exit_code(status));
	strv_done(&copier->argv);
	buf_done(&copier->complaint);
	return r;
}

static int pack_stage(const struct task *task, struct parcel *parcel, struct error *err)
{
	AUTO_LAYER_DRAFT struct layer_draft unused = { 0 };
	struct copier copier = { .output = parcel };
	int r = layer_draft_new(task->store, &unused, err);

	if (r < 0)
		return r;
	strv_add(&copier.argv, COPIER);
	strv_add(&copier.argv, "pack");
	for (size_t i = 0; i < task->action->args.count; i++)
		strv_add(&copier.argv, task->action->args.items[i]);
	return run_copier(task, &copier, task->source, &unused, err);
}

/* It is unpacked as an image would be, and then read as a stage would be. */
static int pack_upload(const struct task *task, struct parcel *parcel, struct error *err)
{
	const char *hash = task->action->step->files_hash ?: "";
	const json_t *held = json_object_get(task->request->client->uploads, hash);
	AUTO_FREE char *path = xformat("/proc/self/fd/%lld", json_integer_value(held));
	/* Anew, for an offset that no other step or build shares. */
	AUTO_CLOSE int fd = held ? fd_open(AT_FDCWD, path, O_RDONLY, 0) : -ENOENT;
	const struct client_import import = {
		.upload_fd = fd, .most_bytes = task->request->policy->limits.of[LIMIT_DISK]
	};
	AUTO_TEMPLATE struct template_handle files = { 0 };
	AUTO_LAYER_DRAFT struct layer_draft unused = { 0 };
	struct copier copier = { .output = parcel };
	int r;

	if (fd < 0)
		return error_sys(err, fd, "its files were not uploaded under its filesHash");
	if ((r = importer_fetch(task->store, &import, &files, err)) < 0 ||
	    (r = layer_draft_new(task->store, &unused, err)) < 0)
		return r;
	strv_add(&copier.argv, COPIER);
	strv_add(&copier.argv, "pack-upload");
	strv_add(&copier.argv, "/" UPLOAD_FOLDER);
	strv_add(&copier.argv, task->action->args.items[0]);
	return run_copier(task, &copier, &(struct stack){ .paths = files.layer_paths }, &unused,
	                  err);
}

/* With no parcel, it makes the folder. */
static int write_files(const struct task *task, struct parcel *parcel,
                       const struct layer_draft *draft, struct error *err)
{
	const struct action *action = task->action;
	struct copier copier = { .input = parcel };
	int r = parcel ? parcel_seal(parcel, err) : 0;

	if (r < 0)
		return r;
	strv_add(&copier.argv, COPIER);
	strv_add(&copier.argv, parcel ? "unpack" : "folder");
	strv_add(&copier.argv, action->path);
	strv_add(&copier.argv, task->store->ids.kind == IDS_SINGLE ? ":" : action->user ?: "");
	strv_add(&copier.argv, action->mode ?: "");
	return run_copier(task, &copier, task->stack, draft, err);
}

/* `parcel` is for a COPY, and is still empty if that is from a stage or an upload. */
static int find_or_make(const struct task *task, const struct sha256_text *key,
                        struct parcel *parcel, struct layer *out, struct error *err)
{
	const struct build_client *client = task->request->client;
	AUTO_LAYER_DRAFT struct layer_draft draft = { 0 };
	int r;

	if (find_cached(task, key, out))
		return 0;
	announce(task, NULL);
	if ((task->source && (r = pack_stage(task, parcel, err)) < 0) ||
	    (parcel && client && (r = pack_upload(task, parcel, err)) < 0) ||
	    (r = layer_draft_new(task->store, &draft, err)) < 0)
		return r;
	r = task->action->kind == ACTION_RUN ? run_command(task, &draft, err)
	                                     : write_files(task, parcel, &draft, err);
	if (r < 0 || (r = layer_draft_commit(&draft, NULL, out, err)) < 0 ||
	    (client && (r = template_store_fit(task->store, client->layer_bytes, err)) < 0))
		return r;
	return step_cache_put(task->store, key->text, out, err);
}

/*
 * The key is from the very bytes that are sent, so a file that changes meanwhile cannot spoil the
 * cache. A second key, from the survey, spares the next build from reading files nobody touched.
 */
static int copy_from_context(const struct task *task, struct parcel *parcel, struct layer *out,
                             struct error *err)
{
	const struct sha256_text shortcut = key_of(task, task->survey->digest.text);
	const struct pack_origin *context = &task->request->context;
	const struct strv *sources = &task->action->args;
	struct sha256_text contents;
	struct survey after;
	int r;

	if (find_cached(task, &shortcut, out))
		return 0;
	if ((r = parcel_add_context(parcel, context, sources, &contents, err)) < 0 ||
	    (r = survey_take(context, sources, false, &after, err)) < 0)
		return r;

	const struct sha256_text key = key_of(task, contents.text);
	r = find_or_make(task, &key, parcel, out, err);
	if (r < 0 || !task->survey->settled ||
	    strcmp(after.digest.text, task->survey->digest.text) != 0)
		return r;
	return step_cache_put(task->store, shortcut.text, out, err);
}

int task_perform(const struct task *task, struct layer *out, struct error *err)
{
	/* A client that lies about its files spoils only its own tenant's cache. */
	const struct sha256_text key =
		key_of(task, task->request->client ? task->action->step->files_hash : NULL);
	AUTO_PARCEL struct parcel parcel = { .fd = -1 };

	if (task->action->kind != ACTION_COPY)
		return find_or_make(task, &key, NULL, out, err);

	int r = parcel_open(&parcel, task->store->fd, task->request->policy->limits.of[LIMIT_DISK],
	                    err);
	if (r < 0)
		return r;
	return task->source || task->request->client ? find_or_make(task, &key, &parcel, out, err)
	                                             : copy_from_context(task, &parcel, out, err);
}
