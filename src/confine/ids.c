#include "confine/ids.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/accounts.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/program.h"
#include "base/strv.h"

/* Above the ranges of useradd and of systemd's containers, and below 2^31. */
#define RESERVED_BASE 0x70480000U
#define NEWUIDMAP "/usr/bin/newuidmap"
#define NEWGIDMAP "/usr/bin/newgidmap"

static bool take_number(struct span *line, uint64_t *out)
{
	struct span digits;

	*line = span_trim(*line);
	return span_take_item(line, ' ', &digits) && span_to_u64(digits, out);
}

/* Root in a container may have been given too few ids. */
static bool reserved_range_is_ours(void)
{
	AUTO_BUF struct buf map = { 0 };
	uint64_t first, outer, count;
	struct span line;

	file_read(AT_FDCWD, "/proc/self/uid_map", &map, 64 * KIB);
	for (struct span rest = buf_span(&map); span_take_item(&rest, '\n', &line);)
		if (take_number(&line, &first) && take_number(&line, &outer) &&
		    take_number(&line, &count) && first <= RESERVED_BASE &&
		    first + count >= RESERVED_BASE + IDS_PER_RANGE)
			return true;
	return false;
}

static bool find_subordinate(const char *path, const char *name, uid_t uid, unsigned *base)
{
	AUTO_BUF struct buf text = { 0 };
	struct span line, owner, start;
	uint64_t number, first, count;

	file_read(AT_FDCWD, path, &text, 16 * MIB);
	for (struct span rest = buf_span(&text); span_take_item(&rest, '\n', &line);) {
		if (span_take_until(&line, ':', &owner) && span_take_until(&line, ':', &start) &&
		    (span_is(owner, name) || (span_to_u64(owner, &number) && number == uid)) &&
		    span_to_u64(start, &first) && span_to_u64(line, &count) &&
		    count >= IDS_PER_RANGE - 1 && first < UINT32_MAX - IDS_PER_RANGE) {
			*base = (unsigned)first;
			return true;
		}
	}
	return false;
}

static bool has_subordinate_range(struct ids *ids)
{
	struct account account = { 0 };

	if (account_find_id(ids->uid, &account) < 0)
		snprintf(account.name, sizeof(account.name), "%s", getenv("USER") ?: ":");
	return access(NEWUIDMAP, X_OK) == 0 && access(NEWGIDMAP, X_OK) == 0 &&
	       prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 0 &&
	       find_subordinate("/etc/subuid", account.name, ids->uid, &ids->uid_base) &&
	       find_subordinate("/etc/subgid", account.name, ids->uid, &ids->gid_base);
}

int ids_find(bool want_range, struct ids *out, struct error *err)
{
	struct stat of_kernel;

	*out = (struct ids){ .kind = IDS_SINGLE, .uid = geteuid(), .gid = getegid() };
	if (out->uid == 0 && reserved_range_is_ours()) {
		out->kind = IDS_RESERVED;
		out->uid_base = out->gid_base = RESERVED_BASE;
		return 0;
	}
	if (stat("/proc/version", &of_kernel) < 0)
		return error_errno(err, "/proc must be mounted");
	/* Files of another namespace's users all show as `nobody`'s, which proves nothing. */
	if (of_kernel.st_uid == out->uid && out->uid != 65534)
		return error_set(
			err, -EPERM,
			"this is the host's root, in a user namespace with no id to spare "
			"for a sandbox; run hutch outside that namespace, or as another user");
	if (want_range && has_subordinate_range(out))
		out->kind = IDS_SUBORDINATE;
	else
		out->uid_base = out->gid_base = 0;
	return 0;
}

/* A whole range in three lines: the ids below `user`, `user`, and those above. */
static void format_range(char out[128], unsigned below, unsigned user, unsigned above)
{
	snprintf(out, 128, "0 %u %u\n%u %u 1\n%u %u %u\n", below, GUEST_ID, GUEST_ID, user,
	         GUEST_ID + 1, above, IDS_PER_RANGE - GUEST_ID - 1);
}

static struct id_map map_one(unsigned uid, unsigned host_uid, unsigned gid, unsigned host_gid)
{
	struct id_map map = { .kind = IDS_SINGLE };

