/*
 * Once the proxy has agreed, its connection is bridged to a pair of sockets. The rest of the
 * gateway can then splice, peek and start TLS as on any connection, even inside the proxy's own
 * TLS.
 */
#include "gateway/socks.h"

#include <sys/ioctl.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/socket.h"
#include "gateway/tls.h"
#include "http/side.h"

enum {
	VERSION = 5,
	LOGIN_VERSION = 1,
	METHOD_NONE = 0,
	METHOD_LOGIN = 2,
	COMMAND_CONNECT = 1,
	ADDRESS_V4 = 1,
	ADDRESS_NAME = 3,
	ADDRESS_V6 = 4,
};

struct socks {
	enum {
		SOCKS_GREETING,
		SOCKS_LOGGING_IN,
		SOCKS_ASKING,
		SOCKS_OPEN,
		SOCKS_FAILED,
	} state;
	struct side wire, bridge;
	int far_fd; /* the bridge's other end; once that is taken, only borrowed */
	bool is_taken;
	struct buf login, question;
	struct error failure;
	struct timer again;
	void (*stirred)(void *owner);
	void *owner;
};

static int malformed(struct error *err)
{
	return error_set(err, -EPROTO, "it does not speak SOCKS5");
}

int socks_take_reply(struct span *in, struct error *err)
{
	static const char *const failures[] = {
		"it failed",
		"its rules do not allow that",
		"the network is unreachable",
		"the host is unreachable",
		"the connection was refused",
		"the connection timed out",
		"it does not support CONNECT",
		"it does not support that kind of address",
	};
	struct span rest = *in, bound;
	uint8_t version, code, reserved, kind;

	if (!span_take_u8(&rest, &version) || !span_take_u8(&rest, &code))
		return -EAGAIN;
	if (version != VERSION)
		return malformed(err);
	if (code != 0)
		return error_set(err, -ECONNREFUSED, "%s",
		                 failures[code <= ARRAY_LEN(failures) ? code - 1 : 0]);
	if (!span_take_u8(&rest, &reserved) || !span_take_u8(&rest, &kind))
		return -EAGAIN;
	if (kind != ADDRESS_V4 && kind != ADDRESS_V6 && kind != ADDRESS_NAME)
		return malformed(err);
	if (!(kind == ADDRESS_NAME ? span_take_counted(&rest, 1, &bound)
	                           : span_take(&rest, kind == ADDRESS_V4 ? 4 : 16, &bound)) ||
	    !span_take(&rest, 2, &bound))
		return -EAGAIN;
	*in = rest;
	return 0;
}

static void on_stirred_bridge(struct side *side);

static int open_bridge(struct socks *socks, struct error *err)
{
	int near_fd, r = socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &near_fd, &socks->far_fd);

	if (r < 0)
		return error_sys(err, r, "cannot make a socket");
	side_open(&socks->bridge, near_fd, on_stirred_bridge);
	socks->state = SOCKS_OPEN;
	return 0;
}

static int take_answer(struct socks *socks, struct span *in, struct error *err)
{
	struct span rest = *in;
	uint8_t version, code;

	if (socks->state == SOCKS_ASKING)
		return socks_take_reply(in, err) ?: open_bridge(socks, err);
	if (!span_take_u8(&rest, &version) || !span_take_u8(&rest, &code))
		return -EAGAIN;
	*in = rest;
	if (socks->state == SOCKS_GREETING && version != VERSION)
		return malformed(err);
	if (socks->state == SOCKS_GREETING && code == METHOD_LOGIN && buf_len(&socks->login) > 0) {
		buf_add(&socks->wire.out, buf_span(&socks->login));
		socks->state = SOCKS_LOGGING_IN;
		return 0;
	}
	if (code != 0)
		return error_set(err, -EACCES,
		                 socks->state == SOCKS_LOGGING_IN
		                         ? "it refused the login"
		                         : "it wants another kind of login");
	buf_add(&socks->wire.out, buf_span(&socks->question));
	socks->state = SOCKS_ASKING;
	return 0;
}

static int negotiate(struct socks *socks, struct error *err)
{
	struct side *wire = &socks->wire;
	int r = side_handshake(wire, err);

	if (r < 0)
		error_prefix(err, "its TLS could not be verified");
	if (r <= 0)
		return r ?: -EAGAIN;
	side_fill(wire);

	struct span in = buf_span(&wire->in);
	for (r = 0; r == 0 && socks->state < SOCKS_OPEN;)
		r = take_answer(socks, &in, err);
	buf_consume(&wire->in, buf_len(&wire->in) - in.len);
	side_flush(wire);
	if (r == -EAGAIN && wire->ended)
		return error_set(err, -EPIPE, "it closed the connection");
	return r;
}

