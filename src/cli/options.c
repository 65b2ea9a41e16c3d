#include "cli/options.h"

#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/accounts.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/config.h"
#include "cli/profiles.h"
#include "cli/sources.h"
#include "policy/document.h"
#include "policy/profile.h"
#include "state/keys.h"

void process_prepare(void)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open("/dev/null", O_RDWR);
	/* If the caller ignored it, our children would vanish without a status. */
	signal(SIGCHLD, SIG_DFL);
}

static void print_option(const char *name, const char *value_name, const char *help)
{
	AUTO_FREE char *form = xformat("--%s%s%s", name, *value_name ? " " : "", value_name);

	printf("  %-26s  %s\n", form, help);
}

void syntax_print_help(const struct syntax *syntax)
{
	printf("Usage: %s\n\n%s\n\n", syntax->usage, syntax->summary);
	for (const struct own_option *option = syntax->options; option->name; option++)
		print_option(option->name, option->value_name, option->help);
	if (!syntax->user)
		return;
	printf("\nPolicy flags:\n");
	print_option("policy", "FILE", "The same fields as JSON; flags win");
	if (syntax->user == POLICY_FOR_RUN)
		print_option(NO_PROJECT_POLICY, "", "Ignore the current folder's .hutch.json");
	for (const struct policy_field *field = policy_fields; field->name; field++)
		if (field->users & syntax->user)
			print_option(field->name, field->value_name, field->help);
}

static int refuse_flag(const struct syntax *syntax, const char *word, struct span name,
                       struct error *err)
{
	const struct policy_field *field = syntax->user ? policy_guess_field(name) : NULL;
	const char *guess = field ? field->name : NULL;

	if (syntax->user && text_distance(name, SPAN("policy")) <= 2)
		guess = "policy";
	for (const struct own_option *option = syntax->options; option->name; option++)
		if (text_distance(name, span_of(option->name)) <= 2)
			guess = option->name;
	if (guess)
		return error_set(err, -EINVAL, "unknown flag %s; did you mean --%s?", word, guess);
	return error_set(err, -EINVAL, "unknown flag %s; --help lists those of this version", word);
}

/* Consumes one flag and its value. */
static int take_flag(const struct syntax *syntax, char ***args, struct settings *settings,
                     struct error *err)
{
	const char *word = *(*args)++, *equals = strchr(word, '=');
	struct span name = span_head(span_of(word), equals ? (size_t)(equals - word) : SIZE_MAX);
	bool is_long = span_take_prefix(&name, "--") || !span_take_prefix(&name, "-");
	const struct policy_field *field = syntax->user ? policy_find_field(name) : NULL;
	const struct own_option *option = syntax->options;
	/* A switch may go by its first letter, where the help says so. */
	bool is_short = !is_long && name.len == 1 && !equals;

	while (option->name && !span_is(name, option->name) &&
	       !(is_short && strncmp(option->help, "Or ", 3) == 0 && option->help[4] == *name.data))
		option++;
	is_long |= is_short && option->name;
	if (option->name && !*option->value_name && equals)
		return error_set(err, -EINVAL, "--%s takes no value; give it, or leave it out",
		                 option->name);
	if (option->name && !*option->value_name)
		equals = "=true";
	if (strcmp(word, "--" NO_PROJECT_POLICY) == 0 && syntax->user == POLICY_FOR_RUN) {
		settings->ignores_project = true;
		return 0;
	}
	if (!is_long || (!field && !option->name && !(syntax->user && span_is(name, "policy"))))
		return refuse_flag(syntax, word, name, err);
	if (field && field->shape == FIELD_SWITCH && !equals)
		equals = "=true";
	if (!equals && (!**args || strncmp(**args, "--", 2) == 0))
		return error_set(err, -EINVAL, "%s needs a value", word);

	const char *value = equals ? equals + 1 : *(*args)++;
	if (option->values)
		strv_add(option->values, value);
	else if (option->name)
		*option->value = value;
	else
		APPEND(settings->items, settings->count) = (struct setting){ field, value };
	return 0;
}

