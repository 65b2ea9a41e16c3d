/* The life of a machine that a keeper makes, with a writable layer on disk. */
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "isolation/process/keeper_view.h"
#include "isolation/process/kept.h"

#define AGENT_SOCKET "agent.sock"
/* How long a guest that wakes itself may go unnoticed: with limits that are hard, and soft. */
#define LOOK_WITHIN_MS 20000
#define LOOK_WITHIN_SOFT_MS 250

static struct kept_machine *kept_machine_of(struct machine *machine)
{
	return CONTAINER_OF(process_machine_of(machine), struct kept_machine, base);
}

static struct rlimits rlimits_of(const struct kept_machine *machine)
{
	struct rlimits rlimits = monitor_rlimits(&machine->base.monitor);

	rlimits.open_files = machine->kept->open_files.rlim_cur;
	/*
	 * Descriptors in flight are counted for each uid, against the sender's own limit. Guests
	 * share uids with us and the keeper, and must be refused well before we would be.
	 */
	rlimits.open_files_max = MIN(machine->kept->open_files.rlim_max / 2, 65536);
	return rlimits;
}

void kept_machine_free(struct kept_machine *machine)
{
	cgroup_remove(&machine->base.cgroup);
	if (machine->elder)
		elder_release(machine->elder);
	list_remove(&machine->link);
	kept_template_release(machine->template);
	machine->base.events->removed(machine->base.owner);
	free(machine);
}

static void on_removal_due(struct timer *timer)
{
	kept_machine_free(CONTAINER_OF(timer, struct kept_machine, removal));
}

static void clean_up(struct process_machine *base)
{
	struct kept_machine *machine = kept_machine_of(&base->base);

	stillness_done(&machine->stillness);
	machine->is_over = true;
	if (!machine->being_weighed)
		timer_start(&machine->removal, 0, on_removal_due);
}

static uint64_t look_within_ms(const struct kept_machine *machine)
{
	return machine->base.monitor.soft ? LOOK_WITHIN_SOFT_MS : LOOK_WITHIN_MS;
}

static int hold(struct process_machine *base, struct error *err)
{
	struct kept_machine *machine = kept_machine_of(&base->base);

	base->aliases_fd = egress_new_aliases();
	if (base->aliases_fd < 0)
		return error_sys(err, base->aliases_fd, "cannot set up the sandbox's network");
	return legacy_hold(machine->template->keeper, base->id, &base->monitor.handles,
	                   base->aliases_fd, look_within_ms(machine), err);
}

static void on_created(struct keeper_call *call, struct span reply, struct fds *fds,
                       const struct error *err)
{
	struct kept_machine *machine = CONTAINER_OF(call, struct kept_machine, call);

	if (err) {
		machine->base.failure = *err;
		process_machine_conclude(&machine->base);
		return;
	}
	int pidfd = fds_shift(fds);
	process_machine_attach(&machine->base, pidfd, fds_shift(fds));
}

/* The socket's name lies outside the sandbox's root, so only the host can connect to it. */
static int prepare_folder(struct kept_machine *machine, const struct machine_spec *spec,
                          struct error *err)
{
	AUTO_CLOSE int dir_fd = kept_open_files(machine->template, spec, err);

	if (dir_fd < 0)
		return dir_fd;
	if (spec->files == FILES_OWN)
		unlinkat(dir_fd, AGENT_SOCKET, 0);

	int r = socket_listen_at(dir_fd, AGENT_SOCKET);
	if (r >= 0) {
		fds_push(&machine->call.fds, r);
		r = machine->base.channel_fd = socket_connect_at(dir_fd, AGENT_SOCKET);
	}
	return r < 0 ? error_sys(err, r, "cannot create the sandbox's channel") : 0;
}

static struct kept_machine *machine_new(struct kept_template *template,
                                        const struct machine_spec *spec,
                                        const struct cgroup_home *home)
{
	struct kept_machine *machine = NEW(struct kept_machine);

	process_machine_init(&machine->base, &template->kept->base, spec, &spec->limits, home);
	machine->base.clean_up = clean_up;
	machine->base.base.defaults = spec->template ? &template->furnished.defaults : NULL;
	machine->kept = template->kept;
	machine->template = template;
	return machine;
}

