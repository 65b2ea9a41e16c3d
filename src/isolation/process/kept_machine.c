/* The life of a machine that a keeper makes, with a writable layer on disk. */
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "isolation/process/keeper_view.h"
#include "isolation/process/kept.h"

#define AGENT_SOCKET "agent.sock"
#define PILOT_SOCKET "pilot.sock"
/* How long a guest that wakes itself may go unnoticed: with limits that are hard, and soft. */
#define LOOK_WITHIN_MS 20000
#define LOOK_WITHIN_SOFT_MS 250
#define VACATED_WITHIN_MS 30000
#define VACATED_LOOK_MS 10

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

static void on_removal_due(struct timer *timer);

/* A warm fork is in the cgroup before it is in the pid namespace, and may end a little later. */
static bool awaits_vacancy(struct kept_machine *machine)
{
	if (cgroup_remove(&machine->base.cgroup) != -EBUSY || machine->is_left ||
	    machine->vacancy_looks++ >= VACATED_WITHIN_MS / VACATED_LOOK_MS)
		return false;
	timer_start(&machine->removal, VACATED_LOOK_MS, on_removal_due);
	return true;
}

void kept_machine_settle(struct kept_machine *machine)
{
	if (machine->being_weighed || machine->has_job || timer_active(&machine->removal))
		return;
	if (TAKE(machine->is_untidy, false)) {
		kept_tidy(machine);
		return;
	}
	if (awaits_vacancy(machine))
		return;
	buf_done(&machine->aliases);
	buf_done(&machine->creation);
	if (machine->elder)
		elder_release(machine->elder);
	list_remove(&machine->link);
	kept_template_release(machine->template);
	machine->base.events->removed(machine->base.owner);
	free(machine);
}

static void on_removal_due(struct timer *timer)
{
	kept_machine_settle(CONTAINER_OF(timer, struct kept_machine, removal));
}

static void clean_up(struct process_machine *base)
{
	struct kept_machine *machine = kept_machine_of(&base->base);

	stillness_done(&machine->stillness);
	machine->is_over = true;
	timer_start(&machine->removal, 0, on_removal_due);
}

static uint64_t look_within_ms(const struct kept_machine *machine)
{
	return machine->base.monitor.soft ? LOOK_WITHIN_SOFT_MS : LOOK_WITHIN_MS;
}