static bool asks_for_help(const char *word)
{
	return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

int syntax_parse_mixed(const struct syntax *syntax, char **args, struct strv *out,
                       struct error *err)
{
	struct settings none = { 0 };
	int r = 0;

	for (bool has_flags = true; r == 0 && *args;) {
		if (!has_flags || (*args)[0] != '-' || !(*args)[1]) {
			strv_add(out, *args++);
			has_flags &= out->count != syntax->ends_at_word;
		} else if (strcmp(*args, "--") == 0) {
			has_flags = false;
			args++;
		} else if (asks_for_help(*args)) {
			syntax_print_help(syntax);
			r = 1;
		} else {
			r = take_flag(syntax, &args, &none, err);
		}
	}
	free(none.items);
	return r;
}

/* `cwd` is NULL for the current folder. */
static int init_in(struct invocation *out, enum policy_user user, const char *cwd,
                   struct error *err)
{
	const char *home = getenv("HOME");
	struct sysinfo host = { 0 };
	struct utsname kernel;
	struct account account;

	*out = (struct invocation){ 0 };
	for (char **variable = environ; *variable; variable++)
		strv_add(&out->env, *variable);
	if (!home || home[0] != '/')
		home = account_find_id(geteuid(), &account) == 0 ? account.home : "/";
	out->home = path_resolve("/", home);
	out->cwd = cwd ? xstrdup(cwd) : getcwd(NULL, 0);
	if (!out->cwd || out->cwd[0] != '/')
		return error_errno(err,
		                   "cannot find the current folder; change to one that exists");
	out->state = state_locate(&out->env, out->cwd, out->home);
	sysinfo(&host);
	out->context = (struct policy_context){
		user,
		out->cwd,
		out->home,
		out->state,
		&out->env,
		(uint64_t)host.totalram * host.mem_unit,
		uname(&kernel) == 0 && strverscmp(kernel.release, "6.6") >= 0,
		profiles_apply,
	};
	policy_init(&out->policy, &out->context);
	return 0;
}

int invocation_init(struct invocation *out, enum policy_user user, struct error *err)
{
	return init_in(out, user, NULL, err);
}

static int check_stays_within(const struct invocation *invocation, const char *path,
                              const char *real, const char *top, struct error *err)
{
	/* The links in the home folder, and above it, are the user's own. */
	if (!path_within(path, top) || strcmp(path, top) == 0 || path_within(invocation->home, top))
		return 0;

	AUTO_FREE char *real_top = path_make_real(top);
	if (path_within(real, real_top))
		return 0;
	return error_set(err, -ELOOP,
	                 "a link leads %s out of %s, to %s; name that path if you mean it", path,
	                 top == invocation->cwd ? "the current folder" : top, real);
}

int invocation_resolve_host_path(const struct invocation *invocation, const char *path, char **out,
                                 struct error *err)
{
	const struct policy *policy = &invocation->policy;
	AUTO_FREE char *real = path_make_real(path);
	int r = check_stays_within(invocation, path, real, invocation->cwd, err);

	for (size_t i = 0; r == 0 && i < policy->mount_count; i++)
		if (policy->mounts[i].writable)
			r = check_stays_within(invocation, path, real, policy->mounts[i].source,
			                       err);
	if (r == 0)
		*out = TAKE_PTR(real);
	return r;
}

int invocation_open_output(const struct invocation *invocation, const char *path, int flags,
                           struct error *err)
{
	AUTO_FREE char *absolute = path_resolve(invocation->cwd, path), *real = NULL;
	int fd;

	if (path_within(absolute, "/dev") && !path_within(absolute, "/dev/shm")) {
		fd = fd_open(AT_FDCWD, absolute, O_WRONLY | O_APPEND, 0);
	} else if ((fd = invocation_resolve_host_path(invocation, absolute, &real, err)) == 0) {
		AUTO_CLOSE int parent_fd = path_open_parent(real, NULL);

		/* O_NONBLOCK: it may be a FIFO that nobody reads. */
		fd = parent_fd < 0
		             ? parent_fd
		             : fd_open(parent_fd, path_name(real),
		                       O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | flags, 0666);
	} else {
		return fd;
	}
	return fd < 0 ? error_sys(err, fd, "cannot write %s", path) : fd;
}

static int resolve_mount(const struct invocation *invocation, struct policy_mount *mount,
                         struct error *err)
{
	int r = invocation_resolve_host_path(invocation, mount->source, &mount->real_source, err);
	AUTO_FREE char *state = mount->narrows ? path_make_real(invocation->state) : NULL;
	struct stat st;

	/* A file's fault is given with its line. A flag's is left to the start, and so is in the
	 * report. */
	if (r == 0 && policy_place(&invocation->policy, "mount", mount->dest) &&
	    lstat(mount->real_source, &st) < 0 && errno == ENOENT)
		r = error_errno(err, "cannot show %s", mount->source);
	if (r == 0 && mount->narrows &&
	    (strcmp(mount->real_source, mount->source) != 0 || path_within(mount->source, state)))
		r = error_set(err, -ELOOP, "%s is reached through a link; name the real path",
		              mount->source);
	return r < 0 ? policy_blame(&invocation->policy, "mount", mount->dest, err) : 0;
}

static int resolve_host_paths(struct invocation *invocation, struct error *err)
{
	struct policy *policy = &invocation->policy;
	const char *audit = policy->audit_path;
	char *real;
	int r = 0;

	for (size_t i = 0; r == 0 && i < policy->mount_count; i++)
		r = resolve_mount(invocation, &policy->mounts[i], err);
	for (size_t i = 0; r == 0 && i < policy->setup.files.count; i++)
		if ((r = invocation_resolve_host_path(invocation, policy->setup.files.items[i],
		                                      &real, err)) == 0)
			strv_push(&policy->setup.real_files, real);
	if (r == 0 && audit && !path_within(audit, "/dev") &&
	    (r = invocation_resolve_host_path(invocation, audit, &real, err)) == 0)
		free(TAKE(policy->audit_path, real));
	return r;
}

int invocation_for_tenant(struct invocation *out, const struct invocation *server,
                          const struct tenant_record *tenant, struct error *err)
{
	AUTO_DOCUMENT struct document document = { 0 };
	int r = init_in(out, POLICY_FOR_SERVE, tenant->policy_folder ?: "/", err);

	if (r < 0)
		return r;
	/* A relative HUTCH_HOME starts from where the server did. */
	free(out->state);
	out->context.state = out->state = xstrdup(server->state);
	if (tenant->policy)
		r = document_parse(&document, tenant->policy_path, span_of(tenant->policy), err);
	if (r == 0)
		r = policy_apply_for_tenant(&out->policy, &server->policy,
		                            tenant->policy ? &document : NULL, err);
	return r < 0 ? r : resolve_host_paths(out, err);
}

void invocation_warn_of_credentials(const struct invocation *invocation)
{
	const struct policy *policy = &invocation->policy;
	const struct strv *env = &policy->env;

	if (policy->secret_help && profile_lacks_secret(policy))
		log_line("%s", policy->secret_help);
	for (size_t i = 0; i < env->count; i++) {
		int len = (int)strcspn(env->items[i], "=");

		if (looks_like_credential(env->items[i]))
			log_line("--env %.*s looks like a credential, which the sandbox can then "
			         "read; --secret %.*s=HOST lets it be used unseen",
			         len, env->items[i], len, env->items[i]);
	}
}

int invocation_parse(struct invocation *out, const struct syntax *syntax, char **args,
                     struct error *err)
{
	struct settings settings = { 0 };
	int r = 0;

	*out = (struct invocation){ 0 };
	/* Flags end at "--" or at the first word that is none. What follows is only ever data. */
	while (r == 0 && *args && (*args)[0] == '-' && strcmp(*args, "--") != 0) {
		if (asks_for_help(*args)) {
			syntax_print_help(syntax);
			r = 1;
		} else {
			r = take_flag(syntax, &args, &settings, err);
		}
	}
	if (r == 0)
		r = invocation_init(out, syntax->user, err);
	out->command = *args && strcmp(*args, "--") == 0 ? args + 1 : args;
	if (r == 0 && syntax->config && *syntax->config) {
		r = config_read(out, syntax, *syntax->config, err);
		settings.config = out->config;
		settings.config_policy = out->config_policy;
	}
	if (r == 0)
		r = sources_apply(&out->policy, &settings, err);
	if (r == 0)
		r = resolve_host_paths(out, err);
	free(settings.items);
	return r;
}

void invocation_done(struct invocation *invocation)
{
	policy_done(&invocation->policy);
	if (invocation->config)
		document_done(invocation->config);
	free(invocation->config);
	strv_done(&invocation->config_values);
	strv_done(&invocation->env);
	free(invocation->cwd);
	free(invocation->home);
	free(invocation->state);
}