static struct machine *enlist(struct kept_machine *machine, const struct machine_spec *spec)
{
	process_machine_set_rules(&machine->base.base, spec->client_rules);
	list_append(&machine->kept->machines, &machine->link);
	disk_watch(machine->kept, machine);
	if (spec->files != FILES_NEW) {
		machine->weight = UNLIMITED; /* so what is there already does not count as growth */
		disk_weigh(machine);
	}
	return &machine->base.base;
}

static void describe_files(struct buf *fields, const struct machine_spec *spec)
{
	uint64_t memory = spec->limits.of[LIMIT_MEMORY];

	field_add_text(fields, FIELD_ID, spec->id);
	field_add_number(fields, KEEPER_ORIGIN, spec->files);
	/* Killing frees none of /dev/shm, so a full one must leave room for the next command. */
	field_add_number(fields, KEEPER_SHM_BYTES, memory == UNLIMITED ? memory : memory / 2);
	for (size_t i = 0; i < spec->volumes.count; i++)
		keeper_view_add_volume(fields, spec->volumes.items[i], spec->volume_paths.items[i]);
}

static int start_in(struct kept_template *template, const struct machine_spec *spec,
                    struct machine **out, struct error *err)
{
	struct kept *kept = template->kept;
	AUTO_FREE struct kept_machine *machine = machine_new(template, spec, &kept->held);
	struct limits limits = monitor_kernel_limits(&spec->limits);
	struct rlimits rlimits = rlimits_of(machine);
	struct keeper_call *call = &machine->call;

	machine->base.prepare = kept->legacy.folder_fd < 0 ? NULL : hold;
	*call = (struct keeper_call){ .request = KEEPER_CREATE, .done = on_created };

	int r = prepare_folder(machine, spec, err);
	if (r == 0)
		r = cgroup_create(&kept->held, spec->id, &limits, &machine->base.cgroup, err);
	if (r == 0)
		r = keeper_call_add_limits(template->keeper, call, &machine->base.cgroup, &rlimits,
		                           err);
	if (r < 0) {
		fds_done(&call->fds);
		fd_close(&machine->base.channel_fd);
		cgroup_remove(&machine->base.cgroup);
		return r;
	}
	describe_files(&call->fields, spec);
	keeper_submit(template->keeper, call);
	*out = enlist(TAKE_PTR(machine), spec);
	return 0;
}

static int refuse_other_users(const struct kept_template *template, struct error *err)
{
	const struct account *account = &template->furnished.user.account;

	if (template->kept->purpose != FOR_BUILDING || template->kept->ids.kind != IDS_SINGLE ||
	    (account->uid == 0 && account->gid == 0))
		return 0;
	return error_set(
		err, -EPERM,
		"with one user id, a step can run only as root, not as '%s'; install uidmap "
		"and add this user to /etc/subuid and /etc/subgid",
		template->furnished.defaults.user);
}

static int kept_start(struct isolation *isolation, const struct machine_spec *spec,
                      struct machine **out, struct error *err)
{
	struct kept *kept = CONTAINER_OF(isolation, struct kept, base);
	struct kept_template *template = kept->host;

	if (level_has_own_kernel(MAX(spec->level, kept->policy->level)))
		return error_set(err, -ENOTSUP, "a server has only the `process` level");

	int r = spec->template ? kept_template_open(kept, spec->template, &template, err) : 0;
	if (r < 0)
		return r;
	kept_template_hold(template);
	if ((r = refuse_other_users(template, err)) < 0 ||
	    (r = start_in(template, spec, out, err)) < 0)
		kept_template_release(template);
	return r;
}

static int kept_adopt(struct isolation *isolation, const struct machine_spec *spec,
                      struct machine **out, struct error *err)
{
	struct kept *kept = CONTAINER_OF(isolation, struct kept, base);
	struct orphan *orphan = elders_find_orphan(&kept->elders, spec->id);
	struct kept_template *template = kept->host;

	if (!orphan)
		return error_set(err, -ESRCH, "its processes are gone");
	if (orphan->elder->shows_too_much)
		return error_set(err, -ESTALE,
		                 "it sees a path of the host that is no longer shown");
	if (kept->policy->strict && kept->held.controllers & ~orphan->elder->cgroups.controllers)
		return error_set(err, -ESTALE, "its limits are soft, which --strict forbids");
	if (spec->template && kept_template_open(kept, spec->template, &template, err) < 0)
		return err->code = -ESTALE;
	kept_template_hold(template);

