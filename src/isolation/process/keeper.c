#include "isolation/process/keeper.h"

#include <poll.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "isolation/process/keeper_view.h"

#define START_WAIT_MS 30000
#define REMOVALS_WAITING_MAX 64
/* One tree that takes minutes to remove must only slow creates down. */
#define YIELD_MAX_MS 20

/* A socket to the keeper or to its janitor, with one call on it at a time. */
struct line {
	struct keeper *keeper;
	struct watch watch;
	struct list calls;
	bool busy; /* the first call has been sent */
	struct timer restart;
	size_t removals;
	uint64_t yield_until_ms; /* of the first call, or 0 */
};

struct keeper {
	const struct ids *ids;
	const struct cgroup_home *cgroups;
	const struct keeper_legacy *legacy;
	char socket_name[16]; /* in the legacy's folder, or empty */
	bool is_spared;
	bool keeps_groups; /* the caller's, for its drivers to open /dev/kvm with */
	struct cgroup cgroup;
	struct view view;
	struct buf configuration;
	struct line control, janitor;
	pid_t pid;
	unsigned serial;
	uid_t guest_uid; /* whose the operator's paths become, under root */
	gid_t guest_gid;
};

static void on_reply(struct watch *watch, uint32_t events);

static int await_start(int status_fd, struct error *err)
{
	int r;

	while ((r = spawn_read_status(status_fd, NULL, err)) == -EAGAIN)
		if (poll(&(struct pollfd){ .fd = status_fd, .events = POLLIN }, 1, START_WAIT_MS) ==
		    0)
			return error_set(err, -ETIMEDOUT, "the keeper did not start in time");
	return r;
}

static int configure(struct keeper *keeper, int fd, struct error *err)
{
	char reply[2 * sizeof(*err)];
	ssize_t len = socket_send(fd, buf_span(&keeper->configuration), NULL, 0);

	if (len > 0)
		len = socket_receive(fd, reply, sizeof(reply), NULL, NULL, 0);
	if (len <= 0)
		return error_sys(err, len ? (int)len : -EPIPE, "cannot configure the keeper");
	return field_error((struct span){ reply, (size_t)len }, err);
}

static int bequeath(struct keeper *keeper, int fd, struct error *err)
{
	const struct keeper_legacy *legacy = keeper->legacy;

	text_random(keeper->socket_name, sizeof(keeper->socket_name), ALPHABET_ID);
	AUTO_CLOSE int listener_fd = socket_listen_at(legacy->folder_fd, keeper->socket_name);
	struct fds fds = { { listener_fd }, 1 }; /* borrowed */
	for (size_t i = 0; i < legacy->cgroups.count; i++)
		fds_push(&fds, legacy->cgroups.items[i]);

	ssize_t r =
		listener_fd < 0 ? listener_fd : socket_send(fd, buf_span(&legacy->fields), &fds, 0);
	return r < 0 ? error_sys(err, (int)r, "cannot give the keeper its socket") : 0;
}

static void end_process(struct keeper *keeper)
{
	watch_close(&keeper->control.watch);
	watch_close(&keeper->janitor.watch);
	if (keeper->pid == 0 || keeper->is_spared)
		return;
	kill(keeper->pid, SIGKILL);
	waitpid(TAKE(keeper->pid, 0), NULL, 0);
	if (*keeper->socket_name)
		unlinkat(keeper->legacy->folder_fd, keeper->socket_name, 0);
}

