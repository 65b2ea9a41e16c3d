#include "sandbox/call_cell.h"

#include <stdio.h>
#include <sys/wait.h>

#include "base/text.h"
#include "channel/cells.h"
#include "sandbox/call_kind.h"
#include "sandbox/pool.h"

static int on_kernel_wanted(struct call *call, struct frame *frame)
{
	struct machine *machine = call->sandbox->machine;

	if (frame->type != FRAME_KERNEL_WANTED || frame->fds.count != 1)
		return -EPROTO;
	/* One for each cell at most, or an agent could keep the warm process forking. */
	if (!TAKE(call->kernel_asked_for, true) && machine->isolation->ops->fork_kernel &&
	    !level_has_own_kernel(call->sandbox->info.level))
		machine->isolation->ops->fork_kernel(machine, fds_shift(&frame->fds));
	return 0;
}

static int on_cell_frame(struct call *call, struct frame *frame)
{
	if (frame->type == FRAME_KERNEL_WANTED)
		return on_kernel_wanted(call, frame);
	if (frame->type != FRAME_DATA && frame->type != FRAME_STDERR && frame->type != FRAME_EVENT)
		return -EPROTO;
	call_pass_output(call, frame);
	return 0;
}

/* The pid stands for "it has started". */
static int on_named_cell_frame(struct call *call, struct frame *frame)
{
	if (TAKE(call->pid, 1))
		return on_cell_frame(call, frame);
	if (frame->type != FRAME_STARTED)
		return -EPROTO;
	if (call->ops)
		call->ops->started(call->owner, 0);
	return 0;
}

static int on_named_cell_done(struct call *call, struct span fields)
{
	return call->pid || call->end.failure ? 0 : -EPROTO;
}

static int on_list_frame(struct call *call, struct frame *frame)
{
	struct context_entry entry;

	if (frame->type != FRAME_ENTRY || !field_find(frame->body, FIELD_ID, &entry.id) ||
	    !field_find(frame->body, FIELD_PATH, &entry.cwd))
		return -EPROTO;
	entry.language = language_of_context(entry.id);
	if (call_count_entry(call, frame->body) && entry.language && call->ops)
		call->ops->context(call->owner, &entry);
	return 0;
}

static const struct call_kind executing = { FRAME_EXECUTE, .runs_code = true,
	                                    .may_stay_silent = true, .frame = on_cell_frame };
static const struct call_kind executing_in = { FRAME_EXECUTE, .runs_code = true,
	                                       .frame = on_named_cell_frame,
	                                       .done = on_named_cell_done };
static const struct call_kind starting = { FRAME_EXECUTE, .may_stay_silent = true,
	                                   .frame = on_kernel_wanted };
static const struct call_kind creating = { FRAME_CONTEXT_CREATE };
static const struct call_kind listing = { FRAME_CONTEXT_LIST, .frame = on_list_frame };
static const struct call_kind restarting = { FRAME_CONTEXT_RESTART };
static const struct call_kind removing = { FRAME_CONTEXT_REMOVE };

/* Takes over `given`. */
static int begin(const struct call_target *target, const struct call_kind *kind, const char *id,
                 struct buf given, struct error *err)
{
	const struct guest_defaults *defaults = target->sandbox->machine->defaults;
	AUTO_BUF struct buf fields = given;

	field_add_text(&fields, FIELD_ID, id);
	field_add_text(&fields, FIELD_CWD, defaults ? defaults->workdir : NULL);
	return call_begin(target, kind, &fields, err);
}

static void add_kernel(struct buf *fields, const struct sandbox *sandbox,
                       const struct language *language)
{
	const struct isolation *isolation = sandbox->machine->isolation;
	const struct strv *python = sandbox_python(sandbox);
	/* The host's warm process cannot enter another kernel. */
	bool is_warm = isolation->ops->fork_kernel && !level_has_own_kernel(sandbox->info.level);

	field_add_list(fields, FIELD_ENV, &sandbox->env);
	if (!language->argv && python->count > 0) {
		field_add_list(fields, FIELD_ARG, python);
		field_add_number(fields, FIELD_FLAGS, is_warm ? SPAWN_WARM : 0);
		return;
	}
	for (const char *const *word = language->argv ?: language_python_on_path; *word; word++)
		field_add_text(fields, FIELD_ARG, *word);
}

