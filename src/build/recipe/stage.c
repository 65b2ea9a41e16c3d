#include "build/recipe/stage.h"

#include <limits.h>

#include "base/alloc.h"
#include "base/buf.h"
#include "base/path.h"
#include "build/recipe/words.h"
#include "policy/policy.h"
#include "policy/quantity.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
/* What a step's command and variables may come to. They travel to the agent in one frame. */
#define COMMAND_SIZE_MAX (200 * KIB)
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

int scope_expand(const struct scope *scope, const struct strv *variables, const char *text,
                 char **out, struct error *err)
{
	if (text && scope->escape)
		return words_expand(text, scope->escape, variables, out, err);
	*out = text ? xstrdup(text) : NULL;
	return 0;
}

static size_t size_of(const struct strv *list)
{
	size_t size = 0;

	for (size_t i = 0; i < list->count; i++)
		size += strlen(list->items[i]) + 16;
	return size;
}

static int check_size(const struct strv *args, const struct strv *variables, struct error *err)
{
	if (size_of(args) + size_of(variables) <= COMMAND_SIZE_MAX)
		return 0;
	return error_set(err, -E2BIG, "a step and its variables may take %llu KiB; use a file",
	                 COMMAND_SIZE_MAX / KIB);
}

int scope_declare(const struct scope *scope, const struct step *step, struct strv *variables,
                  struct error *err)
{
	int r = 0;

	for (size_t i = 0; r == 0 && i < step->args.count; i++) {
		const char *word = step->args.items[i], *equals = strchr(word, '=');
		AUTO_FREE char *name = span_dup(span_head(span_of(word), strcspn(word, "=")));
		AUTO_FREE char *preset = NULL;
		const char *value = env_get(scope->build_args, name);

		if (!value && equals)
			r = scope_expand(scope, variables, equals + 1, &preset, err);
		if (!value)
			value = equals ? preset : env_get(scope->globals, name);
		if (value) {
			env_set(variables, name, value);
			r = check_size(&step->args, variables, err);
		}
	}
	return r;
}

static void add_all(struct strv *list, const struct strv *more)
{
	for (size_t i = 0; i < more->count; i++)
		strv_add(list, more->items[i]);
}

static char *copy_of(const char *text)
{
	return text && text[0] ? xstrdup(text) : NULL;
}

static void inherit_record(struct template_record *record, const struct template_record *base)
{
	add_all(&record->layers, &base->layers);
	add_all(&record->env, &base->env);
	add_all(&record->warm_modules, &base->warm_modules);
	record->user = copy_of(base->user);
	record->workdir = copy_of(base->workdir);
	record->start_command = copy_of(base->start_command);
	record->ready_command = copy_of(base->ready_command);
	record->cpu_millis = base->cpu_millis;
	record->memory_bytes = base->memory_bytes;
	record->level = base->level;
}

void stage_inherit_image(struct stage *stage, const struct template_record *image)
{
	inherit_record(&stage->record, image);
	if (!env_get(&image->env, "PATH"))
		env_set(&stage->record.env, "PATH", DEFAULT_PATH);
	add_all(&stage->variables, &stage->record.env);
	strv_add(&stage->shell, "/bin/sh");
	strv_add(&stage->shell, "-c");
	stage->layer_count = image->layers.count;
}

void stage_inherit(struct stage *stage, const struct stage *parent)
{
	inherit_record(&stage->record, &parent->record);
	add_all(&stage->variables, &parent->variables);
	add_all(&stage->shell, &parent->shell);
	stage->layer_count = parent->layer_count;
}

/* As between a shell's double quotes, but quotes and backslashes stand for themselves. */
static int expand_as_e2b(const struct stage *stage, const char *value, char **out,
                         struct error *err)
{
	const char *user = stage->record.user ?: "user";
	AUTO_FREE char *home =
		strcmp(user, "root") == 0 ? xstrdup("/root") : xformat("/home/%s", user);
	AUTO_STRV struct strv variables = { 0 };
	AUTO_BUF struct buf quoted = { 0 };

