/*
 * Finding a cgroup to create ours in.
 *
 * Under v1 it is the one that we are in, for each controller where we may write to it. Under v2 a
 * cgroup cannot both hold processes and give controllers to its children, so these are tried:
 *   1. our own, if it is the root or we are alone in it (we then step aside into a child);
 *   2. its parent, if that was delegated to us;
 *   3. a new delegated scope, asked of systemd.
 * The last two leave our own cgroup, so they are not used where that would shed one of its limits.
 */
#include <linux/magic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/program.h"
#include "base/text.h"
#include "confine/cgroup.h"

#define MOUNT_POINT "/sys/fs/cgroup"
#define ASIDE "hutch.self"
#define BUSCTL "/usr/bin/busctl"
#define SYSTEMD_WAIT_MS 5000
#define OWN_ROUTE "beneath hutch's own cgroup"
#define SCOPE_ROUTE "in a scope that systemd delegates"
#define NO_ROUTE "no cgroup is writable"

static unsigned parse_controllers(struct span names, char separator)
{
	unsigned controllers = 0;
	struct span name;

	while (span_take_item(&names, separator, &name))
		for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
			if (cgroup_controller_name(limit) &&
			    span_is(name, cgroup_controller_name(limit)))
				controllers |= CONTROLLER(limit);
	return controllers;
}

static struct span first_line(int dir_fd, const char *file, struct buf *text)
{
	struct span line = SPAN("");

	file_read(dir_fd, file, text, 64 * KIB);
	span_take_item(&(struct span){ buf_span(text).data, buf_len(text) }, '\n', &line);
	return line;
}

static unsigned read_controllers(int dir_fd, const char *file)
{
	AUTO_BUF struct buf text = { 0 };

	return parse_controllers(first_line(dir_fd, file, &text), ' ');
}

static int open_writable(const char *path)
{
	return faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) < 0
	               ? -EACCES
	               : fd_open(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0);
}

static void add_tree(struct cgroup_home *home, int version, int fd, unsigned controllers)
{
	home->version = version;
	home->controllers |= controllers;
	home->trees[home->tree_count++] = (struct cgroup_tree){ fd, controllers };
}

static void find_v1(struct cgroup_home *home, unsigned wanted)
{
	AUTO_BUF struct buf text = { 0 };
	struct span line, number, names;

	file_read(AT_FDCWD, "/proc/self/cgroup", &text, 64 * KIB);
	for (struct span rest = buf_span(&text); span_take_item(&rest, '\n', &line);) {
		if (!span_take_until(&line, ':', &number) || !span_take_until(&line, ':', &names))
			continue;
		unsigned controllers = parse_controllers(names, ',') & wanted & ~home->controllers;
		if (!controllers)
			continue;
		AUTO_FREE char *path = xformat(MOUNT_POINT "/%.*s%.*s", (int)names.len, names.data,
		                               (int)line.len, line.data);
		int fd = open_writable(path);
		if (fd < 0)
			continue;
		add_tree(home, 1, fd, controllers);
		home->route = OWN_ROUTE;
	}
}

static char *own_v2_path(void)
{
	AUTO_BUF struct buf text = { 0 };
	struct span line;

	file_read(AT_FDCWD, "/proc/self/cgroup", &text, 64 * KIB);
	for (struct span rest = buf_span(&text); span_take_item(&rest, '\n', &line);)
		if (span_take_prefix(&line, "0::") && span_find(line, SPAN("/..")) == SIZE_MAX)
			return xformat(MOUNT_POINT "%.*s", (int)line.len, line.data);
	return NULL;
}

static bool is_alone_in(int dir_fd)
{
	AUTO_BUF struct buf members = { 0 };
	AUTO_FREE char *self = xformat("%d\n", getpid());

	return file_read(dir_fd, "cgroup.procs", &members, 64) == 0 &&
	       span_is(buf_span(&members), self);
}

static void step_back(int dir_fd)
{
	file_write(dir_fd, "cgroup.procs", "0");
	unlinkat(dir_fd, ASIDE, AT_REMOVEDIR);
}

/* Takes `path` as the home, if its children have, or can be given, a wanted controller. */
static bool try_v2(struct cgroup_home *home, const char *path, unsigned wanted)
{
	AUTO_CLOSE int fd = open_writable(path);
	unsigned offered = fd < 0 ? 0 : read_controllers(fd, "cgroup.controllers") & wanted;

	if (!offered || faccessat(fd, "cgroup.procs", W_OK, AT_EACCESS) < 0)
		return false;
	if ((read_controllers(fd, "cgroup.subtree_control") & offered) != offered) {
		bool is_root = faccessat(fd, "cgroup.type", F_OK, 0) < 0;
		AUTO_BUF struct buf members = { 0 };

		if (!is_root && first_line(fd, "cgroup.procs", &members).len > 0) {
			if (!is_alone_in(fd) || (mkdirat(fd, ASIDE, 0755) < 0 && errno != EEXIST))
				return false;
			home->stepped_aside = true;
		}
		if ((home->stepped_aside && file_write(fd, ASIDE "/cgroup.procs", "0") < 0) ||
		    cgroup_switch_controllers(fd, offered, '+') < 0) {
			if (TAKE(home->stepped_aside, false))
				step_back(fd);
			return false;
		}
	}
	add_tree(home, 2, TAKE_FD(fd), offered);
	return true;
}

