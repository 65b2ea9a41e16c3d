#include "importer/worker.h"

#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/program.h"

struct pipe_sink {
	struct sink sink;
	int fd;
	struct worker_outcome *outcome;
};

static int write_to_pipe(struct sink *sink, struct span bytes, struct error *err)
{
	const struct pipe_sink *to = CONTAINER_OF(sink, struct pipe_sink, sink);

	to->outcome->fetched_bytes += bytes.len;
	return fd_write_all(to->fd, bytes) < 0 ? error_set(err, -EPIPE, "the unpacker has left")
	                                       : 0;
}

/* It gets nothing of ours: no variable, and not the terminal either. */
static pid_t spawn_unpacker(const struct worker_task *task, int in_fd, int out_fd)
{
	char *const argv[] = { (char *)task->program, NULL }, *const no_env[] = { NULL };
	posix_spawn_file_actions_t actions;
	pid_t pid;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addfchdir_np(&actions, task->tree_fd);
	posix_spawn_file_actions_adddup2(&actions, in_fd, STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, out_fd, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, task->namespace_fd, UNPACK_NAMESPACE_FD);
#ifndef __SANITIZE_ADDRESS__
	posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
#endif
	int r = posix_spawn(&pid, argv[0], &actions, NULL, argv, no_env);
	posix_spawn_file_actions_destroy(&actions);
	return r != 0 ? -r : pid;
}

static void take_report(int fd, pid_t pid, struct unpack_report *report)
{
	bool is_whole = TEMP_FAILURE_RETRY(read(fd, report, sizeof(*report))) == sizeof(*report);
	int status = 0;

	TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	report->err.text[sizeof(report->err.text) - 1] = '\0';
	report->diff_id.text[sizeof(report->diff_id.text) - 1] = '\0';
	if (!is_whole || status != 0)
		error_set(&report->err, -EIO, "the unpacker ended with %d",
		          program_exit_code(status));
}

static int work(const struct worker_task *task, struct worker_outcome *outcome)
{
	struct unpack_report *report = &outcome->report;
	int archive[2], answer[2];
	struct error err;

	if (pipe2(archive, O_CLOEXEC) < 0 || pipe2(answer, O_CLOEXEC) < 0)
		return error_errno(&report->err, "cannot create a pipe");
	fcntl(archive[1], F_SETPIPE_SZ, UNPACK_PIPE_BYTES);
	fd_write_all(archive[1], (struct span){ (char *)&task->order, sizeof(task->order) });

	pid_t pid = spawn_unpacker(task, archive[0], answer[1]);
	if (pid < 0)
		return error_sys(&report->err, pid, "cannot start %s", task->program);
	fd_close(&archive[0]);
	fd_close(&answer[1]);

	struct pipe_sink sink = { { write_to_pipe }, archive[1], outcome };
	int r = source_read(task->source, task->blob, &sink.sink, &err);
	fd_close(&archive[1]);
	take_report(answer[0], pid, report);
	/* If the bytes were wrong, that is the cause of whatever the unpacker met. */
	if (r < 0 && (r != -EPIPE || report->err.code >= 0))
		report->err = err;
	return report->err.code;
}

pid_t worker_start(const struct worker_task *task, struct worker_outcome *outcome,
                   struct error *err)
{
	pid_t parent = getpid(), pid = fork();

	if (pid != 0)
		return pid < 0 ? error_errno(err, "cannot start a process") : pid;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(1);
	work(task, outcome);
	_exit(0);
}
