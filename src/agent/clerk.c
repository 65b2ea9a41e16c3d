/*
 * A clerk enters the user namespace in which a volume's owners are a guest's, and makes the volume
 * its root, so that no link in it can lead out. It is `user`, with the capabilities that files
 * need. It has no network, sees no other process, and ends with its channel.
 */
#include "agent/clerk.h"

#include <linux/capability.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "agent/children.h"
#include "agent/files.h"
#include "agent/requests.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/program.h"
#include "confine/filter.h"
#include "confine/ids.h"

#define FILE_CAPS (1ULL << CAP_CHOWN | 1ULL << CAP_DAC_OVERRIDE | 1ULL << CAP_FOWNER)

static const struct request_route requests[] = {
	{ FRAME_READ_FILE, file_send }, { FRAME_WRITE_FILE, file_receive },
	{ FRAME_STAT, file_stat },      { FRAME_MAKE_FOLDER, folder_make },
	{ FRAME_REMOVE, file_remove },  { FRAME_LIST_FOLDER, folder_list },
	{ FRAME_CHANGE, file_change },  { FRAME_WEIGH, root_weigh },
	{ FRAME_EMPTY, root_empty },
};

static struct channel *channel;

static void on_request(void *owner, struct stream *stream, struct frame *request)
{
	ARRAY_EACH(route, requests) {
		if (route->type == request->type) {
			route->handle(stream, request);
			return;
		}
	}
	stream_fail(stream, &(struct error){ -ENOSYS, "that cannot be done in a volume" });
}

static void on_failed(void *owner, const struct error *err)
{
	/* This removes the drafts of uploads that were under way. */
	channel_free(channel);
	_exit(0);
}

static int confine(void)
{
	int r = sys_result(setns(CLERK_NAMESPACE_FD, CLONE_NEWUSER));
	/* Only a server that is root is not `user` already, and only it may shed its groups. */
	const struct creds creds = { GUEST_ID,
		                     GUEST_ID,
		                     .set_groups = getuid() != GUEST_ID,
		                     .bounding = FILE_CAPS,
		                     .held = FILE_CAPS,
		                     .no_new_privs = true };

	if (r < 0 || (r = SYS(unshare, CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWIPC)) < 0 ||
	    (r = SYS(fchdir, CLERK_TREE_FD)) < 0 || (r = SYS(chroot, ".")) < 0 ||
	    (r = creds_drop(&creds)) < 0 || (r = SYS(prctl, PR_SET_DUMPABLE, 0, 0, 0, 0)) < 0)
		return r;
	fd_close_others(AGENT_FD + 1, NULL, 0);
	return filter_load(FILTER_PLAIN);
}

static int serve(void)
{
	static const struct channel_ops ops = { .request = on_request, .failed = on_failed };

	umask(022);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	if (loop_init() < 0 || children_init() < 0)
		return 125;
	channel = channel_new(AGENT_FD, &ops, NULL);
	for (;;)
		loop_run_once();
}

int clerk_main(void)
{
	int r = confine(), status = 0;
	/* Only a child is in the new pid namespace. */
	pid_t pid = r < 0 ? r : sys_result(fork());

	if (pid < 0) {
		log_line("cannot confine a volume's clerk, which only the server starts: %s",
		         strerror(-pid));
		_exit(125);
	}
	if (pid == 0)
		_exit(serve());
	close(AGENT_FD);
	waitpid(pid, &status, 0);
	_exit(program_exit_code(status));
}
