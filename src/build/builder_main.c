/* `hutch template build`, which `hutch` executes as a program of its own. */
#include <signal.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/child.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/path.h"
#include "build/copy/ignore.h"
#include "build/served.h"
#include "build/transcript.h"
#include "cli/options.h"
#include "layers/store.h"

#define IGNORE_FILE ".dockerignore"
#define EXIT_STEP_FAILED 1

enum {
	FLAG_FILE,
	FLAG_STEPS,
	FLAG_ARG,
	FLAG_TARGET,
	FLAG_NO_CACHE,
	FLAG_SKIP,
	FLAG_COUNT,
};

/* They may repeat, or follow the name, so they are taken out before the policy's flags are read. */
static const char *misspelt;
static const struct own_option own_flags[FLAG_COUNT + 1] = {
	[FLAG_FILE] = { "file", "FILE",
	                "Or -f: the Dockerfile, or - for stdin; by default the context's",
	                &misspelt },
	[FLAG_STEPS] = { "steps", "FILE", "Take the steps from JSON, as E2B's SDKs list them",
	                 &misspelt },
	[FLAG_ARG] = { "build-arg", "NAME[=VALUE]", "Give an ARG its value", &misspelt },
	[FLAG_TARGET] = { "target", "STAGE", "Stop at this stage", &misspelt },
	[FLAG_NO_CACHE] = { "no-cache", "", "Run every step, even one that is cached", &misspelt },
	[FLAG_SKIP] = { "skip", "INSTRUCTION", "Pass over one that is refused, such as ENTRYPOINT",
	                &misspelt },
};

struct command {
	struct strv flags[FLAG_COUNT], policy_flags, words;
	struct invocation invocation;
	struct strv build_args, ignored;
	struct recipe recipe;
	char *context_path, *recipe_path;
	int context_fd;
};

static const char *flag_value(const struct command *command, int flag)
{
	const struct strv *values = &command->flags[flag];

	return values->count > 0 ? values->items[values->count - 1] : NULL;
}

static int take_flag(struct command *command, char ***args, struct error *err)
{
	const char *word = *(*args)++, *equals = strchr(word, '=');
	struct span name = span_head(span_of(word), strcspn(word, "="));
	int flag = 0;

	if (span_is(name, "-f"))
		name = SPAN("--file");
	span_take_prefix(&name, "--");
	while (flag < FLAG_COUNT && !span_is(name, own_flags[flag].name))
		flag++;
	if (flag == FLAG_COUNT) {
		const struct policy_field *field = policy_find_field(name);

		strv_add(&command->policy_flags, word);
		if (!equals && **args &&
		    (field ? field->shape != FIELD_SWITCH : span_is(name, "policy")))
			strv_add(&command->policy_flags, *(*args)++);
		return 0;
	}
	if (flag == FLAG_NO_CACHE && equals)
		return error_set(err, -EINVAL, "--no-cache takes no value");
	if (flag != FLAG_NO_CACHE && !equals && (!**args || strncmp(**args, "--", 2) == 0))
		return error_set(err, -EINVAL, "%s needs a value", word);
	strv_add(&command->flags[flag], flag == FLAG_NO_CACHE ? ""
	                                : equals              ? equals + 1
	                                                      : *(*args)++);
	return 0;
}