	add_all(&variables, &stage->variables);
	env_set(&variables, "HOME", env_get(&stage->variables, "HOME") ?: home);
	buf_add_u8(&quoted, '"');
	for (const char *at = value; *at; at++)
		buf_format(&quoted, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
	buf_add_u8(&quoted, '"');
	return words_expand(buf_string(&quoted), '\\', &variables, out, err);
}

static int apply_env(struct stage *stage, const struct strv *pairs, struct error *err)
{
	for (size_t i = 0; i < pairs->count; i += 2) {
		const char *name = pairs->items[i];

		if (!name[0] || strchr(name, '='))
			return error_set(err, -EINVAL, "'%s' cannot be a variable's name", name);
		env_set(&stage->record.env, name, pairs->items[i + 1]);
		env_set(&stage->variables, name, pairs->items[i + 1]);
		if (stage->record.env.count > TEMPLATE_VARIABLES_MAX)
			return error_set(err, -E2BIG,
			                 "a template has at most %d variables; use a file",
			                 TEMPLATE_VARIABLES_MAX);
	}
	return check_size(&(struct strv){ 0 }, &stage->variables, err);
}

static int set_warm_modules(struct strv *modules, struct span list, struct error *err)
{
	struct span item, word;

	strv_done(modules);
	while (span_take_item(&list, ',', &item))
		while (words_take_plain(&item, &word)) {
			char *name = span_dup(word);

			strv_push(modules, name);
			if (!strchr(LETTERS "_", name[0]) ||
			    name[strspn(name, LETTERS "0123456789_.")])
				return error_set(
					err, -EINVAL,
					"'%s' is not a Python module's name, as `import` takes it",
					name);
		}
	return 0;
}

/* A client's build on top of the operator's template must not be a way around its level. */
static int raise_level(struct template_record *record, const char *name, struct error *err)
{
	enum level level;

	if (level_parse_for_template(name, &level, err) < 0)
		return err->code;
	if (level < record->level)
		return error_set(err, -EINVAL, "the level '%s' is weaker than the base's '%s'",
		                 name, level_name(record->level));
	record->level = level;
	return 0;
}

static int apply_labels(struct stage *stage, const struct strv *pairs, struct action *action,
                        struct error *err)
{
	struct template_record *record = &stage->record;
	int r = 0;

	for (size_t i = 0; r == 0 && i < pairs->count; i += 2) {
		struct span name = span_of(pairs->items[i]), value = span_of(pairs->items[i + 1]);

		if (!span_take_prefix(&name, "hutch."))
			action->remark = "only the labels that start with hutch. are kept";
		else if (span_is(name, "warm-modules"))
			r = set_warm_modules(&record->warm_modules, value, err);
		else if (span_is(name, "cpus"))
			r = limit_parse(LIMIT_CPUS, value, &record->cpu_millis, err);
		else if (span_is(name, "memory"))
			r = limit_parse(LIMIT_MEMORY, value, &record->memory_bytes, err);
		else if (span_is(name, "isolation"))
			r = raise_level(record, value.data, err);
		else
			r = error_set(err, -EINVAL,
			              "the label %s is not hutch.warm-modules, hutch.cpus, "
			              "hutch.memory or hutch.isolation",
			              pairs->items[i]);
	}
	if (r == 0 && (record->cpu_millis == UNLIMITED || record->memory_bytes == UNLIMITED))
		return error_set(err, -EINVAL, "a template cannot lift a limit; give a number");
	return r;
}

static int check_user(const char *user, struct error *err)
{
	const char *colon = strchr(user, ':');

	if (user[0] && user != colon && !strpbrk(user, " \t\n") &&
	    (!colon || (colon[1] && !strchr(colon + 1, ':'))))
		return 0;
	return error_set(err, -EINVAL, "'%s' is not USER or USER:GROUP, by name or number", user);
}

static int resolve(const struct stage *stage, const char *path, char **out, struct error *err)
{
	AUTO_FREE char *base = path_resolve("/", stage->record.workdir ?: "");

	*out = path_resolve(base, path);
	if (!path[0])
		return error_set(err, -EINVAL, "the path is empty; is a variable not set?");
	return strlen(*out) < PATH_MAX ? 0 : error_set(err, -ENAMETOOLONG, "the path is too long");
}

static int apply_workdir(struct stage *stage, const char *path, struct action *action,
                         struct error *err)
{
	int r = resolve(stage, path, &action->path, err);

