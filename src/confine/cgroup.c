#include "confine/cgroup.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"

#define CLAIM_PREFIX "hutch-"
#define CPU_PERIOD_US 100000

struct control_path {
	char text[96];
};

const char *cgroup_controller_name(enum limit limit)
{
	static const char *const names[LIMIT_COUNT] = {
		[LIMIT_MEMORY] = "memory",
		[LIMIT_CPUS] = "cpu",
		[LIMIT_PIDS] = "pids",
	};

	return names[limit];
}

int cgroup_switch_controllers(int dir_fd, unsigned controllers, char sign)
{
	AUTO_BUF struct buf words = { 0 };

	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (controllers & CONTROLLER(limit))
			buf_format(&words, "%c%s ", sign, cgroup_controller_name(limit));
	return file_write(dir_fd, "cgroup.subtree_control", "%s", buf_string(&words));
}

static struct control_path control_path(const char *name, const char *file)
{
	struct control_path path;

	snprintf(path.text, sizeof(path.text), "%s/%s", name, file);
	return path;
}

static int tree_of(const struct cgroup_home *home, enum limit limit)
{
	for (size_t i = 0; i < home->tree_count; i++)
		if (home->trees[i].controllers & CONTROLLER(limit))
			return home->trees[i].fd;
	return -1;
}

static int set(const struct cgroup *group, enum limit limit, const char *file, uint64_t value)
{
	return file_write(tree_of(group->home, limit), control_path(group->name, file).text,
	                  "%" PRIu64, value);
}

static int set_memory(const struct cgroup *group, uint64_t bytes)
{
	bool v2 = group->home->version == 2;
	int r = set(group, LIMIT_MEMORY, v2 ? "memory.max" : "memory.limit_in_bytes", bytes);

	if (r < 0)
		return r;
	/* Swap must not stretch the limit. A kernel that does not account for it lacks these files.
	 */
	r = v2 ? set(group, LIMIT_MEMORY, "memory.swap.max", 0)
	       : set(group, LIMIT_MEMORY, "memory.memsw.limit_in_bytes", bytes);
	if (r == -ENOENT)
		return v2 ? 0 : set(group, LIMIT_MEMORY, "memory.swappiness", 0);
	return r;
}

static int set_cpus(const struct cgroup *group, uint64_t thousandths)
{
	uint64_t quota_us = thousandths * CPU_PERIOD_US / 1000;

	if (group->home->version == 2)
		return set(group, LIMIT_CPUS, "cpu.max", quota_us);
	/* v1 refuses a quota above an ancestor's, in which case that one holds us tighter. */
	int r = set(group, LIMIT_CPUS, "cpu.cfs_quota_us", quota_us);
	return r == -EINVAL ? 0 : r;
}

static int set_limit(const struct cgroup *group, enum limit limit, uint64_t value)
{
	if (value == UNLIMITED || !(group->home->controllers & CONTROLLER(limit)))
		return 0;
	if (limit == LIMIT_MEMORY)
		return set_memory(group, value);
	return limit == LIMIT_CPUS ? set_cpus(group, value) : set(group, limit, "pids.max", value);
}

int cgroup_create(const struct cgroup_home *home, const char *name, const struct limits *limits,
                  struct cgroup *out, struct error *err)
{
	int r = 0;

	out->home = home;
	snprintf(out->name, sizeof(out->name), "%s", name);
	for (size_t i = 0; r == 0 && i < home->tree_count; i++)
		if (mkdirat(home->trees[i].fd, name, 0755) < 0)
			r = error_errno(err, "cannot create the cgroup %s", name);
	for (enum limit limit = 0; r == 0 && limits && limit < LIMIT_COUNT; limit++)
		if ((r = set_limit(out, limit, limits->of[limit])) < 0)
			error_format(err, r, true, "cannot set a limit of the %s controller",
			             cgroup_controller_name(limit));
	if (r < 0)
		cgroup_remove(out);
	return r;
}

int cgroup_claim(const struct cgroup_home *home, const struct limits *limits, struct cgroup *out,
                 struct cgroup_home *held, struct error *err)
{
	char name[sizeof(out->name)], unique[9];

	text_random(unique, sizeof(unique), ALPHABET_ID);
	snprintf(name, sizeof(name), CLAIM_PREFIX "%d-%s", getpid(), unique);
	*held = (struct cgroup_home){ .version = home->version, .controllers = home->controllers };

	int r = cgroup_create(home, name, limits, out, err);
	for (size_t i = 0; r == 0 && i < home->tree_count; i++) {
		int fd = fd_open(home->trees[i].fd, name, O_RDONLY | O_DIRECTORY, 0);

		if (fd < 0)
			return error_sys(err, fd, "cannot open the cgroup %s", name);
		held->trees[held->tree_count++] =
			(struct cgroup_tree){ fd, home->trees[i].controllers };
		if (flock(fd, LOCK_SH) < 0)
			return error_errno(err, "cannot lock the cgroup %s", name);
	}
	return r;
}

int cgroup_allow_children(const struct cgroup_home *held, struct error *err)
{
	int r = held->version == 2
	                ? cgroup_switch_controllers(held->trees[0].fd, held->controllers, '+')
	                : 0;

	return r < 0 ? error_sys(err, r, "cannot enable the cgroup controllers") : 0;
}

