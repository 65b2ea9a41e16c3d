/* A run's machine: our own child, with a root and scratch space that exist only in its memory. */
#include <stdio.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/path.h"
#include "base/program.h"
#include "confine/landlock.h"
#include "isolation/piloted/driver_walls.h"
#include "isolation/piloted/level.h"
#include "isolation/process/layer_gauge.h"
#include "isolation/process/machine.h"
#include "isolation/process/process.h"
#include "isolation/process/run_template.h"
#include "isolation/process/shown.h"
#include "layers/devices.h"
#include "layers/host.h"
#include "layers/toolchains.h"
#include "project/guard.h"

/* The generated /etc shares the root's tmpfs, and should not count against the guest. */
#define ROOT_OVERHEAD (32 * KIB)

struct direct {
	struct isolation base;
	struct ids ids;
	const struct policy *policy;
	struct run_template template; /* zeroed for `host` */
	struct view view, setup_view;
	struct guard *guard;
	struct layer_gauge gauge;
	int setup_root_fd;
	struct cgroup_home home, held;
	struct host_runner runner; /* zeroed at the `process` level */
	struct fitting fitting;
	struct process_machine machine;
	pid_t pid;
};

static void describe_caller(const struct ids *ids, const char *home, struct account *out)
{
	static const char *const unfit[] = { "/proc", "/dev", "/sys", "/etc" };
	bool fit = strcmp(home, "/") != 0 && !host_template_shows(home) && !strpbrk(home, ":\n");

	if (account_find_id(ids->uid, out) < 0)
		snprintf(out->name, sizeof(out->name), "%s", ids->uid == 0 ? "root" : "user");
	out->uid = ids->uid;
	out->gid = ids->kind == IDS_RESERVED ? 0 : ids->gid;
	ARRAY_EACH(folder, unfit)
		fit = fit && !path_within(home, *folder);
	/* At the same path as outside, where toolchains expect to find themselves. */
	snprintf(out->home, sizeof(out->home), "%s", fit ? home : "/home/user");
}

static int add_toolchains(struct direct *direct, struct view *view, const struct policy *policy,
                          struct error *err)
{
	struct toolchains found;
	int r = 0;

	toolchains_find(&found, policy->context->env, policy->context->home);
	for (size_t i = 0; r == 0 && i < found.shown.count; i++) {
		const char *path = found.shown.items[i];

		if (!policy_mount_at(policy, path))
			r = view_add_bind(view, path, path, VIEW_CALLERS, err);
	}
	for (size_t i = 0; r == 0 && i < found.masked.count; i++)
		if (!policy_mount_at(policy, found.masked.items[i]))
			r = view_add_bind(view, found.masked.items[i], "/dev/null", VIEW_DEVICE,
			                  err);
	env_merge(&direct->base.env, &found.env);
	toolchains_done(&found);
	return r;
}

static int add_outputs(struct view *view, const struct policy *policy, struct error *err)
{
	for (size_t i = 0; i < policy->output_count; i++) {
		const char *path = policy->outputs[i].path;
		const struct policy_mount *mount = policy_mount_at(policy, path);

		if (mount && !mount->writable && !mount->layered)
			return error_set(err, -EROFS,
			                 "--out %s lies in %s, which is read-only; name a path "
			                 "outside it, such as /out",
			                 path, mount->dest);
		/* Within /tmp it need not be a mount, so it can be renamed or removed. */
		if (!mount && strcmp(path, "/tmp") != 0)
			view_add(view, path_within(path, "/tmp") ? VIEW_FOLDER : VIEW_SCRATCH, path,
			         NULL);
	}
	return 0;
}

static int add_setup_files(struct view *view, const struct policy *policy, const char *home,
                           struct error *err)
{
	int r = 0;

	for (size_t i = 0; r == 0 && i < policy->setup.files.count; i++) {
		const struct policy_mount file = { .source = policy->setup.files.items[i],
			                           .real_source =
			                                   policy->setup.real_files.items[i] };
		AUTO_FREE char *dest = path_resolve(home, path_name(file.source));

		r = shown_add(view, policy, &file, dest, err);
	}
	return r;
}

static void add_files(struct view *view, const struct policy *policy, const char *home)
{
	for (size_t i = 0; i < policy->file_count; i++) {
		const struct policy_file *file = &policy->files[i];
		AUTO_FREE char *path = path_resolve(home, file->path);

		if (path_within(path, home) || !policy->template)
			view_add(view, VIEW_FILE, path, file->text)->flags =
				path_within(path, home) ? VIEW_IF_FREE : 0;
	}
}

