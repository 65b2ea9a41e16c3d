#include "agent/children.h"

#include <sys/wait.h>

#include "base/loop.h"

static struct list watches = LIST_INIT(watches);
static struct watch signals;

static void report_exit(pid_t pid, int status, const struct rusage *usage)
{
	LIST_EACH(link, &watches) {
		struct child_watch *watch = CONTAINER_OF(link, struct child_watch, link);

		if (watch->pid == pid) {
			child_watch_stop(watch);
			watch->exited(watch, status, usage);
			return;
		}
	}
}

static void on_signal(struct watch *watch, uint32_t events)
{
	struct rusage usage;
	int status;

	watch_next_signal(watch);
	for (pid_t pid; (pid = wait4(-1, &status, WNOHANG | __WALL, &usage)) > 0;)
		if (!WIFSTOPPED(status)) /* a child that asked to be traced by us */
			report_exit(pid, status, &usage);
}

int children_init(void)
{
	return watch_signals(&signals, (int[]){ SIGCHLD, 0 }, on_signal);
}

void child_watch_start(struct child_watch *watch, pid_t pid,
                       void (*exited)(struct child_watch *, int, const struct rusage *))
{
	child_watch_stop(watch);
	watch->pid = pid;
	watch->exited = exited;
	list_append(&watches, &watch->link);
}

void child_watch_stop(struct child_watch *watch)
{
	list_remove(&watch->link);
}