static int execute(const struct call_target *target, const struct call_kind *kind, const char *id,
                   struct span request, struct error *err)
{
	const struct language *language = language_of_context(span_of(id));
	struct buf fields = { 0 };

	if (!language)
		return error_set(err, -ENOENT, "context '%.200s' not found", id);
	add_kernel(&fields, target->sandbox, language);
	field_add_number(&fields, FIELD_CONTEXT_MUST_EXIST, kind == &executing_in);
	field_add_number(&fields, FIELD_CONTEXT_ONLY_WARM, kind == &starting);
	if (strcmp(id, "python") == 0)
		pool_note_cell(target->sandbox);

	int r = begin(target, kind, id, fields, err);
	if (r == 0) {
		call_send(*target->out, request);
		call_send_end(*target->out);
	}
	return r;
}

void cell_request_add(struct buf *out, const struct strv *env, struct span code)
{
	for (size_t i = 0; i < env->count; i++)
		buf_format(out, "%s%c", env->items[i], '\0');
	buf_add_u8(out, '\0');
	buf_add(out, code);
	buf_add_u8(out, '\0');
}

int call_cell(const struct call_target *target, const struct language *language,
              struct span request, struct error *err)
{
	return execute(target, &executing, language->name, request, err);
}

int call_cell_in(const struct call_target *target, const char *context, struct span request,
                 struct error *err)
{
	return execute(target, &executing_in, context, request, err);
}

int call_start_python(const struct call_target *target, struct error *err)
{
	return execute(target, &starting, "python", SPAN(""), err);
}

int call_create_context(const struct call_target *target, const struct language *language,
                        const char *cwd, char id[CONTEXT_ID_SIZE], struct error *err)
{
	struct buf fields = { 0 };
	char unique[21];

	text_random(unique, sizeof(unique), ALPHABET_ID);
	snprintf(id, CONTEXT_ID_SIZE, "%s-%s", language->name, unique);
	field_add_text(&fields, FIELD_PATH, cwd);
	return begin(target, &creating, id, fields, err);
}

int call_list_contexts(const struct call_target *target, struct error *err)
{
	return begin(target, &listing, NULL, (struct buf){ 0 }, err);
}

int call_restart_context(const struct call_target *target, const char *id, struct error *err)
{
	return begin(target, &restarting, id, (struct buf){ 0 }, err);
}

int call_remove_context(const struct call_target *target, const char *id, struct error *err)
{
	return begin(target, &removing, id, (struct buf){ 0 }, err);
}

static void explain_death(const struct call_end *end, const struct language *language, bool began,
                          struct buf *out)
{
	if (end->failure)
		buf_add(out, span_of(end->error.text));
	else if (WIFEXITED(end->status))
		buf_format(out, "the kernel exited with status %d", WEXITSTATUS(end->status));
	else
		buf_format(out, "the kernel died (%s)", strsignal(WTERMSIG(end->status)));
	if (end->limit_hit)
		buf_format(out, ": %s", end->limit_hit);
	else if (!began && !end->failure)
		buf_format(out, " as it started; it needs %s", language->needs);
	buf_add(out, SPAN(". The next cell starts a fresh one."));
}

const char *cell_explain_end(const struct call_end *end, const struct language *language,
                             bool began, struct buf *out)
{
	if (end->error.code == -CELL_LANGUAGE_MISSING) {
		buf_format(out, "%s. To run %s, install %s.", end->error.text, language->name,
		           language->needs);
		return "LanguageNotInstalled";
	}
	if (end->error.code == -CELL_CONTEXT_RESET) {
		buf_add(out, span_of(end->error.text));
		return "ContextReset";
	}
	if (!end->failure && !end->has_status)
		return NULL;
	explain_death(end, language, began, out);
	return "KernelDied";
}