static int start_process(struct keeper *keeper, struct error *err)
{
	AUTO_CLOSE int control_fd = -1, janitor_fd = -1;
	AUTO_DOOR struct cgroup_door door;
	struct child child = { 0 };
	struct plan plan = {
		/* Not a cgroup namespace: it starts processes in cgroups beside its own. */
		.namespaces = SPAWN_ALL_NAMESPACES & ~CLONE_NEWCGROUP,
		.map = id_map_outer(keeper->ids),
		.ids = keeper->ids->kind == IDS_RESERVED ? keeper->ids : NULL,
		.guest_uid = keeper->guest_uid,
		.guest_gid = keeper->guest_gid,
		.view = &keeper->view,
		.cgroup = &door,
		.rlimits = RLIMITS_NONE,
		.creds = creds_builder(!keeper->keeps_groups),
		.dies_with_parent = !keeper->legacy,
		.keeps_stderr = true,
		.argv = (char *[]){ KEEPER_PROGRAMS "/hutch-keeper", NULL },
		.envp = (char *[]){ NULL },
		.passed = { { -1, -1 }, 2 },
	};
	int r = cgroup_door_open(&keeper->cgroup, &door, err);

	if (r == 0 && (socket_pair(SOCK_SEQPACKET, &control_fd, &plan.passed.items[0]) < 0 ||
	               socket_pair(SOCK_SEQPACKET, &janitor_fd, &plan.passed.items[1]) < 0))
		r = error_errno(err, "cannot start the keeper");
	if (r == 0)
		r = spawn_confined(&plan, &child, err);
	fds_done(&plan.passed);
	if (r < 0)
		return r;

	keeper->pid = child.pid;
	r = await_start(child.status_fd, err);
	close(child.status_fd);
	close(child.pidfd);
	if (r < 0 || (r = configure(keeper, control_fd, err)) < 0 ||
	    (keeper->legacy && (r = bequeath(keeper, control_fd, err)) < 0)) {
		end_process(keeper);
		return r;
	}
	watch_start(&keeper->control.watch, TAKE_FD(control_fd), EPOLLIN, on_reply);
	watch_start(&keeper->janitor.watch, TAKE_FD(janitor_fd), EPOLLIN, on_reply);
	return 0;
}

static void finish_first(struct line *line, struct span reply, struct fds *fds,
                         const struct error *err)
{
	struct keeper_call *call = CONTAINER_OF(list_shift(&line->calls), struct keeper_call, link);

	line->busy = false;
	line->removals -= call->request == KEEPER_REMOVE;
	line->yield_until_ms = 0;
	buf_done(&call->fields);
	fds_done(&call->fds);
	call->done(call, reply, fds, err);
}

static void send_next(struct line *line);

static void on_restart_due(struct timer *timer)
{
	struct line *line = CONTAINER_OF(timer, struct line, restart);
	struct error err;

	if (!list_empty(&line->calls) && line->keeper->pid == 0 &&
	    start_process(line->keeper, &err) < 0)
		finish_first(line, SPAN(""), &(struct fds){ 0 }, &err);
	send_next(line);
}

/* Or ended sandboxes would pile up where a disk is slow, and weighings would wait behind them. */
static bool must_yield(struct line *line, const struct keeper_call *call)
{
	if (!call->janitor || call->janitor->janitor.removals <= REMOVALS_WAITING_MAX)
		return false;
	line->yield_until_ms = line->yield_until_ms ?: clock_monotonic_ms() + YIELD_MAX_MS;
	return clock_monotonic_ms() < line->yield_until_ms;
}

static void send_next(struct line *line)
{
	if (line->busy || list_empty(&line->calls))
		return;
	if (!watch_active(&line->watch)) {
		timer_start(&line->restart, 0, on_restart_due);
		return;
	}
	struct keeper_call *call = CONTAINER_OF(line->calls.next, struct keeper_call, link);
	if (must_yield(line, call)) {
		timer_start(&line->restart, 1, on_restart_due);
		return;
	}
	line->busy = true;
	if (socket_send(line->watch.fd, buf_span(&call->fields), &call->fds, 0) < 0)
		shutdown(line->watch.fd, SHUT_RDWR);
	fds_done(&call->fds);
}

static void handle_death(struct keeper *keeper)
{
	static const struct error lost = { -EPIPE, "the keeper ended, and its sandboxes with it" };
	struct line *lines[] = { &keeper->control, &keeper->janitor };

	log_line("%s; another will be started", lost.text);
	keeper->is_spared = false;
	end_process(keeper);
	ARRAY_EACH(line, lines) {
		if ((*line)->busy)
			finish_first(*line, SPAN(""), &(struct fds){ 0 }, &lost);
		send_next(*line);
	}
}

static void on_reply(struct watch *watch, uint32_t events)
{
	struct line *line = CONTAINER_OF(watch, struct line, watch);
	AUTO_FDS struct fds fds = { 0 };
	struct error err;
	char message[2 * sizeof(err)];
	ssize_t len = socket_receive(watch->fd, message, sizeof(message), &fds, NULL, MSG_DONTWAIT);

	if (len == -EAGAIN)
		return;
	if (!line->busy || (len <= 0 && len != -EMSGSIZE)) {
		handle_death(line->keeper);
		return;
	}
	struct span reply = { message, (size_t)MAX(len, 0) };
	int r = len < 0 ? error_set(&err, -EMFILE, "the server is out of descriptors")
	                : field_error(reply, &err);
	finish_first(line, reply, &fds, r < 0 ? &err : NULL);
	send_next(line);
}