static int add_template(struct direct *direct, struct view *view, const struct account *caller,
                        struct error *err)
{
	const struct policy *policy = direct->policy;
	uint64_t disk = policy->limits.of[LIMIT_DISK];

	view->root_bytes = disk == UNLIMITED ? disk : disk + ROOT_OVERHEAD;
	if (policy->template)
		return run_template_add(&direct->template, policy, view, err);

	int r = host_template_add(view, caller, err);
	egress_add_trust(direct->base.egress, view);
	view_add_folder(view, VIEW_SCRATCH, "/tmp", 01777);
	view_add_folder(view, VIEW_SCRATCH, "/var/tmp", 01777);
	view_add_folder(view, VIEW_SCRATCH, "/dev/shm", 01777);
	if (!policy->kept_home)
		view_add_folder(view, VIEW_SCRATCH, caller->home, 0700);
	return r;
}

static int build_view(struct direct *direct, bool for_setup, const struct account *caller,
                      struct error *err)
{
	const struct policy *policy = direct->policy;
	struct view *view = for_setup ? &direct->setup_view : &direct->view;
	AUTO_FREE char *libexec = NULL;
	int r = program_find_libexec(&libexec, err);

	if (r < 0 || (r = add_template(direct, view, caller, err)) < 0)
		return r;
	if (policy->kept_home &&
	    (r = view_add_bind(view, caller->home, policy->kept_home,
	                       VIEW_CALLERS | VIEW_WRITABLE | VIEW_KEPT, err)) < 0)
		return r;
	add_files(view, policy, caller->home);
	view_add(view, VIEW_DEVPTS, "/dev/pts", NULL);
	view_add(view, VIEW_PROC, "/proc", NULL)->flags = driver_walls_proc_flags(policy->level);

	AUTO_FREE char *programs = path_resolve(libexec, "guest");
	r = for_setup ? add_setup_files(view, policy, caller->home, err)
	              : add_outputs(view, policy, err);
	if (r == 0)
		r = view_add_bind(view, GUEST_PROGRAMS, programs, VIEW_CALLERS, err);
	if (r == 0 && !policy->template)
		r = add_toolchains(direct, view, policy, err);
	if (r == 0 && policy->gpu)
		r = devices_add_gpu(view, err);
	for (size_t i = 0; r == 0 && i < policy->devices.count; i++)
		r = devices_add(view, policy->devices.items[i], err);
	for (size_t i = 0; r == 0 && !for_setup && i < policy->mount_count; i++)
		r = shown_add(view, policy, &policy->mounts[i], policy->mounts[i].dest, err);
	if (!policy->template)
		host_template_add_socket_folder(view);
	return r < 0 || for_setup ? r : guard_new(policy, view, &direct->guard, err);
}

static bool layer_is_full(struct monitor *monitor)
{
	struct direct *direct = CONTAINER_OF(monitor, struct direct, machine.monitor);
	const char *layer = direct->policy->layer, *root = direct->template.on_disk.path;
	uint64_t limit = monitor->limits.of[LIMIT_DISK];

	return (layer && layer_gauge_is_full(&direct->gauge, layer, limit)) ||
	       (root && layer_gauge_is_full(&direct->template.gauge, root, limit));
}

static bool writes_to_disk(const struct direct *direct)
{
	return direct->policy->layer || direct->template.on_disk.path;
}

static void on_guard_failed(void *owner, const struct error *err)
{
	struct process_machine *machine = owner;

	machine->failure = *err;
	process_machine_stop(&machine->base);
}

static int start_guard(struct process_machine *machine, struct error *err)
{
	struct direct *direct = CONTAINER_OF(machine, struct direct, machine);

	return guard_start(direct->guard, machine->monitor.handles.proc_fd, machine->exit.fd,
	                   on_guard_failed, machine, err);
}

static void clean_up(struct process_machine *machine)
{
	struct direct *direct = CONTAINER_OF(machine, struct direct, machine);

	waitpid(direct->pid, NULL, 0);
	/* What a set-up phase wrote is charged to this cgroup, so the next machine gets the same.
	 */
	if (!machine->is_setup) {
		cgroup_remove(&machine->cgroup);
		direct->base.findings = guard_finish(direct->guard);
	}
	machine->events->removed(machine->owner);
}

