/*
 * The keeper's children, and its life after its server. From then on it creates nothing: it holds
 * the descriptors that a server needs of each sandbox, hands copies to whichever server comes, and
 * exits after its last sandbox.
 *
 * With no server, nothing keeps deadlines or soft limits. So after a grace, sandboxes are frozen.
 */
#include <poll.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/list.h"
#include "confine/procs.h"
#include "isolation/process/keeper_parts.h"
#include "isolation/process/stillness.h"

#define CHECK_EVERY_MS 1000
#define TAKEN_WITHIN_MS 30000
#define STRAYS_AGAIN_MS 50

struct ward {
	struct list link;
	pid_t pid;
	char *id;
	struct buf fields; /* empty unless it is held */
	struct fds fds;
	struct stillness stillness;
};

static struct list wards = LIST_INIT(wards);
static struct buf legacy;
static struct fds legacy_fds;
static int listener_fd = -1;
static struct watch listener, server;
static struct timer grace, check, strays;
static uint64_t grace_ends_ms, server_came_ms;

void wards_add(pid_t pid, const char *id)
{
	struct ward *ward = NEW(struct ward);

	ward->pid = pid;
	ward->id = id ? xstrdup(id) : NULL;
	list_append(&wards, &ward->link);
}

static void ward_free(struct ward *ward)
{
	list_remove(&ward->link);
	stillness_done(&ward->stillness);
	fds_done(&ward->fds);
	buf_done(&ward->fields);
	free(ward->id);
	free(ward);
}

void wards_forget(pid_t pid)
{
	LIST_EACH(link, &wards)
		if (CONTAINER_OF(link, struct ward, link)->pid == pid)
			ward_free(CONTAINER_OF(link, struct ward, link));
	if (watch_active(&listener) && list_empty(&wards))
		keeper_exit();
}

int keeper_hold(struct keeper_request_in *request, struct error *err)
{
	/* The newest first: an earlier boot of the same sandbox may be waiting to be reaped. */
	for (struct list *link = wards.prev; link != &wards; link = link->prev) {
		struct ward *ward = CONTAINER_OF(link, struct ward, link);

		if (!ward->id || strcmp(ward->id, request->id) != 0 || buf_len(&ward->fields) > 0)
			continue;
		buf_add(&ward->fields, request->fields);
		ward->fds = TAKE(request->fds, (struct fds){ 0 });
		break;
	}
	return 0;
}

int keeper_note_legacy(struct keeper_request_in *request, struct error *err)
{
	buf_add(&legacy, request->fields);
	listener_fd = fds_shift(&request->fds);
	legacy_fds = TAKE(request->fds, (struct fds){ 0 });
	return 0;
}

/* A server that finds us gone counts on our sandboxes being gone too. */
_Noreturn void keeper_exit(void)
{
	kill(-1, SIGKILL);
	while (wait(NULL) > 0 || errno == EINTR)
		;
	_exit(0);
}

static void on_stillness_changed(struct stillness *stillness, bool is_still)
{
	if (!is_still)
		kill(CONTAINER_OF(stillness, struct ward, stillness)->pid, SIGKILL);
}

static void on_grace_over(struct timer *timer)
{
	LIST_EACH(link, &wards) {
		struct ward *ward = CONTAINER_OF(link, struct ward, link);

		ward->stillness.proc_fd = ward->fds.items[0];
		ward->stillness.look_within_ms =
			field_number(buf_span(&ward->fields), KEEPER_LOOK_WITHIN_MS, 0);
		ward->stillness.changed = on_stillness_changed;
		stillness_begin(&ward->stillness);
	}
}

static void on_check_due(struct timer *timer)
{
	struct stat st;

	if (stat(KEEPER_LAYERS, &st) < 0 || st.st_nlink == 0)
		keeper_exit();
	timer_start(timer, CHECK_EVERY_MS, on_check_due);
}