void cgroup_share(const struct cgroup_home *home, const char *name, uid_t uid, gid_t gid)
{
	/* If this fails, processes get in through the door instead, which is only slower. */
	if (home->version == 2 &&
	    fchownat(home->trees[0].fd, control_path(name, "cgroup.procs").text, uid, gid, 0) < 0)
		return;
}

int cgroup_remove(struct cgroup *group)
{
	int r = 0;

	for (size_t i = 0; group->home && i < group->home->tree_count; i++)
		if (unlinkat(group->home->trees[i].fd, group->name, AT_REMOVEDIR) < 0 &&
		    errno != ENOENT)
			r = last_errno();
	if (r == 0)
		group->home = NULL;
	return r;
}

static void remove_empty_children(int dir_fd)
{
	AUTO_DIR DIR *dir = dir_open(dir_fd, ".");

	for (struct dirent *entry; (entry = dir_next(dir));)
		if (entry->d_type == DT_DIR)
			unlinkat(dir_fd, entry->d_name, AT_REMOVEDIR);
}

void cgroup_claim_tidy(const struct cgroup_home *held, const char *name)
{
	char path[sizeof(struct control_path)];

	snprintf(path, sizeof(path), "../%s", name);
	for (size_t i = 0; i < held->tree_count; i++) {
		remove_empty_children(held->trees[i].fd);
		unlinkat(held->trees[i].fd, path, AT_REMOVEDIR);
	}
}

/* The lock speaks for an owner in another pid namespace; the pid, for one yet to take the lock. */
static void sweep_if_abandoned(int tree_fd, const char *name)
{
	struct span rest = span_of(name), digits;
	uint64_t pid;

	if (!span_take_prefix(&rest, CLAIM_PREFIX) || !span_take_until(&rest, '-', &digits) ||
	    rest.len != 8 || !span_to_u64(digits, &pid) || pid > INT32_MAX ||
	    kill((pid_t)pid, 0) == 0 || errno != ESRCH)
		return;

	AUTO_DIR DIR *dir = dir_open(tree_fd, name);
	if (!dir || flock(dirfd(dir), LOCK_EX | LOCK_NB) < 0)
		return;
	remove_empty_children(dirfd(dir));
	unlinkat(tree_fd, name, AT_REMOVEDIR);
}

void cgroup_home_sweep(const struct cgroup_home *home)
{
	for (size_t i = 0; i < home->tree_count; i++) {
		AUTO_DIR DIR *dir = dir_open(home->trees[i].fd, ".");

		for (struct dirent *entry; (entry = dir_next(dir));)
			if (entry->d_type == DT_DIR)
				sweep_if_abandoned(dirfd(dir), entry->d_name);
	}
}

static uint64_t get(const struct cgroup *group, enum limit limit, const char *file, const char *key)
{
	int tree_fd = group->home ? tree_of(group->home, limit) : -1;
	uint64_t value = 0;

	if (tree_fd >= 0)
		file_read_number(tree_fd, control_path(group->name, file).text, key, &value);
	return value;
}

void cgroup_read_usage(const struct cgroup *group, struct cgroup_usage *out)
{
	bool v2 = group->home && group->home->version == 2;

	out->oom_kills =
		get(group, LIMIT_MEMORY, v2 ? "memory.events" : "memory.oom_control", "oom_kill");
	out->peak_memory =
		get(group, LIMIT_MEMORY, v2 ? "memory.peak" : "memory.max_usage_in_bytes", "");
	out->refused_forks = get(group, LIMIT_PIDS, "pids.events", "max");
	out->processes = out->refused_forks ? get(group, LIMIT_PIDS, "pids.current", "") : 0;
}

bool cgroup_read_memory(const struct cgroup *group, uint64_t *used, uint64_t *cached)
{
	bool v2 = group->home && group->home->version == 2;
	uint64_t all =
		get(group, LIMIT_MEMORY, v2 ? "memory.current" : "memory.usage_in_bytes", "");
	uint64_t files = get(group, LIMIT_MEMORY, "memory.stat", v2 ? "file" : "cache");

	if (all == 0)
		return false;
	/* What is in /dev/shm cannot be dropped. */
	*cached = files - MIN(get(group, LIMIT_MEMORY, "memory.stat", "shmem"), files);
	*used = all - MIN(*cached, all);
	return true;
}

int cgroup_door_open(const struct cgroup *group, struct cgroup_door *out, struct error *err)
{
	const struct cgroup_home *home = group->home;

	*out = (struct cgroup_door){ .dir_fd = -1 };
	for (size_t i = 0; home && i < home->tree_count; i++) {
		/* A thread that moves itself through `tasks` takes no machine-wide lock. */
		const char *file = home->version == 2 ? "cgroup.procs" : "tasks";
		int fd = fd_open(home->trees[i].fd, control_path(group->name, file).text, O_WRONLY,
		                 0);

		if (fd < 0)
			return error_sys(err, fd, "cannot open the cgroup %s", group->name);
		fds_push(&out->entrances, fd);
		if (home->version == 2)
			out->dir_fd = fd_open(home->trees[i].fd, group->name, O_PATH, 0);
	}
	return 0;
}

void cgroup_door_done(struct cgroup_door *door)
{
	fd_close(&door->dir_fd);
	fds_done(&door->entrances);
}

int cgroup_enter(const struct cgroup_door *door)
{
	for (size_t i = 0; i < door->entrances.count; i++)
		if (write(door->entrances.items[i], "0", 1) < 0)
			return last_errno();
	return 0;
}
