#include "agent/launch.h"

#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "agent/sharing.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "channel/frame.h"

static int score_fd = -1;
static char own_score[16];

/* Shared with the child, which runs in our memory until it executes. */
struct attempt {
	const struct launch *launch;
	char **script_argv; /* "/bin/sh", a place for the script, the arguments */
	struct launch_result result;
};

int launch_init(void)
{
	score_fd = fd_open(AT_FDCWD, "/proc/self/oom_score_adj", O_RDWR, 0);
	if (score_fd < 0)
		return score_fd;
	return sys_result(read(score_fd, own_score, sizeof(own_score) - 1));
}

void launch_mark_expendable(bool on)
{
	/* A child cannot do this for itself: its files in /proc are as closed to it as ours. */
	fd_write_all(score_fd, span_of(on ? "1000" : own_score));
}

void launch_set_score(int score)
{
	AUTO_FREE char *text = xformat("%d", score);

	fd_write_all(score_fd, span_of(text));
}

int launch_parse(struct launch *launch, struct span fields, struct error *err)
{
	AUTO_STRV struct strv given = { 0 };
	AUTO_FREE char *cwd = field_text(fields, FIELD_CWD);

	*launch =
		(struct launch){ .fds = { -1, -1, -1, -1 }, .terminal_fd = -1, .announce_fd = -1 };
	if (!field_list(fields, FIELD_ARG, &launch->argv) || launch->argv.count == 0 ||
	    !field_list(fields, FIELD_ENV, &given))
		return error_set(err, -EINVAL, "a command needs a program, and cannot hold a NUL");
	int r = user_from_request(fields, &launch->user, err);
	if (r < 0)
		return r;

	const struct account *account = &launch->user.account;
	bool of_image = field_find(fields, FIELD_IMAGE_USER, &(struct span){ 0 });
	if (*account->name || of_image)
		env_set(&launch->env, "HOME", account->home);
	if (*account->name) {
		env_set(&launch->env, "USER", account->name);
		env_set(&launch->env, "LOGNAME", account->name);
	}
	env_merge(&launch->env, &given);
	launch->cwd = user_resolve_path(&launch->user, cwd ? cwd : "");
	/* An image's accounts need not have their homes. */
	if (of_image && !cwd && access(launch->cwd, F_OK) < 0)
		free(TAKE(launch->cwd, xstrdup("/")));
	if (field_number(fields, FIELD_FLAGS, 0) & SPAWN_ANY_SHELL &&
	    strcmp(launch->argv.items[0], "/bin/bash") == 0 && access("/bin/bash", F_OK) < 0)
		free(TAKE(launch->argv.items[0], xstrdup("/bin/sh")));
	return 0;
}

void launch_done(struct launch *launch)
{
	strv_done(&launch->argv);
	strv_done(&launch->env);
	free(TAKE_PTR(launch->cwd));
}

static int place_descriptors(const struct launch *launch)
{
	int moved[LAUNCH_FDS];

	/* Ours on 0 to 2 are /dev/null. All move up first, as one may sit where another is going.
	 */
	for (int i = 0; i < LAUNCH_FDS; i++) {
		moved[i] = launch->fds[i] < 0 ? -1 : fcntl(launch->fds[i], F_DUPFD, LAUNCH_FDS);
		if (launch->fds[i] >= 0 && moved[i] < 0)
			return last_errno();
	}
	for (int i = 0; i < LAUNCH_FDS; i++)
		if (moved[i] >= 0 && dup2(moved[i], i) < 0)
			return last_errno();
	fd_close_others(moved[LAUNCH_FDS - 1] < 0 ? LAUNCH_FDS - 1 : LAUNCH_FDS, NULL, 0);
	return 0;
}

static int lead_group(const struct launch *launch)
{
	if (launch->terminal_fd < 0)
		return sys_result(setsid());
	if (!launch_is_led(launch))
		return setsid() < 0 ? last_errno()
		                    : sys_result(ioctl(launch->terminal_fd, TIOCSCTTY, 0));
	if (setpgid(0, 0) < 0)
		return last_errno();
	return launch->in_background ? 0 : sys_result(tcsetpgrp(launch->terminal_fd, getpid()));
}