/* Returns whether anything moved. */
static bool carry(struct side *from, struct side *to)
{
	bool moved = side_fill(from);

	if (buf_len(&to->out) < SIDE_FULL && buf_len(&from->in) > 0) {
		side_send(to, SPAN(""), buf_span(&from->in), SPAN(""));
		buf_done(&from->in);
		moved = true;
	}
	moved |= side_flush(to);
	if (from->ended && !from->broken && buf_len(&from->in) == 0)
		moved |= side_shut(to);
	return moved;
}

/* A socket that is closed with something unread gives its peer a reset, after what it had sent. */
static void pass_on_reset(struct socks *socks)
{
	socket_send(socks->far_fd, SPAN("."), NULL, MSG_DONTWAIT);
	side_close(&socks->bridge);
}

static void on_again(struct timer *timer);

static void advance(struct socks *socks)
{
	struct side *wire = &socks->wire;

	socks->stirred(socks->owner);
	if (socks->state < SOCKS_OPEN) {
		int r = negotiate(socks, &socks->failure);

		if (r < 0 && r != -EAGAIN)
			socks->state = SOCKS_FAILED;
	}
	if (socks->state != SOCKS_OPEN || !watch_active(&socks->bridge.watch))
		return;
	bool moved = carry(wire, &socks->bridge);
	if (!wire->broken)
		moved |= carry(&socks->bridge, wire);
	if (wire->broken && wire->ended && buf_len(&wire->in) + buf_len(&socks->bridge.out) == 0)
		pass_on_reset(socks);
	else if (moved)
		timer_start(&socks->again, 0, on_again);
}

static void on_again(struct timer *timer)
{
	advance(CONTAINER_OF(timer, struct socks, again));
}

static void on_stirred_wire(struct side *side)
{
	advance(CONTAINER_OF(side, struct socks, wire));
}

static void on_stirred_bridge(struct side *side)
{
	advance(CONTAINER_OF(side, struct socks, bridge));
}

static void add_counted(struct buf *out, const char *text)
{
	buf_add_u8(out, (uint8_t)strlen(text));
	buf_add(out, span_of(text));
}

/* A name goes as a name, for the proxy to look up. */
static void write_question(struct buf *out, const struct destination *to)
{
	uint32_t v4;

	buf_add_u8(out, VERSION);
	buf_add_u8(out, COMMAND_CONNECT);
	buf_add_u8(out, 0);
	if (*to->name.text) {
		buf_add_u8(out, ADDRESS_NAME);
		add_counted(out, to->name.text);
	} else if (ip_to_v4(&to->ip, &v4)) {
		buf_add_u8(out, ADDRESS_V4);
		buf_add_be32(out, v4);
	} else {
		buf_add_u8(out, ADDRESS_V6);
		buf_add(out, (struct span){ (const char *)to->ip.bytes, sizeof(to->ip.bytes) });
	}
	buf_add_be16(out, to->port);
}

struct socks *socks_start(int fd, const struct socks_request *request)
{
	const struct socks_proxy *proxy = request->proxy;
	struct socks *socks = NEW(struct socks);

	socks->far_fd = -1;
	socks->stirred = request->stirred;
	socks->owner = request->owner;
	side_open(&socks->wire, fd, on_stirred_wire);
	write_question(&socks->question, request->to);
	buf_add_u8(&socks->wire.out, VERSION);
	buf_add_u8(&socks->wire.out, proxy->username ? 2 : 1);
	buf_add_u8(&socks->wire.out, METHOD_NONE);
	if (proxy->username) {
		buf_add_u8(&socks->wire.out, METHOD_LOGIN);
		buf_add_u8(&socks->login, LOGIN_VERSION);
		add_counted(&socks->login, proxy->username);
		add_counted(&socks->login, proxy->password);
	}
	if (!proxy->has_tls)
		return socks;

	SSL *tls = tls_towards_host(&proxy->certified, TLS_CHAIN_AND_NAME, proxy->roots);
	if (tls) {
		side_start_tls(&socks->wire, tls);
	} else {
		socks->state = SOCKS_FAILED;
		socks->failure = (struct error){ -EIO, "cannot start TLS" };
	}
	return socks;
}

void socks_free(struct socks *socks)
{
	if (!socks)
		return;
	side_close(&socks->wire);
	side_close(&socks->bridge);
	if (!socks->is_taken)
		fd_close(&socks->far_fd);
	timer_stop(&socks->again);
	buf_done(&socks->login);
	buf_done(&socks->question);
	free(socks);
}

int socks_take_socket(struct socks *socks, struct error *err)
{
	if (socks->state < SOCKS_OPEN)
		return -EAGAIN;
	if (socks->state == SOCKS_FAILED)
		return error_set(err, socks->failure.code, "%s", socks->failure.text);
	socks->is_taken = true;
	return socks->far_fd;
}

bool socks_has_unsent(const struct socks *socks)
{
	int unread = 0;

	if (!socks || socks->wire.broken || !watch_active(&socks->bridge.watch))
		return false;
	ioctl(socks->bridge.watch.fd, FIONREAD, &unread);
	return unread > 0 || buf_len(&socks->bridge.in) + buf_len(&socks->wire.out) > 0;
}
