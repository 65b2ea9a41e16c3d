/* hutch-driver: starts, saves and restores one guest for its pilot. See link/driving.h. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/tree.h"
#include "channel/frame.h"
#include "driver/vm.h"

/* A request may have the guest's orders in it too. */
#define REQUEST_MAX FRAME_BODY_MAX

static const struct runner_ops *const runners[] = {
	[RUNNER_QEMU_EMULATED] = &qemu_ops,
	[RUNNER_QEMU_KVM] = &qemu_ops,
	[RUNNER_FIRECRACKER] = &firecracker_ops,
	[RUNNER_RUNSC] = &runsc_ops,
};

enum phase {
	PHASE_EMPTY,
	PHASE_RUNNING,
	PHASE_STOPPED,
};

static struct vm vm;
static struct buf order;
static enum phase phase;

static int take_order(struct span request, struct error *err)
{
	uint64_t runner = field_number(request, FIELD_RUNNER, 0);

	if (runner >= ARRAY_LEN(runners) || !runners[runner])
		return error_set(err, -ENOTSUP, "this driver does not know that runner");
	buf_done(&order);
	buf_add(&order, request);
	vm.order = buf_span(&order);
	vm.runner = (enum runner)runner;
	vm.memory_bytes = field_number(request, FIELD_VM_MEMORY, 0);
	vm.cpus = field_number(request, FIELD_VM_CPUS, 1);
	vm.disk_bytes = field_number(request, FIELD_VM_DISK, 0);
	return 0;
}

static bool try_to_restore(struct buf *reply)
{
	struct error err;

	if (runners[vm.runner]->restore(&vm, &err) == 0) {
		field_add_number(reply, FIELD_RESTORE, 1);
		return true;
	}
	vm_kill(&vm);
	vm_add_console(&vm, &err);
	vm_forget_console(&vm);
	field_add_text(reply, FIELD_NOT_RESTORED, err.text);
	return false;
}

static int start(struct span request, struct buf *reply, struct error *err)
{
	int r = take_order(request, err);

	if (r == 0 && !(field_number(request, FIELD_RESTORE, 0) && try_to_restore(reply)))
		r = runners[vm.runner]->boot(&vm, err);
	if (r < 0)
		vm_kill(&vm);
	else
		phase = PHASE_RUNNING;
	return r;
}

static int save(struct span request, struct buf *reply, struct error *err)
{
	static const char next[] = DRIVER_OWN "/" DRIVER_NEXT;

	phase = PHASE_STOPPED;
	tree_remove(AT_FDCWD, next);
	AUTO_CLOSE int next_fd = mkdir(next, 0755) < 0
	                                 ? last_errno()
	                                 : fd_open(AT_FDCWD, next, O_RDONLY | O_DIRECTORY, 0);
	if (next_fd < 0)
		return error_sys(err, next_fd, "cannot make a folder for the guest's memory");
	int r = runners[vm.runner]->save(&vm, next_fd, err);
	if (r < 0)
		tree_remove(AT_FDCWD, next);
	return r;
}

static int go_on(struct span request, struct buf *reply, struct error *err)
{
	int r = phase == PHASE_STOPPED ? runners[vm.runner]->go_on(&vm, err) : 0;

	if (r == 0)
		phase = PHASE_RUNNING;
	return r;
}

static int explain(struct span request, struct buf *reply, struct error *err)
{
	struct error words = { 0 };

	vm_add_console(&vm, &words);
	field_add_text(reply, FIELD_CONSOLE, words.text);
	return 0;
}

#define IN(phase) (1U << (phase))

static const struct {
	int (*handle)(struct span request, struct buf *reply, struct error *err);
	unsigned phases;
	bool gives_transport;
} requests[] = {
	[DRIVER_START] = { start, IN(PHASE_EMPTY), true },
	[DRIVER_SAVE] = { save, IN(PHASE_RUNNING) },
	[DRIVER_CONTINUE] = { go_on, IN(PHASE_RUNNING) | IN(PHASE_STOPPED), true },
	[DRIVER_EXPLAIN] = { explain, ~0U },
};

static void send_failure(struct error *err)
{
	AUTO_BUF struct buf reply = { 0 };

	explain(SPAN(""), &reply, NULL);
	if (vm.pid == 0 || err->code == -ETIMEDOUT)
		vm_add_console(&vm, err);
	field_add_error(&reply, err);
	socket_send(DRIVER_CONTROL_FD, buf_span(&reply), NULL, 0);
}

/* False if nothing is left to drive. */
static bool answer(struct span request)
{
	uint64_t type = field_number(request, FIELD_DRIVER_REQUEST, 0);
	AUTO_BUF struct buf reply = { 0 };
	struct error err;
	int r;

	/* An empty message would read as the end. */
	field_add_number(&reply, FIELD_DRIVER_REQUEST, type);
	if (type >= ARRAY_LEN(requests) || !(requests[type].phases & IN(phase)))
		r = error_set(&err, -EINVAL, "the driver cannot do that now");
	else
		r = requests[type].handle(request, &reply, &err);
	if (r < 0)
		send_failure(&err);
	else
		socket_send(DRIVER_CONTROL_FD, buf_span(&reply),
		            requests[type].gives_transport ? &vm.transport : NULL, 0);
	return r != -ECHILD && r != -ECANCELED;
}

int main(void)
{
	static char request[REQUEST_MAX];
	struct error err;
	ssize_t len;

	if (fcntl(DRIVER_CONTROL_FD, F_SETFD, FD_CLOEXEC) < 0) {
		log_line("hutch-driver is a part of hutch, and is not to be run by hand");
		return 2;
	}
	umask(022);
	int r = vm_init(&vm, &err);
	while (r == 0 && (r = vm_await(&vm, DRIVER_CONTROL_FD, UINT64_MAX, &err)) == 0) {
		len = socket_receive(DRIVER_CONTROL_FD, request, sizeof(request), NULL, NULL, 0);
		if (len <= 0 || !answer((struct span){ request, (size_t)len }))
			break;
		vm_reap_orphans(&vm);
	}
	if (r < 0)
		send_failure(&err);
	vm_kill(&vm);
	return r < 0;
}
