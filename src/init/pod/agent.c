#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "init/pod/pod.h"
#include "link/pod.h"

#define LOOK_AGAIN_MS 10
#define OPEN_FILES 65536 /* some runtimes give a billion, and some programs close each */

static void add_python(struct buf *fields)
{
	struct span folders = span_of(getenv("PATH")), folder;

	while (span_take_item(&folders, ':', &folder)) {
		AUTO_FREE char *path = xformat("%.*s/python3", (int)folder.len, folder.data);

		if (path[0] == '/' && access(path, X_OK) == 0) {
			field_add_text(fields, FIELD_PATH, path);
			return;
		}
	}
}

/* The image's own variables, without those that Kubernetes and the runtime add. */
static void describe_image(struct buf *fields)
{
	static const char *const added[] = { "KUBERNETES_", "HOME=", "HOSTNAME=" };
	char cwd[PATH_MAX];

	for (char **variable = environ; *variable; variable++) {
		bool is_added = false;

		ARRAY_EACH(prefix, added)
			is_added |= strncmp(*variable, *prefix, strlen(*prefix)) == 0;
		if (!is_added)
			field_add_text(fields, FIELD_ENV, *variable);
	}
	field_add_text(fields, FIELD_CWD, getcwd(cwd, sizeof(cwd)) ?: "/");
	add_python(fields);
}

/* The sidecar's container starts after ours. */
static int meet_sidecar(void)
{
	const struct sockaddr_un address = { AF_UNIX, "\0" POD_SOCKET };
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	while (fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof(address)) < 0) {
		if (errno != ECONNREFUSED)
			return last_errno();
		poll(NULL, 0, LOOK_AGAIN_MS);
	}
	return TAKE_FD(fd);
}

static int introduce(int fd, struct error *err)
{
	int cgroup_fd = fd_open(AT_FDCWD, "/sys/fs/cgroup", O_RDONLY | O_DIRECTORY, 0);
	AUTO_FDS struct fds cgroup = { { cgroup_fd }, cgroup_fd >= 0 };
	AUTO_BUF struct buf fields = { 0 };

	describe_image(&fields);
	if (buf_len(&fields) > POD_IMAGE_FIELDS_MAX)
		return error_set(err, -E2BIG, "the image's variables take more than 32K");

	ssize_t sent = fd < 0 ? fd : socket_send(fd, buf_span(&fields), &cgroup, 0);
	return sent < 0 ? error_sys(err, (int)sent, "cannot reach the sidecar") : 0;
}

static int confine(const char *disk)
{
	struct rlimits limits = { UNLIMITED, UNLIMITED, OPEN_FILES, UNLIMITED };
	int r;

	span_to_u64(span_of(disk), &limits.file_bytes);
	if ((r = rlimits_apply(&limits)) < 0 || getuid() == 0)
		return r;
	/* A filter needs no_new_privs, which a pod with root cannot have. It has the runtime's. */
	return filter_load(FILTER_JOINING_SETID) ?: filter_load(FILTER_SEAL);
}

int pod_become_agent(const char *disk, struct error *err)
{
	char *argv[] = { POD_PROGRAMS "/hutch-agent", "handed", NULL };

	/* Root's tools replace these files, so there they are not mounts. */
	if (getuid() == 0 && pod_write_accounts("/etc", err) < 0)
		return err->code;

	int r = confine(disk);
	if (r < 0)
		return error_sys(err, r, "cannot confine the sandbox");

	int fd = meet_sidecar();
	if (introduce(fd, err) < 0)
		return err->code;

	int null_fd = fd_open(AT_FDCWD, "/dev/null", O_RDWR, 0);
	for (int i = 0; i <= STDERR_FILENO; i++)
		dup2(null_fd, i);
	if (dup2(fd, AGENT_FD) >= 0 && chdir("/") == 0) {
		fd_close_others(AGENT_FD + 1, NULL, 0);
		execve(argv[0], argv, (char *[]){ NULL });
	}
	return error_errno(err, "cannot start the agent");
}
