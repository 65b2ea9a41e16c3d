#include <netinet/tcp.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/inet.h"
#include "base/list.h"
#include "base/loop.h"
#include "channel/gateway.h"
#include "http/bridge.h"
#include "sidecar/sidecar.h"

/* Those that have not shown their key yet count too, and the oldest of these makes room. */
#define SERVERS_MAX 64

struct server {
	struct list member; /* the first that is served takes the outgoing connections */
	struct bridge *bridge;
	struct link *link;
	struct buf order; /* a FURNISH that waits for its answer */
	bool is_served;
	uint64_t looks_asked, looks_done;
};

static struct pinned identity;
static const struct sha256_text *trusted_key;
static struct watch listener;
static struct list servers = LIST_INIT(servers);
static size_t server_count;
static char *sandbox_id; /* NULL until the pod has been furnished */
static bool needs_fence;

static void server_free(struct server *server)
{
	server_count--;
	list_remove(&server->member);
	link_free(server->link);
	bridge_free(server->bridge);
	buf_done(&server->order);
	free(server);
}

static void tell_usage(struct server *server, const struct measures *measures)
{
	AUTO_BUF struct buf fields = { 0 };

	if (!disk_is_awaited())
		server->looks_done = server->looks_asked;
	orders_add_measures(&fields, measures);
	field_add_number(&fields, POD_LOOKS_DONE, server->looks_done);
	link_tell(server->link, ORDER_USAGE, buf_span(&fields));
}

static void on_usage_changed(void)
{
	const struct measures measures = usage_measure();

	LIST_EACH(member, &servers) {
		struct server *server = CONTAINER_OF(member, struct server, member);

		if (server->is_served)
			tell_usage(server, &measures);
	}
}

static int write_roots(const char *name, struct span contents)
{
	AUTO_FREE char *path = xformat(POD_TRUST "/%s", name);
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, 0644);

	return fd < 0 ? fd : fd_write_all(fd, contents);
}

static int furnish_first(struct span order, struct error *err)
{
	const struct limits limits = orders_read_limits(order);
	struct span bundle, keystore;

	if (!field_find(order, POD_BUNDLE, &bundle) || !field_find(order, POD_KEYSTORE, &keystore))
		return error_set(err, -ENODATA, "the pod needs the trusted roots");

	int r = write_roots(TRUST_BUNDLE_NAME, bundle)
	                ?: write_roots(TRUST_KEYSTORE_NAME, keystore);
	if (r < 0)
		return error_sys(err, r, "cannot write the trusted roots");
	return usage_watch(&limits, on_usage_changed, err);
}

static int furnish(struct span order, struct buf *results, struct error *err)
{
	AUTO_FREE char *id = field_text(order, FIELD_ID);
	AUTO_STRV struct strv patterns = { 0 };

	if (fence_state() != FENCE_CLOSED &&
	    !(field_number(order, FIELD_FLAGS, 0) & POD_MAY_BE_UNFENCED))
		return error_set(err, -EPERM,
		                 "its node does not enforce the pod's NetworkPolicy; see to the "
		                 "network plugin there");
	if (!id || (sandbox_id && strcmp(id, sandbox_id) != 0))
		return error_set(err, -EPERM, "the pod is another sandbox's");
	if (!sandbox_id) {
		if (furnish_first(order, err) < 0)
			return err->code;
		sandbox_id = TAKE_PTR(id);
		needs_fence = !(field_number(order, FIELD_FLAGS, 0) & POD_MAY_BE_UNFENCED);
		field_add_number(results, POD_IS_FRESH, 1);
	}
	field_list(order, FIELD_ARG, &patterns);
	names_allow(&patterns);
	buf_add(results, workload_image_fields());
	return 0;
}

static void answer_if_ready(struct server *server)
{
	struct span order = buf_span(&server->order);
	bool minds_fence = !(field_number(order, FIELD_FLAGS, 0) & POD_MAY_BE_UNFENCED);
	AUTO_BUF struct buf results = { 0 };
	struct error err;

	if (order.len == 0 || !workload_image_fields().data ||
	    (minds_fence && fence_state() == FENCE_UNKNOWN))
		return;
	server->is_served = furnish(order, &results, &err) == 0;
	if (!server->is_served)
		field_add_error(&results, &err);
	link_tell(server->link, ORDER_DONE, buf_span(&results));
	buf_done(&server->order);
}