/* Returns 1 if it has printed the help. */
static int parse(struct command *command, char **args, struct error *err)
{
	static const struct syntax syntax = {
		POLICY_FOR_SERVE,
		"hutch template build [FLAGS] NAME [CONTEXT]",
		"Makes the template NAME from a Dockerfile. COPY reads the folder CONTEXT, by "
		"default\n"
		"the current one. Each step runs in a sandbox, under the policy's limits and "
		"rules.",
		own_flags,
	};
	int r = 0;

	while (r == 0 && *args && strcmp(*args, "--") != 0) {
		if ((*args)[0] == '-' && (*args)[1])
			r = take_flag(command, &args, err);
		else
			strv_add(&command->words, *args++);
	}
	while (r == 0 && *args && *++args)
		strv_add(&command->words, *args);
	if (r == 0)
		r = invocation_parse(&command->invocation, &syntax,
		                     command->policy_flags.items ?: (char *[]){ NULL }, err);
	if (r != 0)
		return r;
	if (command->words.count < 1 || command->words.count > 2 || misspelt)
		return error_set(err, -EINVAL, "usage: %s", syntax.usage);
	if (command->invocation.policy.template_named)
		return error_set(err, -EINVAL, "a build takes no --template; FROM names its base");
	if (flag_value(command, FLAG_FILE) && flag_value(command, FLAG_STEPS))
		return error_set(err, -EINVAL, "give --file or --steps, not both");
	return 0;
}

static int collect_build_args(struct command *command, struct error *err)
{
	const struct strv *given = &command->flags[FLAG_ARG];

	for (size_t i = 0; i < given->count; i++) {
		const char *word = given->items[i],
			   *value = env_get(&command->invocation.env, word);

		if (word[0] == '=' || !word[0])
			return error_set(err, -EINVAL, "--build-arg takes NAME or NAME=VALUE");
		if (strchr(word, '='))
			env_put(&command->build_args, word);
		else if (value)
			env_set(&command->build_args, word, value);
	}
	return 0;
}

/* Errors quote these files, so whoever wrote a repository must not choose them by a link. */
static int read_input(const struct command *command, const char *path, struct buf *out,
                      struct error *err)
{
	AUTO_FREE char *real = path_make_real(path), *top = path_make_real(command->context_path);

	if (path_within(path, command->context_path) && !path_within(real, top))
		return error_set(err, -ELOOP, "a link leads %s out of the context, to %s", path,
		                 real);

	AUTO_FREE char *parent = path_parent(path), *folder = path_make_real(parent);
	if (!path_within(real, top) && !path_within(real, folder))
		return error_set(
			err, -ELOOP,
			"a link leads %s out of its folder, to %s; name that path if you mean it",
			path, real);

	int r = file_read(AT_FDCWD, real, out, RECIPE_SIZE_MAX);
	return r < 0 ? error_sys(err, r, "cannot read %s", path) : 0;
}

static int read_recipe(struct command *command, struct error *err)
{
	const char *steps = flag_value(command, FLAG_STEPS);
	const char *given = steps ?: flag_value(command, FLAG_FILE), *name = "stdin";
	AUTO_BUF struct buf text = { 0 };
	int r;

	if (given && strcmp(given, "-") == 0) {
		if ((r = fd_read_all(STDIN_FILENO, &text, RECIPE_SIZE_MAX)) < 0)
			return error_sys(err, r, "cannot read stdin");
	} else {
		command->recipe_path = given ? path_resolve(command->invocation.cwd, given)
		                             : path_resolve(command->context_path, "Dockerfile");
		name = given ?: "Dockerfile";
		r = read_input(command, command->recipe_path, &text, err);
		if (r == -ENOENT && !given)
			error_append(err,
			             "; name another file with -f, or the folder that has one");
		if (r < 0)
			return r;
	}
	return steps ? recipe_from_json(buf_span(&text), name, &command->recipe, err)
	             : recipe_from_dockerfile(buf_span(&text), name, &command->flags[FLAG_SKIP],
	                                      &command->recipe, err);
}

/* The state folder has keys in it, and the build's own work. */
static void ignore_state(struct command *command)
{
	AUTO_FREE char *state = path_make_real(command->invocation.state);
	AUTO_FREE char *top = path_make_real(command->context_path);
	AUTO_BUF struct buf pattern = { 0 };

	if (!path_within(state, top))
		return;
	for (const char *at = state + strlen(top) + (state[strlen(top)] == '/'); *at; at++)
		buf_format(&pattern, "%s%c", strchr("!*?[\\", *at) ? "\\" : "", *at);
	strv_add(&command->ignored, buf_len(&pattern) > 0 ? buf_string(&pattern) : "**");
}

