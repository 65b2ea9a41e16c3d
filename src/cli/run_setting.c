#include "cli/run_setting.h"

#include <unistd.h>

#include "base/accounts.h"
#include "base/alloc.h"
#include "base/log.h"
#include "base/path.h"
#include "project/current.h"

static bool holds(const char *folder, const char *path)
{
	AUTO_FREE char *real = realpath(path, NULL);

	return path_within(real ? real : path, folder);
}

const char *run_setting_objection_to(const char *folder, const char *home)
{
	/* Showing one of these would bring in the host's sockets or secrets, and hide our own. */
	static const char *const shared[] = { "/tmp", "/var/tmp", "/dev/shm", "/run", "/etc" };
	static const char *const of_kernel[] = { "/proc", "/sys", "/dev", "/run/user" };
	struct account account;

	if (strcmp(folder, "/") == 0)
		return "the root folder";
	if (holds(folder, home) ||
	    (account_find_id(geteuid(), &account) == 0 && holds(folder, account.home)))
		return strcmp(folder, home) == 0 ? "the home folder" : "a folder with a home in it";
	ARRAY_EACH(path, shared) {
		if (path_within(*path, folder))
			return "a folder that the whole system shares";
	}
	ARRAY_EACH(path, of_kernel) {
		if (path_within(folder, *path) && !path_within(folder, "/dev/shm"))
			return "a folder that the whole system shares";
	}
	return NULL;
}

int run_setting_show_cwd(struct invocation *invocation, bool *shown, struct error *err)
{
	const char *cwd = invocation->cwd;

	*shown = true;
	const char *objection = policy_mount_at(&invocation->policy, cwd)
	                                ? NULL
	                                : run_setting_objection_to(cwd, invocation->home);
	if (!objection)
		return current_folder_show(&invocation->policy, err);
	if (invocation->policy.changes != CHANGES_AS_MOUNTED)
		return error_set(err, -EPERM,
		                 "--scratch and --review are for a project's folder, and %s is %s; "
		                 "change to one",
		                 cwd, objection);
	log_line("the current folder, %s, is not shown, as it is %s; change to a project's folder, "
	         "or "
	         "name paths with --ro",
	         cwd, objection);
	*shown = false;
	return 0;
}

void run_setting_build_env(const struct invocation *invocation, const struct isolation *isolation,
                           bool for_setup, struct strv *out)
{
	static const char *const passed[] = {
		"PATH=",
		"TERM=",
		"COLORTERM=",
		"TZ=",
		"LANG=",
		"LANGUAGE=",
		"LC_ALL=",
		"LC_ADDRESS=",
		"LC_COLLATE=",
		"LC_CTYPE=",
		"LC_IDENTIFICATION=",
		"LC_MEASUREMENT=",
		"LC_MESSAGES=",
		"LC_MONETARY=",
		"LC_NAME=",
		"LC_NUMERIC=",
		"LC_PAPER=",
		"LC_TELEPHONE=",
		"LC_TIME=",
	};

	env_merge(out, &isolation->env);
	for (size_t i = 0; i < invocation->env.count; i++) {
		ARRAY_EACH(prefix, passed) {
			if (strncmp(invocation->env.items[i], *prefix, strlen(*prefix)) == 0)
				env_put(out, invocation->env.items[i]);
		}
	}
	/* It always has a PATH, and the caller's would mean nothing there. */
	if (isolation->run_defaults)
		env_merge(out, &isolation->run_defaults->env);
	egress_add_env(isolation->egress, !for_setup, out);
	if (!for_setup)
		env_merge(out, &invocation->policy.env);
}

const char *run_setting_start_folder(const struct invocation *invocation,
                                     const struct isolation *isolation, bool cwd_shown)
{
	if (isolation->run_defaults && isolation->run_defaults->workdir)
		return isolation->run_defaults->workdir;
	return cwd_shown ? invocation->cwd : env_get(&isolation->env, "HOME");
}
