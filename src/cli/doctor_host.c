/* `hutch doctor`: the kernel's mechanisms, each used once in the way that a sandbox uses it. */
#include <glob.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "cli/doctor_checks.h"
#include "confine/cgroup.h"
#include "confine/cure.h"
#include "confine/filter.h"
#include "confine/ids.h"
#include "confine/landlock.h"
#include "confine/mounts.h"

/* Runs an action in a child, so that it cannot change this process. Returns its result. */
static int try_in_child(int (*action)(const void *argument), const void *argument)
{
	pid_t pid = fork();
	int status;

	if (pid == 0)
		_exit(-action(argument));
	if (pid < 0 || waitpid(pid, &status, 0) < 0)
		return last_errno();
	return WIFEXITED(status) ? -WEXITSTATUS(status) : -EINTR;
}

static void check_namespaces(struct checks *checks)
{
	AUTO_OBSTACLE struct obstacle obstacle;

	if (obstacle_find(&obstacle) && obstacle.need < NEED_PROC) {
		checks_add(checks, CHECK_NAMESPACES, CHECK_UNAVAILABLE, obstacle.cure, "%s",
		           obstacle.cause);
		checks_add(checks, CHECK_PROC, CHECK_UNAVAILABLE, NULL, "it needs namespaces");
		return;
	}
	checks_add(checks, CHECK_NAMESPACES, CHECK_AVAILABLE, NULL,
	           "user, mount, pid, net, ipc, uts and cgroup");
	checks_add(checks, CHECK_PROC, obstacle.cause ? CHECK_UNAVAILABLE : CHECK_AVAILABLE,
	           obstacle.cure, "%s", obstacle.cause ?: "a sandbox can mount its own /proc");
}

static int load_filter(const void *unused)
{
	int r = sys_result(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));

	return r < 0 ? r : filter_load(FILTER_PLAIN);
}

static void check_seccomp(struct checks *checks)
{
	int r = try_in_child(load_filter, NULL);

	if (r < 0)
		checks_add(checks, "seccomp", CHECK_UNAVAILABLE,
		           "use a kernel with CONFIG_SECCOMP_FILTER, and allow the seccomp call",
		           "the filter does not load: %s", strerror(-r));
	else
		checks_add(checks, "seccomp", CHECK_AVAILABLE, NULL,
		           "only the system calls on the allow list pass");
}

static void check_landlock(struct checks *checks)
{
	int abi = landlock_abi();

	if (abi > 0)
		checks_add(checks, "landlock", CHECK_AVAILABLE, NULL, "ABI %d", abi);
	else if (abi == -EOPNOTSUPP)
		checks_add(checks, "landlock", CHECK_UNAVAILABLE,
		           "add landlock to the kernel's lsm= boot parameter",
		           "the kernel has it, but it is switched off");
	else
		checks_add(
			checks, "landlock", CHECK_UNAVAILABLE,
			"use a kernel with CONFIG_SECURITY_LANDLOCK; a container's seccomp profile "
			"must allow the landlock calls",
			"%s", strerror(-abi));

	if (landlock_can_fence_sockets())
		checks_add(checks, "socket_fence", CHECK_AVAILABLE, NULL,
		           "the host's Unix sockets in shown folders cannot be reached");
	else
		checks_add(
			checks, "socket_fence", CHECK_UNAVAILABLE,
			"show no folder that holds a service's socket, or use a newer kernel",
			"a Unix socket in a shown folder can be reached; that takes Landlock ABI "
			"%d to stop",
			LANDLOCK_ABI_RESOLVE_UNIX);
}

static int enter_cgroup(const void *door)
{
	return cgroup_enter(door);
}

/* Creates a cgroup with limits, moves a process into it, and removes it. */
static int try_cgroup(const struct cgroup_home *home, struct error *err)
{
	const struct limits limits = {
		.of = { [LIMIT_MEMORY] = GIB, [LIMIT_CPUS] = 1000, [LIMIT_PIDS] = 64 }
	};
	AUTO_DOOR struct cgroup_door door = { .dir_fd = -1 };
	struct cgroup group = { 0 };
	struct cgroup_home held;
	int r = cgroup_claim(home, &limits, &group, &held, err);

	if (r == 0)
		r = cgroup_door_open(&group, &door, err);
	if (r == 0 && (r = try_in_child(enter_cgroup, &door)) < 0)
		error_format(err, r, true, "cannot enter a new cgroup");
	cgroup_remove(&group);
	cgroup_home_done(&held);
	return r;
}

static const char *cure_for_soft_limit(const struct cgroup_home *home)
{
	if (home->version == 2)
		return "have the controller delegated too; with systemd, add it to Delegate= in "
		       "`sudo systemctl edit user@.service`, and log in again";
	if (home->version == 1 || access("/sys/fs/cgroup/memory", F_OK) == 0)
		return "start hutch in a cgroup that this user may write to, for each v1 "
		       "controller";
	if (access("/run/systemd/system", F_OK) == 0)
		return "log in with a systemd user session (package dbus-user-session; not su or "
		       "sudo), or start hutch in a unit with Delegate=yes";
	return "start hutch alone in a cgroup that this user may write to; in a container, also "
	       "set "
	       "limits on the container itself";
}