static bool has_limit(const char *path, const char *file)
{
	AUTO_FREE char *control = xformat("%s/%s", path, file);
	uint64_t limit;

	return file_read_number(AT_FDCWD, control, "", &limit);
}

/* Returns the scope's folder, once we have been moved into it. */
static char *ask_systemd(void)
{
	char unique[9];

	if (access("/run/systemd/system", F_OK) < 0)
		return NULL;
	text_random(unique, sizeof(unique), ALPHABET_ID);
	AUTO_FREE char *pid = xformat("%d", getpid());
	AUTO_FREE char *unit = xformat("hutch-%s.scope", unique);
	/* clang-format off */
	const char *argv[] = {
		BUSCTL, geteuid() == 0 ? "--system" : "--user", "--timeout=5", "call",
		"org.freedesktop.systemd1", "/org/freedesktop/systemd1",
		"org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))",
		unit, "fail", "3",
		"PIDs", "au", "1", pid,
		"Delegate", "b", "true",
		"CollectMode", "s", "inactive-or-failed",
		"0", NULL,
	};
	/* clang-format on */

	if (program_run((char **)argv, true) != 0)
		return NULL;
	for (int waited_ms = 0; waited_ms < SYSTEMD_WAIT_MS; waited_ms++) {
		AUTO_FREE char *path = own_v2_path();

		if (path && strcmp(path_name(path), unit) == 0)
			return TAKE_PTR(path);
		usleep(1000);
	}
	return NULL;
}

static bool try_scope(struct cgroup_home *home, unsigned wanted)
{
	AUTO_FREE char *scope = ask_systemd();

	if (!scope || !try_v2(home, scope, wanted))
		return false;
	home->stepped_aside = false; /* systemd removes the scope once it is empty */
	return true;
}

static bool is_limited(const char *path)
{
	return has_limit(path, "memory.max") || has_limit(path, "cpu.max");
}

/* Returns the route. */
static const char *find_v2(struct cgroup_home *home, unsigned wanted)
{
	AUTO_FREE char *own = own_v2_path();

	if (!own)
		return NO_ROUTE;
	if (try_v2(home, own, wanted))
		return OWN_ROUTE;
	if (is_limited(own))
		return "hutch's own cgroup is shared or not writable, and leaving it would shed "
		       "its "
		       "limits";

	/* A slice is writable by its user, but only systemd may arrange it. */
	AUTO_FREE char *parent = path_parent(own);
	if (path_within(parent, MOUNT_POINT) && !span_ends_with(span_of(parent), ".slice") &&
	    !span_ends_with(span_of(own), ".scope") && !has_limit(own, "pids.max") &&
	    try_v2(home, parent, wanted))
		return "beside hutch's own cgroup, in its delegated parent";

	return try_scope(home, wanted) ? SCOPE_ROUTE
	                               : "no cgroup is writable, and systemd delegates none";
}

void cgroup_home_find(struct cgroup_home *home, unsigned wanted)
{
	struct statfs fs;

	*home = (struct cgroup_home){ .route = NO_ROUTE };
	if (!wanted || statfs(MOUNT_POINT, &fs) < 0)
		return;
	if (fs.f_type == CGROUP2_SUPER_MAGIC)
		home->route = find_v2(home, wanted);
	else
		find_v1(home, wanted);
}

/* systemd cannot start a service in a cgroup that still gives controllers to its children. */
void cgroup_home_find_lasting(struct cgroup_home *home, unsigned wanted)
{
	AUTO_FREE char *own = own_v2_path();

	*home = (struct cgroup_home){ .route = SCOPE_ROUTE };
	if (!own || !span_ends_with(span_of(own), ".service") ||
	    access(MOUNT_POINT "/cgroup.controllers", F_OK) < 0 || is_limited(own) ||
	    !try_scope(home, wanted))
		cgroup_home_find(home, wanted);
}

void cgroup_home_done(struct cgroup_home *home)
{
	if (home->stepped_aside &&
	    cgroup_switch_controllers(home->trees[0].fd, home->controllers, '-') == 0)
		step_back(home->trees[0].fd);
	for (size_t i = 0; i < home->tree_count; i++)
		fd_close(&home->trees[i].fd);
	*home = (struct cgroup_home){ 0 };
}