static void describe_boot(struct direct *direct, const struct plan *agent)
{
	struct buf *boot = &direct->machine.boot;
	const struct limits *limits = &direct->machine.limits;

	piloted_describe_boot(boot, &direct->runner, &direct->fitting, limits, agent);
	field_add_number(boot, ORDER_FLAGS, ORDER_REPORTS_STUCK);
	field_add_number(boot, ORDER_SHM_BYTES, limits->of[LIMIT_DISK]);
	for (size_t i = 0; i < agent->view->count; i++) {
		const struct view_entry *entry = &agent->view->entries[i];

		if ((entry->kind == VIEW_OVERLAY ||
		     (entry->kind == VIEW_BIND && entry->flags & VIEW_CALLERS)) &&
		    !path_within(entry->path, GUEST_STAND_INS))
			piloted_describe_mount(boot, entry,
			                       strcmp(entry->path, GUEST_PROGRAMS) == 0, NULL);
	}
}

/* The agent's plan is sent to the guest, and a pilot takes the agent's place in it. */
static int spawn_pilot(struct direct *direct, struct plan *plan, struct child *child,
                       struct error *err)
{
	const struct creds creds =
		creds_powerless(plan->creds.uid, plan->creds.gid, plan->creds.set_groups);
	CLEANUP(driver_walls_done) struct driver_walls walls = { 0 };
	AUTO_CLOSE int ours = -1, theirs = -1;
	AUTO_VIEW struct view view = { 0 };
	AUTO_FREE char *libexec = NULL;
	int r = program_find_libexec(&libexec, err);

	if (r < 0)
		return r;
	if ((r = socket_pair(SOCK_STREAM, &ours, &theirs)) < 0)
		return error_sys(err, r, "cannot create the pilot's channel");

	AUTO_FREE char *programs = path_resolve(libexec, "guest");
	const struct driver_site site = { direct->policy->level, programs,
		                          .file_bytes = direct->fitting.own_bytes };
	const struct plan agent = *plan;
	if ((r = driver_view_begin(&view, &site, err)) < 0 ||
	    (r = driver_view_add_runner(&view, &direct->runner, &direct->ids, err)) < 0 ||
	    (r = driver_walls_amend(&walls, plan, &view, &site, creds, theirs, err)) < 0 ||
	    (r = spawn_confined(plan, child, err)) < 0)
		return r;
	describe_boot(direct, &agent);
	process_machine_take_pilot(&direct->machine, TAKE_FD(ours),
	                           direct->base.protections.is_emulated);
	return 0;
}

static int spawn(struct direct *direct, int channel_fd, struct child *child, struct error *err)
{
	bool under_root = direct->ids.kind == IDS_RESERVED, is_setup = direct->machine.is_setup;
	const struct network *network =
		is_setup ? &direct->policy->setup.network : &direct->policy->network;
	AUTO_DOOR struct cgroup_door door;
	int r = cgroup_door_open(&direct->machine.cgroup, &door, err);
	struct plan plan = {
		.namespaces = SPAWN_ALL_NAMESPACES,
		.map = id_map_as_caller(&direct->ids),
		.ids = under_root ? &direct->ids : NULL,
		.view = is_setup ? &direct->setup_view : &direct->view,
		.hands_over_root = is_setup,
		.capture = capture_for(network, is_setup ? !network_is_closed(network)
		                                         : policy_has_network(direct->policy)),
		.cgroup = &door,
		.rlimits = monitor_rlimits(&direct->machine.monitor),
		.fence_sockets = landlock_can_fence_sockets(),
		.filter = FILTER_PLAIN,
		.creds = creds_powerless(direct->ids.uid, under_root ? 0 : direct->ids.gid,
		                         under_root),
		.dies_with_parent = true,
		.argv = (char *[]){ GUEST_PROGRAMS "/hutch-agent", "channel", NULL },
		.envp = (char *[]){ NULL },
		.passed = { { channel_fd }, 1 },
	};

	if (direct->policy->template)
		run_template_amend_plan(&direct->template, &direct->ids, &plan);
	if (r < 0)
		return r;
	return direct->runner.kind ? spawn_pilot(direct, &plan, child, err)
	                           : spawn_confined(&plan, child, err);
}

static int direct_start(struct isolation *isolation, const struct machine_spec *spec,
                        struct machine **out, struct error *err)
{
	struct direct *direct = CONTAINER_OF(isolation, struct direct, base);
	struct process_machine *machine = &direct->machine;
	AUTO_CLOSE int ours = -1, theirs = -1;
	struct child child;

	if (direct->runner.kind)
		direct->fitting = piloted_fit(&direct->runner, &spec->limits, false, true);

