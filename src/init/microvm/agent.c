/*
 * The agent's user namespace maps each id to itself, so that neither the disk nor a share need
 * translate any. Its root then has the kernel's uid 0, though none of its capabilities. That uid
 * owns parts of /proc, which are therefore covered; /sys and the machine's devices are not shown.
 */
#include "init/microvm/agent.h"

#include <linux/securebits.h>
#include <sys/prctl.h>
#include <sys/sysmacros.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/loop.h"
#include "base/path.h"
#include "init/init.h"
#include "init/microvm/files.h"
#include "init/microvm/guests.h"
#include "layers/host.h"

#define DEVICES "/stage/dev"
#define ID_MAP "0 0 4294967294\n"
#define UNMAPPED_UID 4294967294U

static pid_t agent_pid;
static struct creds agent_creds;
static struct watch status;
static struct handles handles = { -1, -1, -1, -1, -1 };

static int copy_device(const char *path)
{
	AUTO_FREE char *copy = xformat(DEVICES "/%s", path_name(path));
	struct stat st;

	if (stat(path, &st) < 0 || mknod(copy, S_IFCHR, st.st_rdev) < 0 || chmod(copy, 0666) < 0)
		return last_errno();
	return 0;
}

static int make_devices(void)
{
	AUTO_VIEW struct view common = { 0 };
	int r = path_make_folders(DEVICES "/pts", 0755);

	if (r == 0)
		r = path_make_folders(DEVICES "/shm", 0755);
	for (const char *const *device = common_devices; r == 0 && *device; device++)
		r = copy_device(*device);
	common_files_add(&common);
	for (size_t i = 0; r == 0 && i < common.count; i++) {
		const struct view_entry *entry = &common.entries[i];
		AUTO_FREE char *copy = xformat(DEVICES "/%s", path_name(entry->path));

		if (entry->kind == VIEW_LINK && path_within(entry->path, "/dev"))
			r = sys_result(symlink(entry->source, copy));
	}
	return r;
}

/* What only root may read is hidden, and all that it might write is read-only. */
static void cover_proc(struct view *view)
{
	AUTO_DIR DIR *proc = dir_open(AT_FDCWD, "/proc");
	struct stat st;
	uint64_t pid;

	for (struct dirent *entry; (entry = dir_next(proc));) {
		AUTO_FREE char *path = xformat("/proc/%s", entry->d_name);

		/* /proc/sys is sealed as at every level. */
		if (span_to_u64(span_of(entry->d_name), &pid) || strcmp(path, "/proc/sys") == 0 ||
		    lstat(path, &st) < 0 || S_ISLNK(st.st_mode))
			continue;
		bool is_secret = !S_ISDIR(st.st_mode) && !(st.st_mode & S_IROTH);
		if (is_secret || S_ISDIR(st.st_mode) || st.st_mode & S_IWUSR)
			view_add(view, VIEW_ALIAS, path, is_secret ? "/dev/null" : path)->mode =
				st.st_mode;
	}
}

static int add_mounts(struct view *view, struct span fields, struct error *err)
{
	struct span mount, volume;
	uint8_t tag;

	while (field_take(&fields, &tag, &mount)) {
		if (tag != ORDER_MOUNT || field_find(mount, FIELD_ID, &volume))
			continue;
		uint64_t flags = field_number(mount, FIELD_FLAGS, 0);
		AUTO_FREE char *path = field_text(mount, FIELD_PATH);
		if (!path || path[0] != '/')
			return error_set(err, -EPROTO, "the guest was given a mount with no path");

		AUTO_FREE char *source = xformat("%s%s", files_source(flags), path);
		struct view_entry *entry = view_add(view, VIEW_BIND, path, source);
		entry->flags = flags & ORDER_MOUNT_WRITABLE ? VIEW_WRITABLE : 0;
		entry->mode = (mode_t)(field_number(mount, FIELD_MODE, S_IFDIR) & S_IFMT) | 0755;
	}
	return 0;
}