void keeper_submit(struct keeper *keeper, struct keeper_call *call)
{
	struct line *line = call->request >= KEEPER_REMOVE ? &keeper->janitor : &keeper->control;

	field_add_number(&call->fields, KEEPER_REQUEST, call->request);
	list_append(&line->calls, &call->link);
	line->removals += call->request == KEEPER_REMOVE;
	send_next(line);
}

int keeper_tell(struct keeper *keeper, struct span fields, const struct fds *fds, struct error *err)
{
	const struct watch *watch = &keeper->control.watch;
	ssize_t sent = watch_active(watch) ? socket_send(watch->fd, fields, fds, 0) : -EPIPE;

	return sent < 0 ? error_sys(err, (int)sent, "cannot reach the keeper") : 0;
}

void keeper_spare(struct keeper *keeper)
{
	keeper->is_spared = true;
}

static void share_cgroup(const struct keeper *keeper, const char *name)
{
	if (keeper->ids->kind == IDS_RESERVED)
		cgroup_share(keeper->cgroups, name, keeper->ids->uid_base, keeper->ids->gid_base);
}

int keeper_call_add_limits(struct keeper *keeper, struct keeper_call *call,
                           const struct cgroup *cgroup, const struct rlimits *rlimits,
                           struct error *err)
{
	AUTO_DOOR struct cgroup_door door;
	int r = cgroup_door_open(cgroup, &door, err);

	if (r < 0)
		return r;
	share_cgroup(keeper, cgroup->name);
	field_add_number(&call->fields, KEEPER_DOOR_HAS_DIR, door.dir_fd >= 0);
	if (door.dir_fd >= 0)
		fds_push(&call->fds, TAKE_FD(door.dir_fd));
	while (door.entrances.count > 0)
		fds_push(&call->fds, fds_shift(&door.entrances));
	field_add_number(&call->fields, KEEPER_PROCESSES, rlimits->processes);
	field_add_number(&call->fields, KEEPER_FILE_BYTES, rlimits->file_bytes);
	field_add_number(&call->fields, KEEPER_OPEN_FILES, rlimits->open_files);
	field_add_number(&call->fields, KEEPER_OPEN_FILES_MAX, rlimits->open_files_max);
	return 0;
}

struct span keeper_configuration(const struct keeper *keeper)
{
	return buf_span(&keeper->configuration);
}

bool keeper_is_busy(const struct keeper *keeper)
{
	return !list_empty(&keeper->control.calls) || !list_empty(&keeper->janitor.calls);
}

int keeper_create_cgroup(const struct keeper *keeper, const char *role, const struct limits *limits,
                         struct cgroup *out, struct error *err)
{
	AUTO_FREE char *name = xformat("%s-%u", role, keeper->serial);

	return cgroup_create(keeper->cgroups, keeper->serial ? name : role, limits, out, err);
}

int keeper_new(const struct keeper_spec *spec, struct keeper **out, struct error *err)
{
	struct keeper *keeper = NEW(struct keeper);

	keeper->ids = spec->ids;
	keeper->cgroups = spec->cgroups;
	keeper->legacy = spec->legacy;
	keeper->serial = spec->serial;
	keeper->keeps_groups = spec->ids->kind == IDS_SINGLE ||
	                       (spec->ids->kind == IDS_SUBORDINATE && runner_uses_kvm(spec->vmm));
	keeper->guest_uid = spec->furnished ? spec->furnished->user.account.uid : GUEST_ID;
	keeper->guest_gid = spec->furnished ? spec->furnished->user.account.gid : GUEST_ID;
	keeper->control.keeper = keeper->janitor.keeper = keeper;
	list_init(&keeper->control.calls);
	list_init(&keeper->janitor.calls);
	share_cgroup(keeper, ".");

	int r = keeper_view_build(spec, &keeper->view, &keeper->configuration, err);
	if (r == 0)
		r = keeper_create_cgroup(keeper, "keeper", NULL, &keeper->cgroup, err);
	if (r == 0)
		r = start_process(keeper, err);
	if (r < 0) {
		keeper_free(keeper);
		return r;
	}
	*out = keeper;
	return 0;
}

void keeper_free(struct keeper *keeper)
{
	if (!keeper)
		return;
	while (keeper_is_busy(keeper))
		loop_run_once();
	timer_stop(&keeper->control.restart);
	timer_stop(&keeper->janitor.restart);
	end_process(keeper);
	cgroup_remove(&keeper->cgroup);
	view_done(&keeper->view);
	buf_done(&keeper->configuration);
	free(keeper);
}