void servers_go_on(void)
{
	if (needs_fence && fence_state() == FENCE_OPEN)
		sidecar_end(125, "the pod's NetworkPolicy is no longer enforced");
	LIST_EACH(member, &servers)
		answer_if_ready(CONTAINER_OF(member, struct server, member));
}

static int on_message(void *owner, uint8_t type, struct span fields)
{
	struct server *server = owner;

	if (type == ORDER_FURNISH) {
		buf_done(&server->order);
		buf_add(&server->order, fields);
		answer_if_ready(server);
	} else if (!server->is_served) {
		return -EPROTO;
	} else if (type == ORDER_MEASURE_CLOSELY) {
		server->looks_asked++;
		usage_look_closely();
	} else if (type == ORDER_MEASURE) {
		const struct measures measures = usage_measure();

		tell_usage(server, &measures);
	} else if (type == ORDER_LEAD) {
		list_remove(&server->member);
		list_append(servers.next, &server->member);
	} else if (type == ORDER_CULL) {
		workload_end();
	}
	return 0;
}

static int on_tunnel(void *owner, enum tunnel_kind kind, struct span fields)
{
	return ((struct server *)owner)->is_served ? workload_open_channel() : -EPERM;
}

static void on_lost(void *owner, const struct error *err)
{
	server_free(owner);
}

static void on_opened(void *owner, int fd)
{
	static const struct link_ops ops = { on_tunnel, on_message, .failed = on_lost };
	struct server *server = owner;

	server->link = link_new(true, &ops, server);
	link_unpark(server->link, fd, fd);
}

void servers_carry_out(const char *name, uint16_t port, int fd)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_text(&fields, FIELD_ID, name);
	field_add_number(&fields, FIELD_PORT, port);
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	LIST_EACH(member, &servers) {
		struct server *server = CONTAINER_OF(member, struct server, member);

		if (server->is_served) {
			link_open_tunnel(server->link, TUNNEL_TCP, buf_span(&fields), fd);
			return;
		}
	}
	socket_reset_on_close(fd);
	fd_close(&fd);
}

static bool make_room(void)
{
	LIST_EACH(member, &servers) {
		struct server *server = CONTAINER_OF(member, struct server, member);

		if (server_count == SERVERS_MAX && !server->link)
			server_free(server);
	}
	return server_count < SERVERS_MAX;
}

static void on_connection(struct watch *watch, uint32_t events)
{
	static const struct bridge_ops ops = { on_opened, on_lost };
	AUTO_CLOSE int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd < 0 || !make_room())
		return;

	struct server *server = NEW(struct server);
	socket_notice_loss(fd);
	server->bridge =
		bridge_new(TAKE_FD(fd), pinned_start(&identity, trusted_key, true), &ops, server);
	list_append(&servers, &server->member);
	server_count++;
}

static int listen_on(const char *wildcard)
{
	union socket_address at;

	socket_address_parse(wildcard, POD_PORT, &at);

	AUTO_CLOSE int fd = socket(at.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int));
	if (fd < 0 || bind(fd, &at.any, sizeof(at)) < 0 || listen(fd, SOMAXCONN) < 0)
		return last_errno();
	return TAKE_FD(fd);
}

int servers_listen(const struct sha256_text *trusted, struct error *err)
{
	AUTO_BUF struct buf key = { 0 };
	int r = file_read(AT_FDCWD, KEY_FILE, &key, 4 * KIB), fd;

	if (r < 0)
		return error_sys(err, r, "cannot read " KEY_FILE);
	if (pinned_init(&identity, buf_span(&key), err) < 0)
		return err->code;
	if ((fd = listen_on("::")) < 0 && (fd = listen_on("0.0.0.0")) < 0)
		return error_sys(err, fd, "cannot listen on port %d", POD_PORT);
	trusted_key = trusted;
	watch_start(&listener, fd, EPOLLIN, on_connection);
	return 0;
}
