#include "isolation/process/warm.h"

#include "base/fd.h"
#include "base/log.h"

#define RESTART_AFTER_MS 3000

static void on_hangup(struct watch *watch, uint32_t events)
{
	log_line("the warm Python has ended; kernels start cold until it is back");
	watch_close(watch);
}

static void on_status(struct watch *watch, uint32_t events)
{
	struct error err;
	int r = spawn_read_status(watch->fd, NULL, &err);

	if (r == -EAGAIN)
		return;
	if (r < 0)
		log_line("cannot start the warm Python: %s", err.text);
	watch_close(watch);
}

static void on_started(struct keeper_call *call, struct span reply, struct fds *fds,
                       const struct error *err)
{
	struct warm *warm = CONTAINER_OF(call, struct warm, call);

	warm->starting = false;
	if (err) {
		log_line("cannot start the warm Python: %s", err->text);
		return;
	}
	watch_close(&warm->status);
	watch_start(&warm->status, fds->items[--fds->count], EPOLLIN, on_status);
}

static int start(struct warm *warm, struct error *err)
{
	struct keeper_call *call = &warm->call;
	AUTO_CLOSE int ours = -1;
	int theirs, r = socket_pair(SOCK_SEQPACKET, &ours, &theirs);

	warm->started_ms = clock_monotonic_ms();
	if (r < 0)
		return error_sys(err, r, "cannot start the warm Python");
	*call = (struct keeper_call){ .request = KEEPER_WARM, .fds = { { theirs }, 1 } };
	call->done = on_started;
	r = keeper_call_add_limits(warm->keeper, call, &warm->cgroup, &RLIMITS_NONE, err);
	if (r < 0) {
		fds_done(&call->fds);
		return r;
	}
	field_add_list(&call->fields, FIELD_ARG, warm->argv);
	field_add_text(&call->fields, FIELD_ARG, "warm");
	field_add_list(&call->fields, FIELD_ARG, &warm->modules);
	field_add_list(&call->fields, FIELD_ENV, &warm->env);
	if (buf_len(&call->fields) > KEEPER_MESSAGE_MAX - KIB) {
		fds_done(&call->fds);
		buf_done(&call->fields);
		return error_set(err, -E2BIG,
		                 "the template has too many variables for a warm Python");
	}
	/* Tickets wait in the socket while it imports. */
	watch_start(&warm->socket, TAKE_FD(ours), EPOLLIN, on_hangup);
	warm->starting = true;
	keeper_submit(warm->keeper, call);
	return 0;
}

int warm_init(struct warm *warm, struct keeper *keeper, const struct strv *argv, struct error *err)
{
	const struct limits limits = { {
		[LIMIT_MEMORY] = 4 * GIB,
		[LIMIT_CPUS] = warm->cpus,
		[LIMIT_PIDS] = 1024,
	} };

	int r = keeper_create_cgroup(keeper, "warm", &limits, &warm->cgroup, err);

	warm->keeper = keeper;
	warm->argv = argv;
	if (r == 0 && warm->modules.count > 0 && start(warm, err) < 0)
		log_line("%s", err->text);
	return r;
}

void warm_done(struct warm *warm)
{
	watch_close(&warm->socket);
	watch_close(&warm->status);
	cgroup_remove(&warm->cgroup);
	strv_done(&warm->env);
	strv_done(&warm->modules);
}

void warm_fork(struct warm *warm, const struct join_ticket *ticket, int kernel_fd, int pidfd,
               const struct cgroup *cgroup)
{
	struct fds carried = { { kernel_fd, pidfd }, 2 };
	AUTO_DOOR struct cgroup_door door = { .dir_fd = -1 };
	AUTO_CLOSE int ours = -1, theirs = -1;
	struct error err;

	if (!watch_active(&warm->socket) && !warm->starting && warm->argv &&
	    clock_monotonic_ms() - warm->started_ms > RESTART_AFTER_MS && start(warm, &err) < 0)
		log_line("%s", err.text);
	if (!watch_active(&warm->socket) || cgroup_door_open(cgroup, &door, &err) < 0 ||
	    socket_pair(SOCK_SEQPACKET, &ours, &theirs) < 0)
		return;
	for (size_t i = 0; i < door.entrances.count; i++)
		carried.items[carried.count++] = door.entrances.items[i];
	if (socket_send(ours, (struct span){ (const char *)ticket, sizeof(*ticket) }, &carried, 0) >
	    0)
		socket_send(warm->socket.fd, SPAN("F"), &(struct fds){ { theirs }, 1 },
		            MSG_DONTWAIT);
}
