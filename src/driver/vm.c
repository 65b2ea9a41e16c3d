#include "driver/vm.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/path.h"
#include "base/text.h"

#define CONSOLE_KEPT (64 * KIB)
#define CONSOLE_SHOWN 700

int vm_init(struct vm *vm, struct error *err)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_errno(err, "cannot make a pipe for the console");
	*vm = (struct vm){ .exit_fd = -1, .console_fd = ends[0], .console_writer_fd = ends[1] };
	fd_set_nonblocking(vm->console_fd);
	return 0;
}

static void take_console(struct vm *vm)
{
	fd_read_into(vm->console_fd, &vm->console, 64 * KIB);
	if (buf_len(&vm->console) > CONSOLE_KEPT)
		buf_consume(&vm->console, buf_len(&vm->console) - CONSOLE_KEPT);
}

void vm_forget_console(struct vm *vm)
{
	take_console(vm);
	buf_done(&vm->console);
}

/* A kernel that panics says why, and then goes on with its stack. */
static struct span telling_part(struct span console)
{
	size_t panic = span_find(console, SPAN("Kernel panic"));
	size_t go_stack = span_find(console, SPAN("\ngoroutine "));
	struct span line;

	/* So does runsc, on a line that may begin with the whole of an object. */
	if (go_stack != SIZE_MAX)
		return span_after(span_head(console, go_stack),
		                  go_stack - MIN(go_stack, CONSOLE_SHOWN / 2));
	if (panic != SIZE_MAX) {
		struct span rest = span_after(console, panic);

		span_take_item(&rest, '\n', &line);
		console = span_head(console, panic + line.len);
	}
	if (console.len > CONSOLE_SHOWN) {
		console = span_after(console, console.len - CONSOLE_SHOWN);
		span_take_until(&console, '\n', &line);
	}
	return console;
}

void vm_add_console(struct vm *vm, struct error *err)
{
	AUTO_BUF struct buf text = { 0 };
	struct span rest, line;

	take_console(vm);
	for (rest = telling_part(buf_span(&vm->console)); span_take_item(&rest, '\n', &line);) {
		while (span_ends_with(line, "\r"))
			line.len--;
		/* Every guest says so, since it has no PCI. */
		if (span_ends_with(line, "No config space access function found"))
			continue;
		if (line.len > 0 && buf_len(&text) > 0)
			buf_add(&text, SPAN(" | "));
		text_add_escaped(&text, line);
	}
	if (buf_len(&text) > 0)
		error_append(err, "%s%s", err->text[0] ? "; its last words: " : "",
		             buf_string(&text));
}

/* Returns its pid, and a descriptor that can be read once it has ended. */
static pid_t start(struct vm *vm, const struct launch *launch, int *exit_fd, struct error *err)
{
	int first = launch->has_stdio ? STDIN_FILENO : STDERR_FILENO + 1;
	AUTO_FDS struct fds copies = { 0 };
	posix_spawn_file_actions_t actions;
	pid_t pid = 0;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, vm->console_writer_fd, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, vm->console_writer_fd, STDERR_FILENO);
	int r = 0;
	/* From above their places, so that none is overwritten before its turn. */
	for (size_t i = 0; r == 0 && i < launch->passed.count; i++) {
		fds_push(&copies, fcntl(launch->passed.items[i], F_DUPFD_CLOEXEC, first + FDS_MAX));
		r = -posix_spawn_file_actions_adddup2(&actions, copies.items[i], first + (int)i);
	}
	if (r == 0)
		r = -posix_spawn(&pid, launch->argv[0], &actions, NULL, launch->argv,
		                 launch->envp ?: (char *[]){ NULL });
	posix_spawn_file_actions_destroy(&actions);
	if (r == 0 && (*exit_fd = SYS(pidfd_open, pid, 0)) < 0) {
		r = *exit_fd;
		kill(pid, SIGKILL);
	}
	return r < 0 ? error_sys(err, r, "cannot start %s", launch->argv[0]) : pid;
}

static int reap(pid_t pid)
{
	int status;

	return TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0 ? last_errno() : status;
}

static int reap_vmm(struct vm *vm)
{
	fd_close(&vm->exit_fd);
	return reap(TAKE(vm->pid, 0));
}