static int prepare(const struct launch *launch)
{
	const struct launch_result started = { .pid = getpid() };
	int r = lead_group(launch);
	sigset_t none;

	if (r < 0)
		return r;
	if (launch->announce_fd >= 0)
		fd_write_all(launch->announce_fd,
		             (struct span){ (char *)&started, sizeof(started) });
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	/* Before the ids change: nothing of ours may be open once the guest could look. */
	return place_descriptors(launch);
}

static int execute(const struct attempt *attempt, char *path)
{
	char *const *envp = attempt->launch->env.items ?: (char *[]){ NULL };

	execve(path, attempt->launch->argv.items, envp);
	if (errno != ENOEXEC)
		return last_errno();
	attempt->script_argv[1] = path;
	execve(attempt->script_argv[0], attempt->script_argv, envp);
	return -ENOEXEC;
}

/* As a shell does, but with the guest's PATH, not ours. */
static int search_and_execute(const struct attempt *attempt)
{
	char *name = attempt->launch->argv.items[0], path[PATH_MAX];
	struct span folders = span_of(env_get(&attempt->launch->env, "PATH") ?: "/usr/bin:/bin");
	struct span folder;
	int result = -ENOENT;

	if (strchr(name, '/') || !*name)
		return execute(attempt, name);
	while (span_take_item(&folders, ':', &folder)) {
		if (snprintf(path, sizeof(path), "%.*s%s%s", (int)folder.len, folder.data,
		             folder.len ? "/" : "", name) >= (int)sizeof(path))
			continue;
		int r = execute(attempt, path);
		if (r == -EACCES && access(path, F_OK) == 0)
			result = r;
		else if (r != -ENOENT && r != -ENOTDIR && r != -EACCES)
			return r;
	}
	return result;
}

static int run_child(void *argument)
{
	struct attempt *attempt = argument;
	struct launch_result *result = &attempt->result;

	result->stage = STAGE_PREPARE;
	if ((result->code = prepare(attempt->launch)) < 0)
		return 125;
	result->stage = STAGE_USER;
	if ((result->code = creds_drop(&attempt->launch->user.creds)) < 0 ||
	    (result->code = sharing_leave_agent()) < 0)
		return 125;
	result->stage = STAGE_CWD;
	if ((result->code = sys_result(chdir(attempt->launch->cwd))) < 0)
		return 125;
	result->stage = STAGE_EXEC;
	result->code = search_and_execute(attempt);
	return 125;
}

struct launch_result launch_run(const struct launch *launch)
{
	static char stack[64 * KIB] __attribute__((aligned(16)));
	AUTO_FREE char **script_argv = xresize(NULL, launch->argv.count + 2, sizeof(char *));
	struct attempt attempt = { launch, script_argv, { .stage = STAGE_PREPARE } };

	script_argv[0] = "/bin/sh";
	memcpy(script_argv + 1, launch->argv.items, (launch->argv.count + 1) * sizeof(char *));

	pid_t pid = clone_on_stack(run_child, stack, sizeof(stack),
	                           CLONE_VM | CLONE_VFORK | SIGCHLD, &attempt);
	if (pid < 0)
		attempt.result.code = last_errno();
	/* The child's change of ids reset this for the memory that we shared. */
	prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
	attempt.result.pid = pid;
	return attempt.result;
}

int launch_explain(const struct launch *launch, struct launch_result result, struct error *err)
{
	const char *name = launch->argv.items[0];

	if (result.stage == STAGE_CWD)
		return error_sys(err, result.code, "cannot enter the working folder %s",
		                 launch->cwd);
	if (result.stage == STAGE_USER)
		return error_sys(err, result.code, "cannot become the user %s",
		                 launch->user.account.name);
	if (result.stage == STAGE_EXEC && result.code == -ENOENT && !strchr(name, '/'))
		return error_set(err, result.code, "%s: command not found in the sandbox", name);
	return error_sys(err, result.code, "cannot run %s", name);
}
