#include "isolation/clerks.h"

#include <spawn.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/list.h"
#include "base/loop.h"
#include "base/program.h"
#include "base/socket.h"
#include "channel/file_protocol.h"
#include "channel/protocol.h"
#include "layers/identity.h"

struct clerks {
	struct ids ids;
	char *program;
	int namespace_fd; /* made for the first, and shared */
	struct list running;
};

struct clerk {
	struct list link;
	struct watch exit;
	pid_t pid;
};

int clerks_new(int state_fd, struct clerks **out, struct error *err)
{
	AUTO_FREE struct clerks *clerks = NEW(struct clerks);
	AUTO_FREE char *libexec = NULL;
	int r = identity_establish(state_fd, &clerks->ids, err);

	if (r < 0 || (r = program_find_libexec(&libexec, err)) < 0)
		return r;
	clerks->program = xformat("%s/guest/hutch-agent", libexec);
	clerks->namespace_fd = -1;
	list_init(&clerks->running);
	*out = TAKE_PTR(clerks);
	return 0;
}

static void reap(struct watch *watch, uint32_t events)
{
	struct clerk *clerk = CONTAINER_OF(watch, struct clerk, exit);

	TEMP_FAILURE_RETRY(waitpid(clerk->pid, NULL, 0));
	watch_close(watch);
	list_remove(&clerk->link);
	free(clerk);
}

void clerks_free(struct clerks *clerks)
{
	if (!clerks)
		return;
	while (!list_empty(&clerks->running))
		loop_run_once();
	fd_close(&clerks->namespace_fd);
	free(clerks->program);
	free(clerks);
}

/* It is `user`'s, who the server is already unless it is root, and open to any template's user. */
int clerks_furnish(const struct clerks *clerks, int tree_fd)
{
	const struct ids *ids = &clerks->ids;
	bool is_root = ids->kind == IDS_RESERVED;

	if (fchown(tree_fd, is_root ? ids->uid_base + GUEST_ID : ids->uid,
	           is_root ? ids->gid_base + GUEST_ID : ids->gid) < 0)
		return last_errno();
	return sys_result(fchmod(tree_fd, 0777));
}

/* The descriptors become its third, fourth and fifth. It gets no variable, and no terminal. */
static pid_t spawn_clerk(const char *program, const int given[3])
{
	char *const argv[] = { (char *)program, "clerk", NULL }, *const no_env[] = { NULL };
	static const int places[] = { AGENT_FD, CLERK_NAMESPACE_FD, CLERK_TREE_FD };
	AUTO_FDS struct fds aside = { 0 };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	pid_t pid;

	/* All move out of the way first, since one may sit where another is going. */
	for (size_t i = 0; i < ARRAY_LEN(places); i++) {
		int fd = fcntl(given[i], F_DUPFD_CLOEXEC, CLERK_TREE_FD + 1);

		if (fd < 0)
			return last_errno();
		fds_push(&aside, fd);
	}
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
	posix_spawn_file_actions_init(&actions);
	for (size_t i = 0; i < ARRAY_LEN(places); i++)
		posix_spawn_file_actions_adddup2(&actions, aside.items[i], places[i]);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	int r = posix_spawn(&pid, program, &actions, &attributes, argv, no_env);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return r != 0 ? -r : pid;
}

int clerks_start(struct clerks *clerks, int tree_fd, struct error *err)
{
	const struct id_map map = id_map_as_user(&clerks->ids, GUEST_ID, GUEST_ID);
	AUTO_CLOSE int ours = -1, theirs = -1;

	if (clerks->namespace_fd < 0 &&
	    (clerks->namespace_fd = ids_open_new_namespace(&map, err)) < 0)
		return clerks->namespace_fd;

	pid_t pid = socket_pair(SOCK_STREAM, &ours, &theirs)
	                    ?: spawn_clerk(clerks->program,
	                                   (int[]){ theirs, clerks->namespace_fd, tree_fd });
	int pidfd = pid < 0 ? pid : SYS(pidfd_open, pid, 0);
	if (pidfd < 0) {
		fd_close(&ours);
		if (pid > 0)
			TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
		return error_sys(err, pidfd, "cannot start the volume's helper");
	}
	struct clerk *clerk = NEW(struct clerk);
	clerk->pid = pid;
	watch_start(&clerk->exit, pidfd, EPOLLIN, reap);
	list_append(&clerks->running, &clerk->link);
	return TAKE_FD(ours);
}
