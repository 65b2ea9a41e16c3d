/*
 * The keeper: PID 1 and root of the outer namespaces, in which it creates a server's sandboxes and
 * their warm process. A process can enter only a pid namespace below its own, which is why they
 * need a common parent.
 *
 * It hears from the server alone, and never from a guest. It exits when the server goes, and the
 * kernel then ends all that it started.
 */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/log.h"
#include "base/path.h"
#include "base/tree.h"
#include "channel/frame.h"
#include "confine/spawn.h"
#include "isolation/process/keeper_protocol.h"

#define WARM_TMP_BYTES (64 * MIB)

struct reply {
	struct buf fields;
	struct fds fds;
};

static struct view sandbox_view, warm_view;
static bool has_range;
static uid_t sole_uid;
static gid_t sole_gid;
static char *agent;
static uint16_t host_ports[HOST_PORTS_MAX];
static struct capture capture = { .lookups = true, .loopback_ports = host_ports };
static enum filter filter;
static pid_t janitor_pid;

static void add_bind(struct view *view, struct span fields)
{
	AUTO_FREE char *path = field_text(fields, FIELD_PATH);
	AUTO_FREE char *source = field_text(fields, KEEPER_SOURCE);
	struct view_entry *entry = view_add(view, VIEW_BIND, path, source);

	entry->flags = (unsigned)field_number(fields, FIELD_FLAGS, 0);
	entry->mode = (mode_t)field_number(fields, FIELD_MODE, 0);
}

static void add_binds(struct view *view, struct span fields, bool of_template)
{
	struct span bind;
	uint8_t tag;

	while (field_take(&fields, &tag, &bind))
		if (tag == KEEPER_BIND && field_number(bind, KEEPER_FOR_WARM, 0) == of_template)
			add_bind(view, bind);
}

static void configure_capture(struct span fields)
{
	struct span value;
	uint64_t port;
	uint8_t tag;

	capture.connections = field_number(fields, KEEPER_HAS_NETWORK, 0);
	while (capture.loopback_port_count < HOST_PORTS_MAX && field_take(&fields, &tag, &value))
		if (tag == FIELD_PORT && span_take_be64(&value, &port))
			host_ports[capture.loopback_port_count++] = (uint16_t)port;
}

static int configure(struct span fields, struct error *err)
{
	has_range = field_number(fields, KEEPER_HAS_RANGE, 0);
	configure_capture(fields);
	filter = field_number(fields, KEEPER_ALLOWS_SETID, 0) ? FILTER_JOINING_SETID
	                                                      : FILTER_JOINING;
	sole_uid = (uid_t)field_number(fields, KEEPER_UID, GUEST_ID);
	sole_gid = (gid_t)field_number(fields, KEEPER_GID, GUEST_ID);
	agent = field_text(fields, FIELD_ARG);
	sandbox_view.lower = field_text(fields, FIELD_PATH);
	warm_view.lower = field_text(fields, FIELD_PATH);

	view_add(&sandbox_view, VIEW_TMPFS, "/dev/shm", NULL);
	add_binds(&sandbox_view, fields, true);
	view_add(&sandbox_view, VIEW_DEVPTS, "/dev/pts", NULL);
	view_add(&sandbox_view, VIEW_PROC, "/proc", NULL);
	add_binds(&sandbox_view, fields, false);

	/* No /proc, in which it would see every sandbox, and none of the operator's paths. */
	add_binds(&warm_view, fields, true);
	view_add(&warm_view, VIEW_TMPFS, "/tmp", NULL)->bytes = WARM_TMP_BYTES;

	/*
	 * Under cgroup v1, a door that an ordinary user opened admits only a process whose real or
	 * saved id is that user's, which here is `user`. Our children shed it once they are in.
	 */
	if (has_range && setresuid(0, 0, GUEST_ID) < 0)
		return error_errno(err, "the keeper cannot set its ids");
	return 0;
}

/* Completes the plan with the request's descriptors and limits, and starts it. */
static int spawn(struct plan plan, struct span fields, struct fds *fds, struct reply *reply,
                 struct error *err)
{
	AUTO_CLOSE int passed_fd = fds_shift(fds);
	AUTO_CLOSE int dir_fd = field_number(fields, KEEPER_DOOR_HAS_DIR, 0) ? fds_shift(fds) : -1;
	struct child child;

	plan.passed = (struct fds){ { passed_fd }, 1 };
	plan.cgroup = &(struct cgroup_door){ dir_fd, *fds };
	plan.filter = filter;
	plan.rlimits = (struct rlimits){
		field_number(fields, KEEPER_PROCESSES, UNLIMITED),
		field_number(fields, KEEPER_FILE_BYTES, UNLIMITED),
		field_number(fields, KEEPER_OPEN_FILES, UNLIMITED),
		field_number(fields, KEEPER_OPEN_FILES_MAX, UNLIMITED),
	};
	int r = spawn_confined(&plan, &child, err);
	if (r == 0)
		reply->fds = (struct fds){ { child.pidfd, child.status_fd }, 2 };
	return r;
}

