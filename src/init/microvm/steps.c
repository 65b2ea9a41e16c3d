#include "init/microvm/steps.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/loop.h"
#include "init/init.h"

static step_fn *const *next;
static struct span order;
static struct watch child;

void steps_go_on(const struct error *err)
{
	struct error failure;

	while (!err && *next) {
		int r = (*next++)(order, &failure);

		if (r == STEP_PENDING)
			return;
		if (r < 0)
			err = &failure;
	}
	init_order_done(err);
}

void steps_run(step_fn *const *steps, struct span fields)
{
	next = steps;
	order = fields;
	steps_go_on(NULL);
}

static void on_child_reported(struct watch *watch, uint32_t events)
{
	struct error err = { 0 };

	if (read(watch->fd, &err, sizeof(err)) != sizeof(err))
		error_format(&err, -ECHILD, false, "a process of the guest's own was killed");
	watch_close(watch);
	steps_go_on(err.code ? &err : NULL);
}

int steps_in_child(step_fn *work, struct span fields, struct error *err)
{
	AUTO_CLOSE int ours = -1, theirs = -1;
	int r = socket_pair(SOCK_SEQPACKET, &ours, &theirs);
	pid_t pid = r < 0 ? r : fork();

	if (pid < 0)
		return error_sys(err, r < 0 ? r : last_errno(), "the guest cannot fork");
	if (pid == 0) {
		struct error result = { 0 };

		/* A tunnel's descriptor must end when the link closes it. */
		fd_close_others(STDERR_FILENO + 1, &theirs, 1);
		if (work(fields, &result) >= 0)
			result.code = 0;
		socket_send(theirs, (struct span){ (char *)&result, sizeof(result) }, NULL, 0);
		_exit(0);
	}
	watch_start(&child, TAKE_FD(ours), EPOLLIN, on_child_reported);
	return STEP_PENDING;
}