static void check_limits(struct checks *checks)
{
	static const struct {
		enum limit limit;
		const char *name;
	} rows[] = {
		{ LIMIT_MEMORY, "memory_limit" },
		{ LIMIT_CPUS, "cpus_limit" },
		{ LIMIT_PIDS, "pids_limit" },
	};
	struct cgroup_home home;
	struct error err;

	cgroup_home_find(&home, CONTROLLERS_ALL);
	int r = try_cgroup(&home, &err);
	ARRAY_EACH(row, rows) {
		if (!(home.controllers & CONTROLLER(row->limit)))
			checks_add(checks, row->name, CHECK_LIMITED, cure_for_soft_limit(&home),
			           "soft, and refused by --strict: %s",
			           home.version ? "its controller is not on offer" : home.route);
		else if (r < 0)
			checks_add(checks, row->name, CHECK_UNAVAILABLE, cure_for_soft_limit(&home),
			           "%s", err.text);
		else
			checks_add(checks, row->name, CHECK_AVAILABLE, NULL, "hard: cgroup v%d, %s",
			           home.version, home.route);
	}
	cgroup_home_done(&home);
}

static void check_id_range(struct checks *checks, const struct ids *ids)
{
	if (ids->kind == IDS_SINGLE) {
		AUTO_FREE char *cure = xformat(
			"install the package uidmap, and give user %u a range of %d ids in "
			"/etc/subuid and /etc/subgid (usermod --add-subuids, --add-subgids)",
			ids->uid, IDS_PER_RANGE);

		checks_add(
			checks, "id_range", CHECK_LIMITED, cure,
			"one id: enough for `run`, but served sandboxes have no root and no sudo");
		return;
	}
	struct id_map map = id_map_outer(ids);
	struct error err;
	AUTO_CLOSE int fd = ids_open_new_namespace(&map, &err);
	if (fd < 0)
		checks_add(checks, "id_range", CHECK_UNAVAILABLE, NULL, "%s", err.text);
	else
		checks_add(checks, "id_range", CHECK_AVAILABLE, NULL, "%d %s ids, from %u",
		           IDS_PER_RANGE, ids->kind == IDS_RESERVED ? "reserved" : "subordinate",
		           ids->uid_base);
}

/* The mount is never attached, so it is gone with its descriptor. */
static void check_idmapped_mounts(struct checks *checks, const struct ids *ids, char *folder)
{
	const struct view_entry entry = { .kind = VIEW_BIND,
		                          .flags = VIEW_WRITABLE,
		                          .source = folder };
	struct error err;

	if (ids->kind != IDS_RESERVED) {
		checks_add(checks, "idmapped_mounts", CHECK_NOT_NEEDED, NULL,
		           "only root needs them");
		return;
	}
	AUTO_CLOSE int mapping_fd = ids_open_mount_mapping(ids, 0, 0, 0, 0, &err);
	AUTO_CLOSE int fd =
		mapping_fd < 0 ? mapping_fd : mounts_clone_source(&entry, mapping_fd, &err);
	if (fd < 0)
		checks_add(checks, "idmapped_mounts", CHECK_UNAVAILABLE, NULL, "%s", err.text);
	else
		checks_add(checks, "idmapped_mounts", CHECK_AVAILABLE, NULL,
		           "root can use --rw on the current folder");
}

static void check_ids(struct checks *checks, char *folder)
{
	bool has_namespaces = checks_find(checks, CHECK_NAMESPACES)->status == CHECK_AVAILABLE;
	struct error err;
	struct ids ids;

	if (!has_namespaces || ids_find(true, &ids, &err) < 0) {
		const char *why = has_namespaces ? err.text : "it needs namespaces";

		checks_add(checks, "id_range", CHECK_UNAVAILABLE, NULL, "%s", why);
		checks_add(checks, "idmapped_mounts",
		           geteuid() == 0 ? CHECK_UNAVAILABLE : CHECK_NOT_NEEDED, NULL, "%s",
		           geteuid() == 0 ? why : "only root needs them");
		return;
	}
	check_id_range(checks, &ids);
	check_idmapped_mounts(checks, &ids, folder);
}

/* The nodes are not opened: that would wake the cards. */
static void check_gpu(struct checks *checks)
{
	const char *refused = NULL;
	glob_t nodes;

	glob("/dev/nvidia[0-9]*", 0, NULL, &nodes);
	size_t cards = nodes.gl_pathc;
	glob("/dev/nvidiactl", GLOB_APPEND | GLOB_NOCHECK, NULL, &nodes);
	for (size_t i = 0; !refused && i < nodes.gl_pathc; i++)
		if (access(nodes.gl_pathv[i], R_OK | W_OK) < 0)
			refused = nodes.gl_pathv[i];
	if (cards == 0)
		checks_add(checks, "gpu", CHECK_UNAVAILABLE, NULL,
		           "no NVIDIA device node; only --gpu needs one");
	else if (refused)
		checks_add(checks, "gpu", CHECK_UNAVAILABLE,
		           "run nvidia-smi to create the nodes, and join the group that owns them",
		           "%s: %s", refused, strerror(errno));
	else
		checks_add(checks, "gpu", CHECK_AVAILABLE, NULL, "NVIDIA cards for --gpu: %zu",
		           cards);
	globfree(&nodes);
}

void doctor_check_host(const struct invocation *invocation, struct checks *protections)
{
	check_namespaces(protections);
	check_seccomp(protections);
	check_landlock(protections);
	/* No child of ours is alive now: the route may depend on our being alone in our cgroup. */
	check_limits(protections);
	check_ids(protections, invocation->cwd);
	check_gpu(protections);
}
