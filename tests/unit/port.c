/* Connections to ports, against an agent that has been taken over. The calls are stand-ins. */
#include "sandbox/port.h"

#include <sys/socket.h>

#include "sandbox/call_kind.h"
#include "sandbox/tenants.h"
#include "unit/support.h"

#define CALLS_KEPT 16

static struct policy policy;
static struct fleet fleets[3];
static struct sandbox sandboxes[4];
static struct call calls[CALLS_KEPT];
static size_t call_count, connected_count;

__typeof__(call_begin) begin __asm__("__wrap_call_begin");
__typeof__(call_abandon) abandon __asm__("__wrap_call_abandon");
__typeof__(tenants_find_sandbox) find __asm__("__wrap_tenants_find_sandbox");
__typeof__(sandbox_is_paused) is_paused __asm__("__wrap_sandbox_is_paused");

int begin(const struct call_target *target, const struct call_kind *kind, struct buf *fields,
          struct error *err)
{
	assert_in_range(call_count, 0, CALLS_KEPT - 1);
	calls[call_count] =
		(struct call){ .kind = kind, .ops = target->ops, .owner = target->owner };
	*target->out = &calls[call_count++];
	return 0;
}

void abandon(struct call *call)
{
	if (call)
		call->ops = NULL;
}

struct sandbox *find(const char *id)
{
	return &sandboxes[id[0] - 'a'];
}

bool is_paused(const struct sandbox *sandbox)
{
	return false;
}

static void on_connected(void *owner, const struct sandbox *sandbox, int fd)
{
	connected_count++;
	fd_close(&fd);
}

/* The first two sandboxes are one tenant's. The server has room for 32, and so a tenant for 16. */
static int open_to(size_t which, struct port_connection **out, struct error *err)
{
	static const struct port_ops ops = { on_connected };
	struct sandbox *sandbox = &sandboxes[which];

	sandbox->info.id[0] = (char)('a' + which);
	sandbox->fleet = &fleets[which > 0 ? which - 1 : 0];
	sandbox->fleet->policy = &policy;
	return port_open(&(struct port_request){ sandbox, 80, 32, &ops }, out, err);
}

static int pass(struct call *call, int fd)
{
	struct frame frame = { .type = FRAME_STARTED, .fds = { { fd }, fd >= 0 } };
	int r = call->kind->frame(call, &frame);

	fds_done(&frame.fds);
	return r;
}

static int tcp_socket(void)
{
	return socket(AF_INET, SOCK_STREAM, 0);
}

static void test_only_one_tcp_socket_is_taken(void **state)
{
	struct port_connection *connection;
	struct error err;

	call_count = connected_count = 0;
	assert_int_equal(open_to(0, &connection, &err), 0);
	settle();
	assert_int_equal(pass(calls, -1), -EPROTO);
	assert_int_equal(pass(calls, fd_open(AT_FDCWD, "/dev/null", O_RDWR, 0)), -EPROTO);
	assert_int_equal(pass(calls, socket(AF_UNIX, SOCK_STREAM, 0)), -EPROTO);
	assert_int_equal(pass(calls, socket(AF_INET, SOCK_DGRAM, 0)), -EPROTO);
	assert_int_equal(pass(calls, tcp_socket()), 0);
	assert_int_equal(pass(calls, tcp_socket()), -EPROTO);
	assert_int_equal(connected_count, 1);
	port_close(connection);
	assert_null(calls->ops);
}

static void test_few_sockets_are_on_their_way_even_if_their_visitors_leave(void **state)
{
	struct port_connection *connections[CALLS_KEPT];
	struct error err;

	call_count = connected_count = 0;
	ARRAY_EACH(connection, connections)
		assert_int_equal(open_to(0, connection, &err), 0);
	settle();
	size_t asked = call_count;
	assert_in_range(asked, 1, FDS_MAX - 1);
	for (size_t i = 0; i < asked; i++)
		port_close(connections[i]);
	settle();
	assert_int_equal(call_count, asked);
	for (size_t i = 0; i < CALLS_KEPT; i++) {
		assert_int_equal(pass(&calls[i], tcp_socket()), 0);
		turn_loop(0);
	}
	assert_int_equal(connected_count, CALLS_KEPT - asked);
	for (size_t i = asked; i < CALLS_KEPT; i++)
		port_close(connections[i]);
}

static void test_no_tenant_takes_all_of_the_servers_room(void **state)
{
	struct port_connection *connections[32], *more;
	struct error err;

	for (size_t i = 0; i < 16; i++)
		assert_int_equal(open_to(0, &connections[i], &err), 0);
	assert_int_equal(open_to(1, &more, &err), -EBUSY);
	expect_words(err.text, "this tenant's");
	for (size_t i = 16; i < 32; i++)
		assert_int_equal(open_to(2, &connections[i], &err), 0);
	assert_int_equal(open_to(3, &more, &err), -EBUSY);
	expect_words(err.text, "this server's");
	port_close(connections[0]);
	assert_int_equal(open_to(3, &connections[0], &err), 0);
	ARRAY_EACH(connection, connections)
		port_close(*connection);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FIXTURE_TEST(test_only_one_tcp_socket_is_taken),
		FIXTURE_TEST(test_few_sockets_are_on_their_way_even_if_their_visitors_leave),
		FIXTURE_TEST(test_no_tenant_takes_all_of_the_servers_room),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