	snprintf(map.users, sizeof(map.users), "%u %u 1\n", uid, host_uid);
	snprintf(map.groups, sizeof(map.groups), "%u %u 1\n", gid, host_gid);
	return map;
}

struct id_map id_map_outer(const struct ids *ids)
{
	struct id_map map = { .kind = ids->kind };
	unsigned uids = ids->uid_base, gids = ids->gid_base;

	if (ids->kind == IDS_SINGLE)
		return map_one(0, ids->uid, 0, ids->gid);
	if (ids->kind == IDS_RESERVED) {
		format_range(map.users, uids, uids + GUEST_ID, uids + GUEST_ID + 1);
		format_range(map.groups, gids, gids + GUEST_ID, gids + GUEST_ID + 1);
	} else {
		/* Without idmapped mounts, only thus can `user` use the caller's files. */
		format_range(map.users, uids, ids->uid, uids + GUEST_ID);
		format_range(map.groups, gids, ids->gid, gids + GUEST_ID);
	}
	return map;
}

struct id_map id_map_as_caller(const struct ids *ids)
{
	return ids->kind == IDS_RESERVED ? id_map_outer(ids)
	                                 : map_one(ids->uid, ids->uid, ids->gid, ids->gid);
}

struct id_map id_map_inner(bool has_range, uid_t uid, gid_t gid)
{
	return has_range ? id_map_outer(&(struct ids){ .kind = IDS_RESERVED })
	                 : map_one(uid, 0, gid, 0);
}

/* As id_map_outer() has it for a subordinate range, but that `guest` and `user` change places. */
static void format_swapped(char out[ID_MAP_SIZE], unsigned base, unsigned caller, unsigned guest)
{
	unsigned low = MIN(guest, GUEST_ID), high = MAX(guest, GUEST_ID);
	const unsigned cuts[] = { 0, low, low + 1, MAX(high, low + 1), high + 1, IDS_PER_RANGE };
	size_t len = 0;

	for (size_t i = 0; i + 1 < ARRAY_LEN(cuts); i++) {
		unsigned first = cuts[i], stored = first == GUEST_ID ? guest : first;

		if (cuts[i + 1] > first)
			len += (size_t)snprintf(
				out + len, ID_MAP_SIZE - len, "%u %u %u\n", first,
				first == guest ? caller : base + stored - (stored > GUEST_ID),
				cuts[i + 1] - first);
	}
}

struct id_map id_map_as_user(const struct ids *ids, uid_t uid, gid_t gid)
{
	struct id_map map = { .kind = ids->kind };

	if (ids->kind != IDS_SUBORDINATE)
		return ids->kind == IDS_RESERVED ? id_map_outer(ids)
		                                 : map_one(uid, ids->uid, gid, ids->gid);
	format_swapped(map.users, ids->uid_base, ids->uid, uid);
	format_swapped(map.groups, ids->gid_base, ids->gid, gid);
	return map;
}

static unsigned id_of_guest(enum ids_kind kind, unsigned id, unsigned base, unsigned caller)
{
	unsigned guest = id - base + (kind == IDS_SUBORDINATE && id - base >= GUEST_ID);

	if (kind == IDS_SUBORDINATE && id == caller)
		return GUEST_ID;
	return kind != IDS_SINGLE && id >= base && guest < IDS_PER_RANGE ? guest : 0;
}

void ids_of_guest(const struct ids *ids, const struct stat *st, uid_t *uid, gid_t *gid)
{
	*uid = id_of_guest(ids->kind, st->st_uid, ids->uid_base, ids->uid);
	*gid = id_of_guest(ids->kind, st->st_gid, ids->gid_base, ids->gid);
}

static int write_with_helper(const char *helper, pid_t pid, const char *map, struct error *err)
{
	AUTO_STRV struct strv argv = { 0 };
	struct span line, number;

	strv_add(&argv, helper);
	strv_push(&argv, xformat("%d", pid));
	for (struct span rest = span_of(map); span_take_item(&rest, '\n', &line);)
		while (span_take_item(&line, ' ', &number))
			strv_push(&argv, span_dup(number));
	if (program_run(argv.items, false) != 0)
		return error_set(err, -EPERM,
		                 "%s refused this user's subordinate ids; check /etc/subuid and "
		                 "/etc/subgid",
		                 helper);
	return 0;
}