static void be_alone(void)
{
	uint64_t grace_ms = field_number(buf_span(&legacy), KEEPER_GRACE_MS, 0);
	uint64_t now_ms = clock_monotonic_ms();

	watch_close(&server);
	/* A server that is started again and again, and fails each time, must not renew it. */
	if (!server_came_ms || now_ms - server_came_ms >= grace_ms)
		grace_ends_ms = now_ms + grace_ms;
	timer_start(&grace, grace_ends_ms - MIN(now_ms, grace_ends_ms), on_grace_over);
}

static void on_server_gone(struct watch *watch, uint32_t events)
{
	be_alone();
}

/* One at a time, since descriptors in flight are limited. A pidfd goes first. */
static bool pass(int fd, pid_t pid, const struct buf *fields, const struct fds *fds)
{
	AUTO_CLOSE int pidfd = SYS(pidfd_open, pid, 0);
	struct fds all = { { pidfd }, 1 }; /* borrowed */
	char taken;

	for (size_t i = 0; i < fds->count && all.count < FDS_MAX; i++)
		all.items[all.count++] = fds->items[i];
	return pidfd >= 0 && socket_send(fd, buf_span(fields), &all, 0) > 0 &&
	       poll(&(struct pollfd){ fd, POLLIN }, 1, TAKEN_WITHIN_MS) > 0 &&
	       socket_receive(fd, &taken, 1, NULL, NULL, 0) == 1;
}

static bool hand_over(int fd)
{
	bool passed = pass(fd, getpid(), &legacy, &legacy_fds);

	LIST_EACH(link, &wards) {
		struct ward *ward = CONTAINER_OF(link, struct ward, link);

		passed = passed && pass(fd, ward->pid, &ward->fields, &ward->fds);
	}
	return passed && socket_send(fd, SPAN("."), NULL, 0) > 0;
}

/* The store's lock admits one server at a time, so any earlier one has gone. */
static void on_server_come(struct watch *watch, uint32_t events)
{
	AUTO_CLOSE int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);
	AUTO_CLOSE int ours = -1, theirs = -1;

	if (fd < 0 || socket_pair(SOCK_SEQPACKET, &ours, &theirs) < 0 ||
	    socket_send(fd, SPAN("K"), &(struct fds){ { theirs }, 1 }, 0) < 0)
		return;
	fd_close(&theirs);
	if (!hand_over(ours))
		return;
	timer_stop(&grace);
	server_came_ms = clock_monotonic_ms();
	LIST_EACH(link, &wards)
		stillness_done(&CONTAINER_OF(link, struct ward, link)->stillness);
	watch_close(&server);
	watch_start(&server, TAKE_FD(ours), EPOLLIN, on_server_gone);
}

static bool is_ward(pid_t pid)
{
	LIST_EACH(link, &wards)
		if (CONTAINER_OF(link, struct ward, link)->pid == pid)
			return true;
	return false;
}

/*
 * The warm process runs a template's code, and what it has forked falls to us as it dies. They
 * could hold one another up, so they are not waited for.
 */
static void end_strays(struct timer *timer)
{
	AUTO_CLOSE int proc_fd = fd_open(AT_FDCWD, "/proc", O_PATH | O_DIRECTORY, 0);
	AUTO_PROCS struct proc_list all;

	procs_list(proc_fd, &all);
	for (size_t i = 0; i < all.count; i++) {
		if (all.items[i].parent != getpid() || is_ward(all.items[i].pid))
			continue;
		kill(all.items[i].pid, SIGKILL);
		timer_start(timer, STRAYS_AGAIN_MS, end_strays);
	}
}

void wards_outlast(void)
{
	if (listener_fd < 0)
		_exit(0);
	/* Whoever reads the server's output waits for its end. */
	dup2(STDOUT_FILENO, STDERR_FILENO);
	LIST_EACH(link, &wards) {
		struct ward *ward = CONTAINER_OF(link, struct ward, link);

		if (buf_len(&ward->fields) > 0)
			continue;
		kill(ward->pid, SIGKILL);
		waitpid(ward->pid, NULL, 0);
		ward_free(ward);
	}
	if (list_empty(&wards))
		keeper_exit();
	end_strays(&strays);
	watch_start(&listener, listener_fd, EPOLLIN, on_server_come);
	timer_start(&check, 0, on_check_due);
	be_alone();
}