/* As in Docker, a Dockerfile's own list takes the place of the context's. */
static int read_ignored(struct command *command, struct error *err)
{
	AUTO_FREE char *own =
		command->recipe_path ? xformat("%s" IGNORE_FILE, command->recipe_path) : NULL;
	AUTO_FREE char *shared = path_resolve(command->context_path, IGNORE_FILE);
	const char *path =
		own && faccessat(AT_FDCWD, own, F_OK, AT_SYMLINK_NOFOLLOW) == 0 ? own : shared;
	AUTO_BUF struct buf text = { 0 };
	int r = 0;

	if (faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT)
		r = read_input(command, path, &text, err);
	if (r == 0)
		r = ignore_parse(buf_span(&text), path_name(path), &command->ignored, err);
	ignore_state(command);
	return r;
}

static int read_inputs(struct command *command, struct error *err)
{
	int r;

	command->context_path =
		path_resolve(command->invocation.cwd, command->words.items[1] ?: ".");
	command->context_fd = fd_open(AT_FDCWD, command->context_path, O_PATH | O_DIRECTORY, 0);
	if (command->context_fd < 0)
		return error_sys(err, command->context_fd, "the context must be a folder: %s",
		                 command->context_path);
	if ((r = collect_build_args(command, err)) < 0 || (r = read_recipe(command, err)) < 0)
		return r;
	return read_ignored(command, err);
}

static int build(struct command *command, struct error *err)
{
	struct transcript transcript = { 0 };
	AUTO_FREE char *name = NULL;
	int r;

	if ((r = template_name_parse(command->words.items[0], &name, err)) < 0 ||
	    (r = read_inputs(command, err)) < 0)
		return r;
	signal(SIGPIPE, SIG_IGN);
	if ((r = loop_init()) < 0)
		return error_sys(err, r, "cannot start the event loop");
	invocation_warn_of_credentials(&command->invocation);

	const struct build_request request = {
		.name = name,
		.source = command->recipe_path ?: "stdin",
		.recipe = &command->recipe,
		.build_args = &command->build_args,
		.target = flag_value(command, FLAG_TARGET),
		.no_cache = flag_value(command, FLAG_NO_CACHE) != NULL,
		.context = { command->context_fd, &command->ignored },
		.policy = &command->invocation.policy,
		.events = transcript_events(&transcript),
	};
	r = build_template(&request, err);
	transcript_flush(&transcript);
	if (r == 0)
		log_line("built the template %s", name);
	return r;
}

static void command_done(struct command *command)
{
	ARRAY_EACH(values, command->flags)
		strv_done(values);
	strv_done(&command->policy_flags);
	strv_done(&command->words);
	strv_done(&command->build_args);
	strv_done(&command->ignored);
	recipe_done(&command->recipe);
	free(command->context_path);
	free(command->recipe_path);
	fd_close(&command->context_fd);
	invocation_done(&command->invocation);
}

static int build_for_server(void)
{
	AUTO_INVOCATION struct invocation invocation;
	struct error err;

	if (invocation_init(&invocation, POLICY_FOR_SERVE, &err) < 0) {
		log_line("%s", err.text);
		return EXIT_HUTCH_FAILED;
	}
	return served_build(&invocation.context, &invocation.policy) < 0 ? EXIT_HUTCH_FAILED : 0;
}

int main(int argc, char **argv)
{
	struct command command = { .context_fd = -1 };
	struct error err;

	process_prepare();
	if (child_began(argc, argv))
		return build_for_server();
	int r = parse(&command, argv + 1, &err);
	if (r == 0)
		r = build(&command, &err);
	if (r < 0)
		log_line("%s", err.text);
	command_done(&command);
	return r >= 0 ? 0 : r == -ECHILD ? EXIT_STEP_FAILED : EXIT_HUTCH_FAILED;
}