int id_map_write(const struct id_map *map, pid_t pid, struct error *err)
{
	char path[32];
	int r;

	if (map->kind == IDS_SUBORDINATE) {
		r = write_with_helper(NEWUIDMAP, pid, map->users, err);
		return r < 0 ? r : write_with_helper(NEWGIDMAP, pid, map->groups, err);
	}
	snprintf(path, sizeof(path), "/proc/%d", pid);
	AUTO_CLOSE int dir = fd_open(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0);
	r = dir < 0 ? dir : file_write(dir, "uid_map", "%s", map->users);
	if (r == 0 && map->kind == IDS_SINGLE)
		r = file_write(dir, "setgroups", "deny");
	if (r == 0)
		r = file_write(dir, "gid_map", "%s", map->groups);
	return r < 0 ? error_sys(err, r, "cannot give the sandbox its user ids") : 0;
}

static int repeat_map(pid_t pid, const char *name)
{
	char path[48], own[2 * ID_MAP_SIZE], same[2 * ID_MAP_SIZE] = "";
	uint64_t first, outer, count;
	struct span line;

	snprintf(path, sizeof(path), "/proc/self/%s", name);
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_RDONLY, 0);
	int len = fd < 0 ? fd : sys_result(read(fd, own, sizeof(own)));
	if (len < 0)
		return len;
	for (struct span rest = { own, (size_t)len }; span_take_item(&rest, '\n', &line);)
		if (take_number(&line, &first) && take_number(&line, &outer) &&
		    take_number(&line, &count))
			snprintf(same + strlen(same), sizeof(same) - strlen(same), "%u %u %u\n",
			         (unsigned)first, (unsigned)first, (unsigned)count);
	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	return file_write(AT_FDCWD, path, "%s", same);
}

int id_map_write_same(pid_t pid)
{
	return repeat_map(pid, "uid_map") ?: repeat_map(pid, "gid_map");
}

static void format_mount_map(char out[128], unsigned owner, unsigned base, unsigned guest)
{
	int len = snprintf(out, 128, "%u %u 1\n", owner, base + guest);

	/* The sandbox's other ids stay what they are, so that they too can create files. */
	if (owner >= base && owner < base + IDS_PER_RANGE)
		return;
	if (guest > 0)
		len += snprintf(out + len, 128 - (size_t)len, "%u %u %u\n", base, base, guest);
	if (guest + 1 < IDS_PER_RANGE)
		snprintf(out + len, 128 - (size_t)len, "%u %u %u\n", base + guest + 1,
		         base + guest + 1, IDS_PER_RANGE - guest - 1);
}

static int wait_to_be_killed(void *unused)
{
	syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
	syscall(SYS_ppoll, NULL, 0, &(struct timespec){ .tv_sec = 10 }, NULL, 0);
	return 0;
}

int ids_open_namespace(pid_t pid, struct error *err)
{
	AUTO_FREE char *path = xformat("/proc/%d/ns/user", pid);
	int fd = fd_open(AT_FDCWD, path, O_RDONLY, 0);

	return fd < 0 ? error_sys(err, fd, "cannot open %s", path) : fd;
}

int ids_open_new_namespace(const struct id_map *map, struct error *err)
{
	static char stack[32 * KIB] __attribute__((aligned(16)));

	/* A namespace is born only with a process. Sharing our memory makes that one cheap. */
	pid_t pid = clone_on_stack(wait_to_be_killed, stack, sizeof(stack),
	                           CLONE_NEWUSER | CLONE_VM | CLONE_FILES | SIGCHLD, NULL);
	if (pid < 0)
		return error_errno(err, "cannot create a user namespace");
	int fd = id_map_write(map, pid, err);
	if (fd == 0)
		fd = ids_open_namespace(pid, err);
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	return fd;
}

int ids_open_mount_mapping(const struct ids *ids, uid_t owner, gid_t group, uid_t uid, gid_t gid,
                           struct error *err)
{
	struct id_map map = { .kind = IDS_RESERVED };

	format_mount_map(map.users, owner, ids->uid_base, uid);
	format_mount_map(map.groups, group, ids->gid_base, gid);
	return ids_open_new_namespace(&map, err);
}
