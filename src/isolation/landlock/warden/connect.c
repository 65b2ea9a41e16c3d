#include "isolation/landlock/warden/connect.h"

#include <netinet/tcp.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/loop.h"
#include "confine/procs.h"
#include "isolation/landlock/warden/listeners.h"
#include "isolation/landlock/warden/ports.h"

#define WAITING_MAX 256
#define LOOK_AGAIN_MS 20
#define BLOCKED_REPORTS_MAX 64

/* It outlives its call only while the listener's backlog is full. */
struct attempt {
	struct call call;
	union address address;
	socklen_t size;
	int type, fd;
	int flags; /* of the guest's descriptor */
	bool answered;
	struct timer again;
};

static size_t waiting_count;

int confined_socket(int family, int type)
{
	AUTO_CLOSE int fd = socket(family, type | SOCK_CLOEXEC, 0);

	/* Anyone may set this once, but changing it takes CAP_NET_RAW. */
	if (fd < 0 ||
	    (family == AF_INET && setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", 3) < 0))
		return last_errno();
	return TAKE_FD(fd);
}

struct span abstract_name(const union address *address, socklen_t size)
{
	const size_t start = offsetof(struct sockaddr_un, sun_path);

	if (size <= start || address->local.sun_path[0] != '\0')
		return SPAN("");
	return (struct span){ address->room + start, size - start };
}

/* Puts our socket in the place of the guest's. */
static int hand_over(const struct attempt *attempt)
{
	if (fcntl(attempt->fd, F_SETFL, attempt->flags & O_NONBLOCK) < 0)
		return last_errno();
	return call_replace_fd(&attempt->call, (int)attempt->call.args[0], attempt->fd,
	                       attempt->flags & O_CLOEXEC);
}

static int open_socket_file(const struct attempt *attempt, bool *is_shown)
{
	const struct warden *warden = attempt->call.warden;
	const char *path = attempt->address.room + offsetof(struct sockaddr_un, sun_path);
	AUTO_CLOSE int fd = *path ? call_open(&attempt->call, AT_FDCWD, path, true) : -EINVAL;
	struct stat st;

	if (fd < 0)
		return fd;
	*is_shown = fd_lies_within(fd, &warden->sockets);
	if (*is_shown)
		return TAKE_FD(fd);
	if (fstat(fd, &st) < 0 || !fd_lies_within(fd, &warden->writable))
		return -EACCES;
	return listeners_have_file(&st) ? TAKE_FD(fd) : -ECONNREFUSED;
}

/*
 * A name may have passed from a guest to the host, and only the connection can prove that it has
 * not. So that is made on a new socket, which the guest is given afterwards.
 */
static int connect_locally(struct attempt *attempt)
{
	struct span name = abstract_name(&attempt->address, attempt->size);
	union address address = attempt->address;
	socklen_t size = attempt->size, peer_size = sizeof(struct ucred);
	AUTO_CLOSE int file_fd = -1;
	bool is_shown = false;
	struct ucred peer;

	if (name.len > 0 && !listeners_have_abstract(name))
		return -ECONNREFUSED;
	if (name.len == 0) {
		if ((file_fd = open_socket_file(attempt, &is_shown)) < 0)
			return file_fd;
		memcpy(address.local.sun_path, fd_name(file_fd).text, sizeof(struct fd_name));
		size = sizeof(address.local);
	}
	fd_close(&attempt->fd);
	if ((attempt->fd = confined_socket(AF_UNIX, attempt->type | SOCK_NONBLOCK)) < 0)
		return attempt->fd;
	if (connect(attempt->fd, &address.any, size) < 0)
		return errno == EAGAIN && !(attempt->flags & O_NONBLOCK) ? -EINPROGRESS
		                                                         : last_errno();
	/* The peer is whoever called listen(), which for a guest is us. */
	if (!is_shown && (getsockopt(attempt->fd, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) < 0 ||
	                  peer.pid != getpid()))
		return -ECONNREFUSED;
	return hand_over(attempt);
}

static int refuse(const struct sockaddr_in *address, int code)
{
	static struct sockaddr_in reported[BLOCKED_REPORTS_MAX];
	static size_t count;

	for (size_t i = 0; i < count; i++)
		if (reported[i].sin_port == address->sin_port &&
		    reported[i].sin_addr.s_addr == address->sin_addr.s_addr)
			return code;
	if (count < BLOCKED_REPORTS_MAX) {
		reported[count++] = *address;
		warden_report(&(struct warden_report){ WARDEN_BLOCKED, .blocked = *address });
	}
	return code;
}

static int judge_address(const struct warden_orders *orders, struct sockaddr_in *address)
{
	if (address->sin_addr.s_addr == INADDR_ANY)
		address->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	if (ntohl(address->sin_addr.s_addr) >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET)
		return refuse(address, -ENETUNREACH);
	for (size_t i = 0; i < orders->port_count; i++)
		if (orders->ports[i] == ntohs(address->sin_port) &&
		    address->sin_addr.s_addr == htonl(INADDR_LOOPBACK))
			return 0;

	enum port_owner owner = port_owner_of(address);
	if (owner == PORT_OF_HOST)
		return refuse(address, -ECONNREFUSED);
	return owner == PORT_OF_GUEST ? 0 : -ECONNREFUSED;
}

/* Starts the connection, or asks how far it is. */
static int advance(const struct attempt *attempt)
{
	int flags = fcntl(attempt->fd, F_GETFL);

	/* The guest shares these flags. Should it clear ours, the alarm ends the wait. */
	fcntl(attempt->fd, F_SETFL, flags | O_NONBLOCK);
	alarm(1);
	int r = sys_result(connect(attempt->fd, &attempt->address.any, sizeof(struct sockaddr_in)));
	alarm(0);
	fcntl(attempt->fd, F_SETFL, flags);
	return r == -EALREADY || r == -EINTR ? -EINPROGRESS : r;
}

/* Not by poll(), which a guest has ways to satisfy. */
static bool is_settled(int fd)
{
	struct tcp_info info;

	return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }) == 0 &&
	       info.tcpi_state != TCP_SYN_SENT;
}