	struct kept_machine *machine = machine_new(template, spec, &orphan->elder->cgroups);
	machine->elder = orphan->elder;
	machine->base.cgroup.home = &machine->elder->cgroups;
	snprintf(machine->base.cgroup.name, sizeof(machine->base.cgroup.name), "%s", spec->id);
	machine->base.monitor.handles = TAKE(orphan->handles, HANDLES_NONE);
	machine->base.aliases_fd = TAKE_FD(orphan->aliases_fd);
	*out = enlist(machine, spec);
	process_machine_adopt(&machine->base, TAKE_FD(orphan->pidfd));
	orphan_free(orphan);
	return 0;
}

static void kept_leave(struct machine *base)
{
	struct kept_machine *machine = kept_machine_of(base);

	if (machine->elder) {
		machine->elder->stays = true;
	} else {
		machine->template->is_left = true;
		keeper_spare(machine->template->keeper);
	}
	process_machine_let_go(&machine->base);
	clean_up(&machine->base);
}

static void kept_stop(struct machine *base)
{
	stillness_done(&kept_machine_of(base)->stillness);
	process_machine_stop(base);
}

static void on_stillness_changed(struct stillness *stillness, bool is_still)
{
	struct kept_machine *machine = CONTAINER_OF(stillness, struct kept_machine, stillness);

	machine->base.events->stilled(machine->base.owner, is_still);
}

static void kept_still(struct machine *base)
{
	struct kept_machine *machine = kept_machine_of(base);
	struct stillness *stillness = &machine->stillness;

	if (machine->base.stop_wanted)
		return;
	if (!TAKE(machine->is_stilled, true))
		*stillness = (struct stillness){ machine->base.monitor.handles.proc_fd,
			                         look_within_ms(machine), on_stillness_changed,
			                         monitor_rest(&machine->base.monitor) };
	stillness_begin(stillness);
}

static void kept_stir(struct machine *base)
{
	struct kept_machine *machine = kept_machine_of(base);

	if (machine->base.stop_wanted)
		return;
	if (TAKE(machine->is_stilled, false)) {
		stillness_end(&machine->stillness);
		monitor_resume(&machine->base.monitor);
	}
	if (machine->elder)
		freezer_thaw_inherited(machine->base.monitor.handles.proc_fd);
}

static int kept_connect(struct machine *base, struct error *err)
{
	struct kept_machine *machine = kept_machine_of(base);
	AUTO_FREE char *path = xformat("%s/" AGENT_SOCKET, machine->base.id);
	int fd = socket_connect_at(machine->kept->layers_fd, path);

	return fd < 0 ? error_sys(err, fd, "cannot reach the sandbox's agent") : fd;
}

static void kept_gauge(struct machine *base, struct gauges *out)
{
	struct kept_machine *machine = kept_machine_of(base);

	monitor_gauge(&machine->base.monitor, out);
	out->disk_bytes = machine->weight == UNLIMITED ? 0 : machine->weight;
}

static void kept_blame_for_disk(struct machine *base)
{
	struct kept_machine *machine = kept_machine_of(base);

	disk_punish(machine, &machine->volume_offences);
	process_machine_measure(base, false);
}

static void kept_measure(struct machine *base, bool closely)
{
	disk_measure(kept_machine_of(base), closely);
}

static void kept_fork_kernel(struct machine *base, int kernel_fd)
{
	struct kept_machine *machine = kept_machine_of(base);
	const struct join_ticket ticket = {
		.creds = machine->template->kernel_creds,
		.rlimits = rlimits_of(machine),
	};

	/* Our warm process cannot enter what an earlier keeper made. */
	if (!machine->base.stop_wanted && !machine->elder)
		warm_fork(&machine->template->warm, &ticket, kernel_fd, machine->base.exit.fd,
		          &machine->base.cgroup);
	close(kernel_fd);
}

const struct isolation_ops kept_ops = {
	.start = kept_start,
	.stop = kept_stop,
	.measure = kept_measure,
	.fork_kernel = kept_fork_kernel,
	.close = kept_close,
	.set_rules = process_machine_set_rules,
	.still = kept_still,
	.stir = kept_stir,
	.connect = kept_connect,
	.gauge = kept_gauge,
	.blame_for_disk = kept_blame_for_disk,
	.tend_files = kept_tend_files,
	.adopt = kept_adopt,
	.prune = kept_prune,
	.leave = kept_leave,
};