static int build_view(struct view *view, struct span fields, struct error *err)
{
	int r = make_devices();

	if (r < 0)
		return error_sys(err, r, "cannot create the sandbox's devices");
	view->lower = xstrdup(FILES_ROOT);
	view->stays_writable = true;
	view_add(view, VIEW_BIND, "/dev", DEVICES)->flags = VIEW_DEVICE;
	view_add(view, VIEW_TMPFS, "/dev/shm", NULL)->bytes =
		field_number(fields, ORDER_SHM_BYTES, UNLIMITED);
	view_add(view, VIEW_DEVPTS, "/dev/pts", NULL);
	view_add(view, VIEW_PROC, "/proc", NULL);
	cover_proc(view);
	view_add(view, VIEW_BIND, "/proc/sys/kernel/random/boot_id", AGENT_BOOT_ID)->mode = S_IFREG;
	return add_mounts(view, fields, err);
}

/* A child that was root in its namespace would lose its capabilities as it took the agent's ids. */
static int spawn_as_stranger(const struct plan *plan, struct child *out, struct error *err)
{
	if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0) < 0 ||
	    SYS(setresuid, UNMAPPED_UID, UNMAPPED_UID, UNMAPPED_UID) < 0)
		return error_errno(err, "hutch-init cannot change its ids");

	int r = spawn_confined(plan, out, err);
	if (SYS(setresuid, 0, 0, 0) < 0)
		return error_errno(err, "hutch-init cannot take back its ids");
	return r;
}

static void on_status(struct watch *watch, uint32_t events)
{
	struct error err;
	int r = spawn_read_status(watch->fd, &handles, &err);

	if (r == -EAGAIN)
		return;
	watch_close(watch);
	/* A child that was killed half way says nothing, and sends no handles. */
	if (r == 0 && handles.proc_fd < 0)
		r = error_set(&err, -ECHILD,
		              "the sandbox was killed as it started; is --memory enough?");
	if (r == 0) {
		init_watch_agent(agent_pid);
		link_carry_out(init_link(), TAKE_FD(handles.dns_fd), TAKE_FD(handles.tcp_fd));
	}
	handles_done(&handles);
	steps_go_on(r < 0 ? &err : NULL);
}

static int start(struct plan plan, struct span fields, struct error *err)
{
	AUTO_VIEW struct view view = { 0 };
	AUTO_DOOR struct cgroup_door door;
	struct child child;

	if (guests_make_room(fields, &door, err) < 0 || build_view(&view, fields, err) < 0)
		return err->code;
	AUTO_CLOSE int socket_fd = init_make_agent_socket(&plan, err);
	if (socket_fd < 0)
		return socket_fd;

	plan.namespaces = SPAWN_ALL_NAMESPACES;
	plan.map = (struct id_map){ ID_MAP, ID_MAP, IDS_RESERVED };
	plan.view = &view;
	plan.cgroup = &door;
	plan.passed = (struct fds){ { socket_fd }, 1 };
	if (spawn_as_stranger(&plan, &child, err) < 0)
		return err->code;
	close(child.pidfd);
	agent_pid = child.pid;
	agent_creds = plan.creds;
	watch_start(&status, child.status_fd, EPOLLIN, on_status);
	return STEP_PENDING;
}

int agent_start(struct span fields, struct error *err)
{
	struct ordered_plan ordered;
	int r = orders_read_plan(fields, &ordered, err);

	if (r == 0)
		r = start(ordered.plan, fields, err);
	ordered_plan_done(&ordered);
	return r;
}

int agent_kill_others(struct span fields, struct error *err)
{
	return guests_kill_all_but(agent_pid, err);
}

int agent_join_files(void)
{
	AUTO_CLOSE int pidfd = SYS(pidfd_open, agent_pid, 0);
	int r = pidfd < 0 ? pidfd : SYS(setns, pidfd, CLONE_NEWNS);

	/* The capabilities stay, as spawn_as_stranger() has arranged. */
	if (r == 0)
		r = SYS(setresgid, agent_creds.gid, agent_creds.gid, agent_creds.gid);
	return r < 0 ? r : SYS(setresuid, agent_creds.uid, agent_creds.uid, agent_creds.uid);
}