	if (r == 0 && strlen(action->path) > TEMPLATE_WORKDIR_MAX)
		r = error_set(err, -ENAMETOOLONG, "a WORKDIR has at most %d bytes",
		              TEMPLATE_WORKDIR_MAX);
	free(TAKE(stage->record.workdir, xstrdup(action->path)));
	action->kind = strcmp(action->path, "/") == 0 ? ACTION_NONE : ACTION_FOLDER;
	action->user = copy_of(stage->record.user);
	return r;
}

static int apply_run(const struct stage *stage, struct action *action, struct error *err)
{
	const struct step *step = action->step;

	action->kind = ACTION_RUN;
	if (!step->direct)
		add_all(&action->args, &stage->shell);
	add_all(&action->args, &step->args);
	add_all(&action->env, &stage->variables);
	action->user = copy_of(step->user ?: stage->record.user);
	action->path = path_resolve("/", stage->record.workdir ?: "");
	int r = step->user ? check_user(step->user, err) : 0;
	return r < 0 ? r : check_size(&action->args, &action->env, err);
}

static int check_copy(const struct action *action, struct error *err)
{
	static const char *const reserved[] = { "/.hutch",         "/dev",
		                                "/proc",           "/sys",
		                                "/etc/hostname",   "/etc/hosts",
		                                "/etc/resolv.conf" };
	const char *mode = action->mode;

	ARRAY_EACH(path, reserved)
		if (!action->is_from_home && path_within(action->path, *path))
			return error_set(err, -EINVAL,
			                 "%s is each sandbox's own, so a template cannot hold it",
			                 *path);
	if (mode && (!mode[0] || mode[strspn(mode, "01234567")] || strtoul(mode, NULL, 8) > 07777))
		return error_set(err, -EINVAL, "--chmod=%s is not supported; use octal, as in 755",
		                 mode);
	for (size_t i = 0; i < action->args.count; i++) {
		const char *source = action->args.items[i];

		if (!source[0])
			return error_set(err, -EINVAL, "a source is empty; is a variable not set?");
		if (strstr(source, "://") || strncmp(source, "git@", 4) == 0)
			return error_set(err, -ENOTSUP,
			                 "%s of a URL is not supported; fetch it in a RUN step",
			                 action->step->kind == STEP_ADD ? "ADD" : "COPY");
	}
	return action->user ? check_user(action->user, err) : 0;
}

static int apply_copy(const struct stage *stage, const struct scope *scope,
                      const struct strv *words, struct action *action, struct error *err)
{
	const struct step *step = action->step;
	const char *dest = words->items[words->count - 1], *last = path_name(dest);
	int r;

	action->kind = ACTION_COPY;
	action->is_from_home &= dest[0] != '/';
	for (size_t i = 0; i + 1 < words->count; i++)
		strv_add(&action->args, words->items[i]);
	if ((r = resolve(stage, dest, &action->path, err)) < 0 ||
	    (r = scope_expand(scope, &stage->variables, step->owner, &action->user, err)) < 0 ||
	    (r = scope_expand(scope, &stage->variables, step->mode, &action->mode, err)) < 0)
		return r;
	if (action->path[1] && (span_ends_with(span_of(dest), "/") || strcmp(last, ".") == 0))
		free(TAKE(action->path, xformat("%s/", action->path)));
	return check_copy(action, err);
}

/* The instructions whose words are expanded first, all from the variables before the step. */
static int apply_words(struct stage *stage, const struct scope *scope, struct action *action,
                       struct error *err)
{
	const struct step *step = action->step;
	AUTO_STRV struct strv words = { 0 };
	int r;

	do {
		char *word;
		const char *text = step->args.items[words.count];

		r = scope->is_e2b && step->kind == STEP_ENV && words.count % 2 == 1 &&
		                    strchr(text, '$')
		            ? expand_as_e2b(stage, text, &word, err)
		            : scope_expand(scope, &stage->variables, text, &word, err);
		if (r < 0)
			return r;
		strv_push(&words, word);
		if ((r = check_size(&words, &(struct strv){ 0 }, err)) < 0)
			return r;
	} while (words.count < step->args.count);

	switch (step->kind) {
	case STEP_ENV:
		return apply_env(stage, &words, err);
	case STEP_LABEL:
		return apply_labels(stage, &words, action, err);
	case STEP_RESET:
		free(TAKE_PTR(stage->record.workdir));
		free(TAKE_PTR(stage->record.start_command));
		free(TAKE_PTR(stage->record.ready_command));
		__attribute__((fallthrough));
	case STEP_USER:
		free(TAKE(stage->record.user, xstrdup(words.items[0])));
		return check_user(words.items[0], err);
	case STEP_WORKDIR:
		return apply_workdir(stage, words.items[0], action, err);
	default:
		return apply_copy(stage, scope, &words, action, err);
	}
}

int stage_apply(struct stage *stage, const struct scope *scope, const struct step *step,
                size_t from, struct error *err)
{
	APPEND(stage->actions, stage->action_count) = (struct action){ .step = step, .from = from };
	struct action *action = &stage->actions[stage->action_count - 1];
	int r = 0;

	if (scope->is_e2b) {
		action->actor = copy_of(step->user ?: stage->record.user);
		action->is_from_home = !stage->record.workdir && step->kind != STEP_WORKDIR;
	}
	if (step->kind == STEP_REMARK) {
		action->remark = step->args.items[0];
	} else if (step->kind == STEP_SHELL) {
		strv_done(&stage->shell);
		add_all(&stage->shell, &step->args);
	} else if (step->kind == STEP_ARG) {
		r = scope_declare(scope, step, &stage->variables, err);
	} else if (step->kind == STEP_RUN) {
		r = apply_run(stage, action, err);
	} else {
		r = apply_words(stage, scope, action, err);
	}
	if (r == 0 && action->kind != ACTION_NONE && ++stage->layer_count > TEMPLATE_LAYERS_MAX)
		return error_set(err, -E2BIG,
		                 "a template has at most %d layers, and each RUN, COPY and WORKDIR "
		                 "adds one; join some",
		                 TEMPLATE_LAYERS_MAX);
	return r;
}

void stage_done(struct stage *stage)
{
	for (size_t i = 0; i < stage->action_count; i++) {
		struct action *action = &stage->actions[i];

		strv_done(&action->args);
		strv_done(&action->env);
		free(action->user);
		free(action->path);
		free(action->mode);
		free(action->actor);
	}
	free(stage->actions);
	free(stage->name);
	free(stage->image);
	template_record_done(&stage->record);
	strv_done(&stage->variables);
	strv_done(&stage->shell);
}
