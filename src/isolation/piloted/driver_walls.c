#include "isolation/piloted/driver_walls.h"

#include <string.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "confine/mounts.h"
#include "layers/host.h"

#define KVM "/dev/kvm"
#define HELD_PROGRAMS GUEST_PROGRAMS "/vm/programs"
#define HELD_NODES GUEST_PROGRAMS "/vm/dev"
#define ROOT_BYTES MIB
#define TMP_BYTES (16 * MIB)

/* Mount points cannot be made among the programs, so those appear as links. */
static int add_programs(struct view *view, const char *programs, struct error *err)
{
	AUTO_DIR DIR *dir = dir_open(AT_FDCWD, programs);

	for (struct dirent *entry; (entry = dir_next(dir));) {
		AUTO_FREE char *path = path_resolve(GUEST_PROGRAMS, entry->d_name);
		AUTO_FREE char *target = path_resolve(HELD_PROGRAMS, entry->d_name);

		view_add(view, VIEW_LINK, path, target);
	}
	return view_add_bind(view, HELD_PROGRAMS, programs, VIEW_CALLERS, err);
}

int driver_view_begin(struct view *view, const struct driver_site *site, struct error *err)
{
	static const struct account user = { "driver", "/tmp", GUEST_ID, GUEST_ID };
	bool is_runsc = site->level == LEVEL_GVISOR;
	int r = host_template_add(view, &user, err);

	view->root_bytes = ROOT_BYTES;
	view_add(view, VIEW_TMPFS, "/tmp", NULL)->bytes = TMP_BYTES;
	/* runsc mounts others, which the kernel allows only where one is in plain view. */
	view_add(view, VIEW_PROC, "/proc", NULL)->flags = is_runsc ? VIEW_UNSEALED : 0;
	if (is_runsc)
		view_add(view, VIEW_BIND, DRIVER_ROOT, "/")->flags = VIEW_OF_LEADER;
	if (!site->own)
		view_add(view, VIEW_TMPFS, DRIVER_OWN, NULL)->bytes = site->file_bytes;
	else if (r == 0)
		r = view_add_bind(view, DRIVER_OWN, site->own, VIEW_WRITABLE, err);
	if (r == 0 && site->from)
		r = view_add_bind(view, DRIVER_FROM, site->from, 0, err);
	return r < 0 ? r : add_programs(view, site->programs, err);
}

int driver_view_add_runner(struct view *view, const struct host_runner *runner,
                           const struct ids *ids, struct error *err)
{
	const mode_t for_all = S_IROTH | S_IWOTH;
	size_t first = view->count;
	int r = runner_add_to_view(runner, view, err);

	/* An ordinary user's driver has that user's id and groups, and so the same rights. */
	for (size_t i = first; r == 0 && ids->kind == IDS_RESERVED && i < view->count; i++) {
		struct view_entry *entry = &view->entries[i];

		if (strcmp(entry->path, KVM) != 0 || (entry->mode & for_all) == for_all)
			continue;
		/* To fail now, while that costs only this level. */
		AUTO_CLOSE int trial_fd = mounts_copy_node(entry, err);
		if (trial_fd < 0)
			return trial_fd;
		free(TAKE(entry->path, xstrdup(HELD_NODES)));
		entry->flags = VIEW_NODE_COPY | VIEW_DEVICE;
		entry->mode = S_IFDIR | 0755;
		view_add(view, VIEW_LINK, KVM, HELD_NODES "/kvm");
		break;
	}
	return r;
}

/* runsc builds walls of its own, for which it needs capabilities in a namespace of its own. */
static void empower_for_runsc(struct plan *driver, const struct plan *pilot)
{
	driver->creds.bounding = driver->creds.held = creds_builder(false).held;
	driver->creds.uid = pilot->creds.uid;
	driver->creds.gid = pilot->creds.gid;
	driver->creds.set_groups = pilot->creds.set_groups;
	driver->filter = pilot->filter == FILTER_JOINING_SETID ? FILTER_RUNSC_SETID : FILTER_RUNSC;
	/* All of a guest's memory is one file to it. */
	driver->rlimits.file_bytes = UNLIMITED;
}

int driver_walls_amend(struct driver_walls *walls, struct plan *plan, const struct view *view,
                       const struct driver_site *site, struct creds creds, int control_fd,
                       struct error *err)
{
	static char *const driver_argv[] = { GUEST_PROGRAMS "/hutch-driver", NULL };
	static char *const once[] = { PILOT_PROGRAM, "channel", NULL };
	static char *const listening[] = { PILOT_PROGRAM, "listen", NULL };

	walls->pilots_fd = -1;
	/* A pilot has a descriptor for each of the guest's connections, and runsc for each file. */
	plan->rlimits.open_files = UNLIMITED - 1;
	/* A driver owns its image's files, which it shares with other sandboxes and with a seed. */
	plan->forbids_leases = true;
	walls->plan = (struct plan){
		.view = view,
		.rlimits = plan->rlimits,
		.filter = FILTER_PLAIN,
		.creds = creds,
		.argv = driver_argv,
		.envp = plan->envp,
		.passed = { { -1 }, 1 },
	};
	walls->plan.rlimits.file_bytes = site->file_bytes;
	if (site->level == LEVEL_GVISOR)
		empower_for_runsc(&walls->plan, plan);

	int r = socket_pair(SOCK_SEQPACKET, &walls->pilots_fd, &walls->plan.passed.items[0]);
	if (r < 0)
		return error_sys(err, r, "cannot connect the sandbox's pilot to its driver");
	plan->argv = strcmp(plan->argv[1], "listen") == 0 ? listening : once;
	plan->passed = (struct fds){ { plan->passed.items[0], control_fd, walls->pilots_fd }, 3 };
	plan->companion = &walls->plan;
	return 0;
}

void driver_walls_done(struct driver_walls *walls)
{
	if (walls->plan.passed.count > 0)
		fd_close(&walls->pilots_fd);
	fds_done(&walls->plan.passed);
}

unsigned driver_walls_proc_flags(enum level level)
{
	return level == LEVEL_GVISOR ? VIEW_NESTING : 0;
}