static int create_sandbox(const char *id, struct span fields, struct fds *fds, struct reply *reply,
                          struct error *err)
{
	const struct plan plan = {
		.namespaces = SPAWN_ALL_NAMESPACES,
		.map = id_map_inner(has_range, sole_uid, sole_gid),
		.view = &sandbox_view,
		.capture = capture,
		.sealed = true,
		.creds = has_range ? creds_multiuser(0, 0, filter == FILTER_JOINING_SETID)
		                   : keeper_sole_creds(sole_uid, sole_gid),
		.argv = (char *[]){ agent, "listen", NULL },
		.envp = (char *[]){ NULL },
	};

	free(sandbox_view.layer);
	sandbox_view.layer = xformat(KEEPER_LAYERS "/%s", id);
	sandbox_view.entries[0].bytes = field_number(fields, KEEPER_SHM_BYTES, UNLIMITED);
	return spawn(plan, fields, fds, reply, err);
}

static int start_warm(struct span fields, struct fds *fds, struct reply *reply, struct error *err)
{
	AUTO_STRV struct strv argv = { 0 }, env = { 0 };

	field_list(fields, FIELD_ARG, &argv);
	field_list(fields, FIELD_ENV, &env);
	/*
	 * It holds no capability. Its forks can enter sandboxes because it has our uid, which owns
	 * their user namespaces. It cannot have no_new_privs, as they could never shed that.
	 */
	const struct plan plan = {
		.namespaces = SPAWN_ALL_NAMESPACES & ~(CLONE_NEWUSER | CLONE_NEWPID),
		.view = &warm_view,
		.creds = { .set_groups = has_range },
		.expendable = true,
		.argv = argv.items,
		.envp = env.items,
	};
	return spawn(plan, fields, fds, reply, err);
}

static int handle(struct span fields, struct fds *fds, struct reply *reply, struct error *err)
{
	AUTO_FREE char *id = field_text(fields, FIELD_ID);
	AUTO_CLOSE int layers_fd = fd_open(AT_FDCWD, KEEPER_LAYERS, O_PATH | O_DIRECTORY, 0);
	uint64_t request = field_number(fields, KEEPER_REQUEST, 0);
	int r;

	if (request == KEEPER_CONFIGURE)
		return configure(fields, err);
	if (request == KEEPER_WARM)
		return start_warm(fields, fds, reply, err);
	if (!id || strchr(id, '/') || !path_is_plain(span_of(id)))
		return error_set(err, -EINVAL, "the keeper got a bad sandbox id");
	switch (request) {
	case KEEPER_CREATE:
		return create_sandbox(id, fields, fds, reply, err);
	case KEEPER_MEASURE:
		field_add_number(&reply->fields, FIELD_SIZE, tree_measure(layers_fd, id));
		return 0;
	case KEEPER_REMOVE:
		r = tree_remove(layers_fd, id);
		return r < 0 ? error_sys(err, r, "cannot remove the files of sandbox %s", id) : 0;
	default:
		return error_set(err, -ENOSYS, "the keeper does not know that request");
	}
}

static _Noreturn void serve(int fd)
{
	static char message[KEEPER_MESSAGE_MAX];

	for (;;) {
		AUTO_FDS struct fds fds = { 0 };
		struct reply reply = { 0 };
		struct error err;
		ssize_t len = socket_receive(fd, message, sizeof(message), &fds, NULL, 0);

		if (len <= 0)
			_exit(0);
		field_add_number(&reply.fields, KEEPER_REQUEST, 0);
		if (handle((struct span){ message, (size_t)len }, &fds, &reply, &err) < 0)
			field_add_error(&reply.fields, &err);
		if (socket_send(fd, buf_span(&reply.fields), &reply.fds, 0) < 0 &&
		    reply.fds.count > 0) {
			sys_pidfd_kill(reply.fds.items[0], SIGKILL);
			error_format(&err, -EAGAIN, false, "too many descriptors are in flight");
			field_add_error(&reply.fields, &err);
			socket_send(fd, buf_span(&reply.fields), NULL, 0);
		}
		buf_done(&reply.fields);
		fds_done(&reply.fds);
	}
}

static void reap(int signal)
{
	int saved = errno;

	for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
		if (pid == janitor_pid)
			_exit(1);
	errno = saved;
}

int main(void)
{
	if (getpid() != 1) {
		log_line("hutch-keeper is started by `hutch serve`");
		return 125;
	}
	/* Our children inherit this, so the warm process cannot get at one that is being built. */
	prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
	umask(022);

	/* Walking trees is slow, so it has a process of its own. */
	janitor_pid = fork();
	if (janitor_pid < 0)
		return 125;
	close(janitor_pid == 0 ? KEEPER_CONTROL_FD : KEEPER_JANITOR_FD);
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = reap, .sa_flags = SA_RESTART }, NULL);
	serve(janitor_pid == 0 ? KEEPER_JANITOR_FD : KEEPER_CONTROL_FD);
}