static int hold(struct process_machine *base, struct error *err)
{
	struct kept_machine *machine = kept_machine_of(&base->base);

	base->aliases_fd = egress_new_aliases(buf_span(&machine->aliases));
	buf_done(&machine->aliases);
	if (base->aliases_fd < 0)
		return error_sys(err, base->aliases_fd, "cannot set up the sandbox's network");
	if (machine->kept->legacy.folder_fd < 0)
		return 0;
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

/* Its name lies outside the sandbox's root, so only the host can connect. Returns a connection. */
static int add_listener(struct keeper_call *call, int dir_fd, const char *name, struct error *err)
{
	unlinkat(dir_fd, name, 0);

	int r = socket_listen_at(dir_fd, name);
	if (r >= 0) {
		fds_push(&call->fds, r);
		r = socket_connect_at(dir_fd, name);
	}
	return r < 0 ? error_sys(err, r, "cannot create the sandbox's channel") : r;
}

static int connect_to(const struct kept *kept, const char *id, const char *name)
{
	AUTO_FREE char *path = xformat("%s/%s", id, name);

	return socket_connect_at(kept->layers_fd, path);
}

static struct kept_machine *machine_new(struct kept_template *template,
                                        const struct machine_spec *spec,
                                        const struct cgroup_home *home)
{
	struct kept_machine *machine = NEW(struct kept_machine);
	struct kept *kept = machine->kept = template->kept;
	/* What a build's step writes must end up in its layer. */
	bool is_served = kept->purpose == FOR_SERVING;

	machine->level = kept_level(kept, spec->level);
	if (machine->level)
		machine->fitting =
			piloted_fit(&machine->level->runner, &spec->limits, is_served, false);
	process_machine_init(&machine->base, &kept->base, spec,
	                     machine->level ? &machine->fitting.outer : &spec->limits, home);
	machine->base.clean_up = clean_up;
	machine->base.base.defaults = spec->template ? &template->furnished.defaults : NULL;
	machine->template = template;
	machine->origin = spec->files;
	machine->is_untidy = machine->level && is_served;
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

static void describe_creation(struct kept_machine *machine, const struct machine_spec *spec)
{
	uint64_t memory = spec->limits.of[LIMIT_MEMORY];
	struct buf *fields = &machine->creation;

	field_add_text(fields, FIELD_ID, spec->id);
	field_add_number(fields, KEEPER_ORIGIN, spec->files);
	/* Killing frees none of /dev/shm, so a full one must leave room for the next command. */
	field_add_number(fields, KEEPER_SHM_BYTES, memory == UNLIMITED ? memory : memory / 2);
	for (size_t i = 0; i < spec->volumes.count; i++)
		keeper_view_add_volume(fields, spec->volumes.items[i], spec->volume_paths.items[i]);
	field_add_number(fields, KEEPER_LEVEL, spec->level);
	field_add_number(fields, KEEPER_HAS_DISK, machine->fitting.size.disk_bytes > 0);
	field_add_number(fields, KEEPER_OWN_BYTES, machine->fitting.own_bytes);
}

static bool boot_instead(struct process_machine *base);

/* Asks the keeper for its process. */
static int launch(struct kept_machine *machine, int dir_fd, bool restores, struct error *err)
{
	struct keeper *keeper = machine->template->keeper;
	struct rlimits rlimits = rlimits_of(machine);
	struct keeper_call *call = &machine->call;

	*call = (struct keeper_call){ .request = KEEPER_CREATE,
		                      .janitor = kept_template_janitor(machine->template),
		                      .done = on_created };

	AUTO_CLOSE int control_fd =
		machine->level ? add_listener(call, dir_fd, PILOT_SOCKET, err) : -1;
	int r = machine->level && control_fd < 0 ? control_fd
	                                         : add_listener(call, dir_fd, AGENT_SOCKET, err);
	AUTO_CLOSE int channel_fd = r;
	if (r < 0 ||
	    (r = keeper_call_add_limits(keeper, call, &machine->base.cgroup, &rlimits, err)) < 0) {
		fds_done(&call->fds);
		return r;
	}
	machine->base.channel_fd = TAKE_FD(channel_fd);
	machine->base.retry = restores ? boot_instead : NULL;
	if (machine->level) {
		process_machine_take_pilot(&machine->base, TAKE_FD(control_fd),
		                           machine->level->protections.is_emulated);
		kept_describe_boot(machine, &rlimits, restores);
		kept_record_key(machine, dir_fd);
	}
	buf_add(&call->fields, buf_span(&machine->creation));
	field_add_number(&call->fields, KEEPER_WITH_IMAGE, restores);
	keeper_submit(keeper, call);
	return 0;
}

/* A driver boots if its VMM will not take the image. This is for a guest that then did not wake. */
static bool boot_instead(struct process_machine *base)
{
	struct kept_machine *machine = kept_machine_of(&base->base);
	AUTO_CLOSE int dir_fd =
		fd_open(machine->kept->layers_fd, base->id, O_RDONLY | O_DIRECTORY, 0);

	if (dir_fd < 0)
		return false;
	log_line("sandbox %s could not be restored, and is booted: %s", base->id,
	         base->failure.code ? base->failure.text : "it was killed");
	process_machine_reset(base, &machine->kept->held);
	base->base.unrestored = "it did not wake from its saved memory";
	return launch(machine, dir_fd, false, &base->failure) == 0;
}

static int start_in(struct kept_template *template, const struct machine_spec *spec,
                    struct machine **out, struct error *err)
{
	struct kept *kept = template->kept;
	AUTO_FREE struct kept_machine *machine = machine_new(template, spec, &kept->held);
	struct limits limits = monitor_kernel_limits(&machine->base.monitor.limits);
	AUTO_CLOSE int dir_fd = kept_open_files(template, spec, err);

	if (dir_fd < 0)
		return dir_fd;
	machine->base.prepare = kept->legacy.folder_fd >= 0 || machine->level ? hold : NULL;
	describe_creation(machine, spec);

	bool restores = machine->level && spec->restores && kept_can_restore(machine, dir_fd);
	int r = cgroup_create(&kept->held, spec->id, &limits, &machine->base.cgroup, err);
	if (r < 0 || (r = launch(machine, dir_fd, restores, err)) < 0) {
		buf_done(&machine->aliases);
		buf_done(&machine->creation);
		cgroup_remove(&machine->base.cgroup);
		return r;
	}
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
	const struct protections *protections;
	int r = kept_offer(isolation, spec->level, &protections, err);

	if (r < 0 ||
	    (spec->template && (r = kept_template_open(kept, spec->template, &template, err)) < 0))
		return r;
	kept_template_hold(template);
	if ((r = refuse_other_users(template, err)) < 0 ||
	    (spec->level == LEVEL_PROCESS && (r = kept_template_warm(template, err)) < 0) ||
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
	const struct protections *protections;

	if (!orphan)
		return error_set(err, -ESRCH, "its processes are gone");
	if (kept_offer(isolation, spec->level, &protections, err) < 0)
		return err->code = -ESTALE;

	AUTO_CLOSE int control_fd =
		protections->runner ? connect_to(kept, spec->id, PILOT_SOCKET) : -1;
	if (protections->runner && control_fd < 0)
		return error_set(err, -ESTALE, "its pilot cannot be reached");
	if (!spec->is_ending && orphan->elder->shows_too_much)
		return error_set(err, -ESTALE,
		                 "it sees a path of the host that is no longer shown");
	if (!spec->is_ending && kept->policy->strict &&
	    kept->held.controllers & ~orphan->elder->cgroups.controllers)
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
	if (machine->level) {
		process_machine_take_pilot(&machine->base, TAKE_FD(control_fd),
		                           protections->is_emulated);
		machine->base.is_resting = true;
		/* It may be run by what has been replaced since. */
		kept_recall_key(machine);
	}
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
	machine->is_untidy = false;
	machine->is_left = true;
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

static void stop_processes(struct kept_machine *machine)
{
	struct stillness *stillness = &machine->stillness;

	if (machine->base.stop_wanted)
		return;
	if (!TAKE(machine->is_stilled, true))
		*stillness = (struct stillness){ machine->base.monitor.handles.proc_fd,
			                         look_within_ms(machine), on_stillness_changed,
			                         monitor_rest(&machine->base.monitor) };
	stillness_begin(stillness);
}

/* A guest that could not write out its files is stopped all the same. */
static void on_rested(void *owner, struct span reply, const struct error *err)
{
	struct kept_machine *machine = CONTAINER_OF(owner, struct kept_machine, base);

	if (machine->base.is_resting)
		stop_processes(machine);
}

static void kept_still(struct machine *base)
{
	struct kept_machine *machine = kept_machine_of(base);
	AUTO_BUF struct buf fields = { 0 };

	if (!machine->base.pilot || TAKE(machine->base.is_resting, true)) {
		stop_processes(machine);
		return;
	}
	field_add_number(&fields, PILOT_RESTS_ONLY, 1);
	pilot_ask(machine->base.pilot, FRAME_SAVE, buf_span(&fields), on_rested);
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
	if (!TAKE(machine->base.is_resting, false))
		return;
	machine->has_image = false;
	pilot_ask(machine->base.pilot, FRAME_CONTINUE, SPAN(""), NULL);
	if (machine->elder && !TAKE(machine->is_counted, true))
		pilot_start_counting(machine->base.pilot);
}

static int kept_connect(struct machine *base, struct error *err)
{
	struct kept_machine *machine = kept_machine_of(base);
	int fd = connect_to(machine->kept, machine->base.id, AGENT_SOCKET);

	return fd < 0 ? error_sys(err, fd, "cannot reach the sandbox's agent") : fd;
}

static void kept_gauge(struct machine *base, struct gauges *out)
{
	struct kept_machine *machine = kept_machine_of(base);

	monitor_gauge(&machine->base.monitor, out);
	out->disk_bytes = machine->weight == UNLIMITED ? 0 : machine->weight;
	if (machine->base.pilot)
		kept_gauge_guest(machine, out);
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
	if (!machine->base.stop_wanted && !machine->elder && !machine->level)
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
	.offer = kept_offer,
	.save = kept_save,
};