int vm_launch(struct vm *vm, const struct launch *launch, struct error *err)
{
	pid_t pid = start(vm, launch, &vm->exit_fd, err);

	vm->pid = MAX(pid, 0);
	return MIN(pid, 0);
}

void vm_kill(struct vm *vm)
{
	if (vm->pid > 0) {
		kill(vm->pid, SIGKILL);
		reap_vmm(vm);
	}
	fds_done(&vm->transport);
}

static int report_end(struct vm *vm, struct error *err)
{
	int status = reap_vmm(vm);

	if (WIFSIGNALED(status))
		return error_set(err, -ECHILD, "the VMM was killed by signal %d", WTERMSIG(status));
	if (WEXITSTATUS(status) != 0)
		return error_set(err, -ECHILD, "the VMM ended with %d", WEXITSTATUS(status));
	return error_set(err, -ECHILD, "the guest's kernel has stopped");
}

static int await(struct vm *vm, int fd, int exit_fd, uint64_t within_ms, struct error *err)
{
	struct pollfd polled[] = { { fd, POLLIN },
		                   { exit_fd, POLLIN },
		                   { vm->console_fd, POLLIN },
		                   { DRIVER_CONTROL_FD, POLLIN } };
	const struct pollfd *wanted = &polled[0], *ended = &polled[1], *console = &polled[2],
			    *pilot = &polled[3];
	uint64_t began_ms = clock_monotonic_ms(), spent_ms = 0;

	do {
		if (poll(polled, ARRAY_LEN(polled), (int)MIN(within_ms - spent_ms, INT32_MAX)) <
		            0 &&
		    errno != EINTR)
			return error_errno(err, "cannot wait for the VMM");
		if (console->revents)
			take_console(vm);
		if (ended->revents)
			return report_end(vm, err);
		if (wanted->revents)
			return 0;
		if (pilot->revents & ~POLLIN)
			return error_set(err, -ECANCELED, "the pilot has gone");
		/* It speaks out of turn only once it has lost patience. */
		if (pilot->revents)
			break;
	} while ((spent_ms = clock_monotonic_ms() - began_ms) < within_ms);
	return error_set(err, -ETIMEDOUT, "the VMM does not answer");
}

int vm_await(struct vm *vm, int fd, uint64_t within_ms, struct error *err)
{
	return await(vm, fd, vm->exit_fd, within_ms, err);
}

int vm_nap(struct vm *vm, uint64_t deadline_ms, struct error *err)
{
	int r = vm_await(vm, -1, 1, err);
	bool pilot_waits = poll(&(struct pollfd){ DRIVER_CONTROL_FD, POLLIN }, 1, 0) == 0;

	return r == -ETIMEDOUT && pilot_waits && clock_monotonic_ms() < deadline_ms ? 0 : r;
}

int vm_await_exit(struct vm *vm, uint64_t within_ms, struct error *err)
{
	if (vm->pid == 0)
		return error_set(err, -ECHILD, "the VMM has ended already");
	int r = await(vm, vm->exit_fd, -1, within_ms, err);

	return r < 0 ? r : reap_vmm(vm);
}

int vm_run(struct vm *vm, const struct launch *launch, struct error *err)
{
	AUTO_CLOSE int exit_fd = -1;
	pid_t pid = start(vm, launch, &exit_fd, err);

	if (pid < 0)
		return pid;
	int r = await(vm, exit_fd, -1, VM_PATIENCE_MS, err);
	if (r < 0)
		kill(pid, SIGKILL);
	int status = reap(pid);
	return r < 0 ? r : status;
}

int vm_read_more(struct vm *vm, int fd, struct buf *in, struct error *err)
{
	int r = vm_await(vm, fd, VM_PATIENCE_MS, err);

	if (r < 0)
		return r;
	if (buf_len(in) > 64 * KIB)
		return error_set(err, -EMSGSIZE, "the VMM says too much");
	/* One that hangs up is about to end, and how it does so says more. */
	return fd_read_into(fd, in, 4 * KIB) > 0 ? 0 : vm_await(vm, -1, 10000, err);
}

char *vm_own_program(const char *name)
{
	AUTO_FREE char *self = path_make_real("/proc/self/exe"), *folder = path_parent(self);

	return path_resolve(folder, name);
}

void vm_reap_orphans(const struct vm *vm)
{
	siginfo_t ended;

	while (waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid != 0 &&
	       ended.si_pid != vm->pid)
		reap(ended.si_pid);
}