static int connect_by_tcp(struct attempt *attempt)
{
	int r = judge_address(&attempt->call.warden->orders, &attempt->address.ip);

	if (r == 0 && attempt->fd < 0)
		r = (attempt->fd = confined_socket(AF_INET, SOCK_STREAM)) < 0 ? attempt->fd
		                                                              : hand_over(attempt);
	if (r == 0)
		r = advance(attempt);
	return r == -EINPROGRESS && is_settled(attempt->fd) ? advance(attempt) : r;
}

/* The kernel tries again by itself, and must not once the port has ceased to be a guest's. */
static int follow_tcp(struct attempt *attempt)
{
	if (is_settled(attempt->fd))
		return attempt->answered ? 0 : advance(attempt);
	if (judge_address(&attempt->call.warden->orders, &attempt->address.ip) == 0)
		return -EINPROGRESS;
	shutdown(attempt->fd, SHUT_RDWR);
	return -ECONNREFUSED;
}

static void on_again(struct timer *timer);

static void conclude(struct attempt *attempt, int result)
{
	if (result == -EINPROGRESS && !attempt->answered && attempt->flags & O_NONBLOCK) {
		call_answer(&attempt->call, result);
		attempt->answered = true;
	}
	if (result == -EINPROGRESS) {
		timer_start(&attempt->again, LOOK_AGAIN_MS, on_again);
		return;
	}
	if (!attempt->answered)
		call_answer(&attempt->call, result);
	fd_close(&attempt->fd);
	free(attempt);
	waiting_count--;
}

static void on_again(struct timer *timer)
{
	struct attempt *attempt = CONTAINER_OF(timer, struct attempt, again);

	if (attempt->address.any.sa_family == AF_INET)
		conclude(attempt, follow_tcp(attempt));
	else
		conclude(attempt,
		         call_is_waiting(&attempt->call) ? connect_locally(attempt) : -EINTR);
}

static int begin(struct attempt *attempt, int family)
{
	const struct call *call = &attempt->call;

	if (waiting_count > WAITING_MAX)
		return -EAGAIN;
	if (attempt->size > sizeof(struct sockaddr_storage) ||
	    attempt->size < (family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(sa_family_t)))
		return -EINVAL;

	int r = call_read(call, call->args[1], &attempt->address, attempt->size);
	if (r < 0 ||
	    (r = attempt->flags = call_describe_fd(call, (int)call->args[0], "flags", 8)) < 0)
		return r;
	if (attempt->address.any.sa_family != family)
		return -EAFNOSUPPORT;
	return family == AF_INET ? connect_by_tcp(attempt) : connect_locally(attempt);
}

int connect_for(const struct call *call, int family, int type, int copy_fd)
{
	struct attempt *attempt = NEW(struct attempt);

	attempt->call = *call;
	attempt->size = (socklen_t)call->args[2];
	attempt->type = type;
	attempt->fd = copy_fd;
	waiting_count++;

	int r = begin(attempt, family);
	conclude(attempt, r);
	return r;
}
