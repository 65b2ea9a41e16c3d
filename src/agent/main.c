/*
 * PID 1 of every sandbox. It is started with an empty environment, behind the same walls as the
 * guest, and does what the host asks over its channels. For a sandbox with no namespaces, see
 * sharing.h.
 */
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/children.h"
#include "agent/clerk.h"
#include "agent/launch.h"
#include "agent/requests.h"
#include "agent/sharing.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/log.h"
#include "base/loop.h"

#define SESSIONS_MAX 16
#define TRIM_AFTER_MS 1000

struct session {
	struct channel *channel;
};

static const struct request_route port_requests[] = { { FRAME_CONNECT, port_connect }, { 0 } };
static const struct request_route *const areas[] = { command_requests, file_requests,
	                                             context_requests, port_requests };

static const int usual_signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2 };

static struct watch listener;
static size_t session_count;

#ifdef __SANITIZE_ADDRESS__
/*
 * ASan would lower the core limit that commands inherit, let guests signal us, and hold on to 256M
 * of what is freed, which counts against the sandbox's memory.
 */
__attribute__((visibility("default"))) const char *__asan_default_options(void)
{
	return "disable_coredump=0:handle_segv=0:handle_sigbus=0:handle_sigfpe=0:"
	       "quarantine_size_mb=4";
}
#endif

static void on_request(void *owner, struct stream *stream, struct frame *request)
{
	ARRAY_EACH(area, areas) {
		for (const struct request_route *route = *area; route->handle; route++) {
			if (route->type == request->type) {
				route->handle(stream, request);
				return;
			}
		}
	}
	stream_fail(stream, &(struct error){ -ENOSYS, "this sandbox's agent is too old for that" });
}

static void on_failed(void *owner, const struct error *err)
{
	struct session *session = owner;

	/* With no listener, nobody can come back. */
	if (!watch_active(&listener)) {
		if (sharing_is_on())
			kill(-1, SIGKILL);
		_exit(0); /* as PID 1, that ends every process here */
	}
	channel_free(session->channel);
	free(session);
	session_count--;
}

static void session_start(int fd)
{
	static const struct channel_ops ops = { .request = on_request, .failed = on_failed };
	struct session *session = NEW(struct session);

	session->channel = channel_new(fd, &ops, session);
	session_count++;
}

static void on_connection(struct watch *watch, uint32_t events)
{
	AUTO_CLOSE int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);

	if (fd >= 0 && session_count < SESSIONS_MAX)
		session_start(TAKE_FD(fd));
}

/* In a pod, where guests could reach any socket that listened. See link/pod.h. */
static void on_handed(struct watch *watch, uint32_t events)
{
	AUTO_FDS struct fds fds = { 0 };
	char word = 0;
	bool is_over = socket_receive(watch->fd, &word, 1, &fds, NULL, 0) == 0;

	if (is_over || word == *HANDED_CULL)
		kill(-1, SIGKILL);
	/* Our exit would end them too, but would be noticed before it had. */
	while (is_over && wait(NULL) > 0)
		continue;
	if (is_over)
		_exit(125);
	if (fds.count == 1 && session_count < SESSIONS_MAX)
		session_start(fds_shift(&fds));
}

static void on_trim_due(struct timer *timer)
{
	malloc_trim(0);
}

/* Our memory counts against the sandbox, and libc would keep what a burst has freed. */
static _Noreturn void serve(void)
{
	static struct timer trim;

	for (;;) {
		bool was_due = timer_active(&trim);

		loop_run_once();
		if (!was_due)
			timer_start(&trim, TRIM_AFTER_MS, on_trim_due);
	}
}

int main(int argc, char **argv)
{
	const char *role = argc == 2 ? argv[1] : "";
	watch_fn *on_channel = strcmp(role, "listen") == 0   ? on_connection
	                       : strcmp(role, "handed") == 0 ? on_handed
	                                                     : NULL;
	sigset_t harmless;

	if (strcmp(role, "clerk") == 0)
		return clerk_main();
	/* Outside the walls, "end every process" would reach the host's. */
	if (!sharing_begin(argc, argv) &&
	    (getpid() != 1 || (!on_channel && strcmp(role, "channel") != 0))) {
		log_line("hutch-agent is started by hutch, inside a sandbox");
		return 125;
	}
	/* Left to itself, glibc would soon keep backlogs on the heap, and their memory after them.
	 */
	mallopt(M_MMAP_THRESHOLD, (int)(512 * KIB));
	mallopt(M_TRIM_THRESHOLD, (int)MIB);
	sigemptyset(&harmless);
	sigaddset(&harmless, SIGPIPE);
	sigaddset(&harmless, SIGXFSZ);
	/* Linux keeps these from a PID 1 by itself, but an old gVisor does not. */
	ARRAY_EACH(signal, usual_signals) {
		if (getpid() == 1)
			sigaddset(&harmless, *signal);
	}
	sigprocmask(SIG_BLOCK, &harmless, NULL);

	/* Once not dumpable, our memory and descriptors are closed to the guest, even to its root.
	 */
	if (launch_init() < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 ||
	    fcntl(AGENT_FD, F_SETFD, FD_CLOEXEC) < 0 || loop_init() < 0 || children_init() < 0)
		return 125;
	if (on_channel)
		watch_start(&listener, AGENT_FD, EPOLLIN, on_channel);
	else
		session_start(AGENT_FD);
	serve();
}