	const struct limits *of_walls =
		direct->runner.kind ? &direct->fitting.outer : &spec->limits;
	struct limits limits = monitor_kernel_limits(of_walls);
	struct cgroup inherited = machine->cgroup;
	process_machine_init(machine, isolation, spec, of_walls, &direct->home);
	machine->cgroup = inherited;
	machine->root_fd = spec->is_setup ? &direct->setup_root_fd : NULL;
	direct->view.inherited_fd = direct->setup_root_fd >= 0 ? &direct->setup_root_fd : NULL;
	machine->monitor.scratch_is_disk = machine->monitor.reports_stuck = true;
	machine->monitor.layer_is_full = writes_to_disk(direct) ? layer_is_full : NULL;
	machine->prepare = spec->is_setup ? NULL : start_guard;
	machine->clean_up = clean_up;

	int r = socket_pair(SOCK_STREAM, &ours, &theirs);
	if (r < 0)
		return error_sys(err, r, "cannot create the sandbox's channel");
	if (!inherited.home)
		r = cgroup_claim(&direct->home, &limits, &machine->cgroup, &direct->held, err);
	if (r < 0 || (r = spawn(direct, theirs, &child, err)) < 0)
		return r;
	direct->pid = child.pid;
	machine->channel_fd = TAKE_FD(ours);
	process_machine_attach(machine, child.pidfd, child.status_fd);
	/* Now, while the child is busy and we are not. */
	cgroup_home_sweep(&direct->home);
	*out = &machine->base;
	return 0;
}

static void direct_close(struct isolation *isolation)
{
	struct direct *direct = CONTAINER_OF(isolation, struct direct, base);

	egress_free(isolation->egress);
	fd_close(&direct->setup_root_fd);
	view_done(&direct->setup_view);
	cgroup_remove(&direct->machine.cgroup);
	cgroup_home_done(&direct->held);
	cgroup_home_done(&direct->home);
	view_done(&direct->view);
	guard_free(direct->guard);
	runner_done(&direct->runner);
	run_template_done(&direct->template);
	strv_done(&isolation->env);
	free(direct);
}

static void describe_env(struct direct *direct, const struct account *caller)
{
	struct strv *env = &direct->base.env;

	guard_add_env(direct->guard, env);
	env_set(env, "PATH", SYSTEM_PATH);
	env_set(env, "HOME", caller->home);
	if (*caller->name) {
		env_set(env, "USER", caller->name);
		env_set(env, "LOGNAME", caller->name);
	}
	if (direct->policy->template)
		direct->base.run_defaults = &direct->template.furnished.defaults;
}

static void describe_protections(struct direct *direct)
{
	struct protections *protections = &direct->base.protections;
	const struct policy *policy = direct->policy;

	protections_init(protections, &direct->ids, &direct->home);
	protections->has_network = policy_has_network(policy);
	protections->limits[LIMIT_DISK] =
		writes_to_disk(direct)
			? (struct enforcement){ false, "tmpfs size, and the layer is polled" }
			: (struct enforcement){ true, "tmpfs size" };
	protections->sockets_fenced = landlock_can_fence_sockets();
	if (direct->runner.kind)
		piloted_amend_protections(protections, policy->level, &direct->runner, false);
}

int process_open_direct(const struct policy *policy, struct isolation **out, struct error *err)
{
	static const struct isolation_ops ops = {
		.start = direct_start,
		.stop = process_machine_stop,
		.measure = process_machine_measure,
		.close = direct_close,
		.set_rules = process_machine_set_rules,
		.freeze = process_machine_freeze,
	};
	struct direct *direct = NEW(struct direct);
	struct account caller = { 0 };

	direct->base.ops = &ops;
	direct->policy = policy;
	direct->setup_root_fd = -1;
	/* Before we have a child: it may depend on our being alone in our cgroup. */
	cgroup_home_find(&direct->home, monitor_wanted_controllers(&policy->limits));

	int r = level_has_own_kernel(policy->level)
	                ? piloted_find_runner(policy, policy->level, &direct->runner, err)
	                : 0;
	if (r == 0)
		r = policy->template
		            ? run_template_open(&direct->template, policy, &direct->ids, err)
		            : ids_find(false, &direct->ids, err);
	if (r == 0)
		r = egress_new(policy, &direct->base.egress, err);
	if (r == 0 && policy->template)
		r = run_template_furnish(&direct->template, policy, &direct->ids,
		                         direct->base.egress, &caller, err);
	else if (r == 0)
		describe_caller(&direct->ids, policy->context->home, &caller);
	if (r == 0)
		r = build_view(direct, false, &caller, err);
	if (r == 0 && policy->setup.command)
		r = build_view(direct, true, &caller, err);
	if (r < 0) {
		direct_close(&direct->base);
		return r;
	}
	describe_env(direct, &caller);

	describe_protections(direct);
	*out = &direct->base;
	return 0;
}
