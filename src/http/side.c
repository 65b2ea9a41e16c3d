#include "http/side.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <stdio.h>

#include "base/socket.h"

#define READ_SIZE (64 * KIB)
#define WORTH_A_CALL (16 * KIB)
#define TLS_MESSAGES_MAX 100

static void on_edge(struct watch *watch, uint32_t events)
{
	struct side *side = CONTAINER_OF(watch, struct side, watch);

	side->peer_closing |= !!(events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR));
	side->readable |= events & EPOLLIN || side->peer_closing;
	side->drained &= !(events & EPOLLIN) && !side->peer_closing;
	side->writable |= !!(events & (EPOLLOUT | EPOLLHUP | EPOLLERR));
	side->tls_messages = 0;
	side->stirred(side);
}

void side_open(struct side *side, int fd, void (*stirred)(struct side *side))
{
	side->stirred = stirred;
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	watch_start(&side->watch, fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, on_edge);
}

void side_disconnect(struct side *side)
{
	SSL_free(side->tls);
	watch_close(&side->watch);
	buf_done(&side->in);
	*side = (struct side){ .out = side->out };
}

void side_close(struct side *side)
{
	side_disconnect(side);
	buf_done(&side->out);
}

void side_reset(struct side *side)
{
	if (watch_active(&side->watch))
		setsockopt(side->watch.fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 },
		           sizeof(struct linger));
}

/*
 * OpenSSL's own socket layer does not tell when a read was short, so that every read would be
 * followed by one that finds nothing.
 */
static int wire_read(BIO *wire, char *bytes, int size)
{
	struct side *side = BIO_get_data(wire);

	BIO_clear_retry_flags(wire);
	if (side->tls_messages > TLS_MESSAGES_MAX)
		return -1;

	ssize_t len = recv(side->watch.fd, bytes, (size_t)size, MSG_DONTWAIT);
	if (len < 0 && errno == EAGAIN)
		BIO_set_retry_read(wire);
	if (len == 0)
		BIO_set_flags(wire, BIO_FLAGS_IN_EOF);
	side->drained = len < size && !side->peer_closing;
	return (int)len;
}

static int wire_write(BIO *wire, const char *bytes, int size)
{
	struct side *side = BIO_get_data(wire);
	ssize_t len = send(side->watch.fd, bytes, (size_t)size, MSG_NOSIGNAL | MSG_DONTWAIT);

	BIO_clear_retry_flags(wire);
	if (len < 0 && errno == EAGAIN)
		BIO_set_retry_write(wire);
	return (int)len;
}

static long wire_control(BIO *wire, int command, long number, void *pointer)
{
	return command == BIO_CTRL_FLUSH ||
	       (command == BIO_CTRL_EOF && BIO_test_flags(wire, BIO_FLAGS_IN_EOF));
}

/* SSL_read() does not return while new keys or tickets keep coming, and a peer may never stop. */
static void count_message(int is_sent, int version, int type, const void *bytes, size_t len,
                          SSL *tls, void *side)
{
	((struct side *)side)->tls_messages += !is_sent && type == SSL3_RT_HANDSHAKE;
}

void side_start_tls(struct side *side, SSL *tls)
{
	static BIO_METHOD *method;

	if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "side"))) {
		BIO_meth_set_read(method, wire_read);
		BIO_meth_set_write(method, wire_write);
		BIO_meth_set_ctrl(method, wire_control);
	}
	side->tls = tls;
	SSL_set_msg_callback(tls, count_message);
	SSL_set_msg_callback_arg(tls, side);

	/* Without one, the handshake fails. */
	BIO *wire = method ? BIO_new(method) : NULL;
	if (wire) {
		BIO_set_data(wire, side);
		BIO_set_init(wire, 1);
		SSL_set_bio(tls, wire, wire);
	}
}

/* Notes what an operation that did not succeed is waiting for. False if it failed for good. */
static bool note_tls_wait(struct side *side, int result)
{
	int reason = SSL_get_error(side->tls, result);

	side->readable &= reason != SSL_ERROR_WANT_READ;
	side->writable &= reason != SSL_ERROR_WANT_WRITE;
	return reason == SSL_ERROR_WANT_READ || reason == SSL_ERROR_WANT_WRITE;
}

int side_handshake(struct side *side, struct error *err)
{
	if (!side->tls || SSL_is_init_finished(side->tls))
		return 1;
	ERR_clear_error();

	int result = SSL_do_handshake(side->tls);
	if (result == 1) {
		side->readable = true; /* data may have been read ahead */
		return 1;
	}
	if (note_tls_wait(side, result))
		return 0;
	long verified = SSL_get_verify_result(side->tls);
	const char *reason = verified != X509_V_OK ? X509_verify_cert_error_string(verified)
	                                           : ERR_reason_error_string(ERR_peek_error());
	side->ended = side->broken = true;
	ERR_clear_error();
	return error_set(err, -EPROTO, "%s", reason ?: "the peer closed the connection");
}

static bool can_transfer(const struct side *side)
{
	return watch_active(&side->watch) && (!side->tls || SSL_is_init_finished(side->tls));
}

static size_t read_some(struct side *side, char *bytes)
{
	if (side->tls) {
		int len = SSL_read(side->tls, bytes, READ_SIZE);

		if (len <= 0 && !note_tls_wait(side, len)) {
			side->ended = true;
			side->broken |= SSL_get_error(side->tls, len) != SSL_ERROR_ZERO_RETURN;
			ERR_clear_error();
		}
		side->readable &= !side->drained || SSL_has_pending(side->tls);
		return (size_t)MAX(len, 0);
	}
	ssize_t len = recv(side->watch.fd, bytes, READ_SIZE, MSG_DONTWAIT);
	side->broken |= len < 0 && errno != EAGAIN;
	side->ended = len == 0 || (len < 0 && side->broken);
	/* A short read has emptied the socket, which saves asking again. */
	side->readable = len == READ_SIZE || (len > 0 && side->peer_closing);
	return (size_t)MAX(len, 0);
}

bool side_fill(struct side *side)
{
	static char bytes[READ_SIZE];
	bool changed = false;

	while (can_transfer(side) && side->readable && !side->ended &&
	       buf_len(&side->in) < SIDE_FULL) {
		/* Only a side that is busy gets room set aside, which saves it a copy. */
		bool in_place = side->busy;
		size_t len = read_some(side, in_place ? buf_reserve(&side->in, READ_SIZE) : bytes);

		if (in_place)
			buf_commit(&side->in, len);
		else
			buf_add(&side->in, (struct span){ bytes, len });
		buf_consume(&side->in, 0);
		side->busy = len == READ_SIZE;
		side->bytes_in += len;
		changed |= len > 0 || side->ended;
		if (len == 0)
			break;
	}
	return changed;
}

static size_t write_some(struct side *side, struct span bytes)
{
	if (side->tls) {
		int len = SSL_write(side->tls, bytes.data, (int)MIN(bytes.len, SIDE_FULL));

		if (len <= 0 && !note_tls_wait(side, len)) {
			side->broken = true;
			ERR_clear_error();
		}
		return (size_t)MAX(len, 0);
	}
	ssize_t len = socket_send(side->watch.fd, bytes, NULL, MSG_DONTWAIT);
	side->broken |= len < 0 && len != -EAGAIN;
	side->writable = len >= 0;
	return (size_t)MAX(len, 0);
}

bool side_flush(struct side *side)
{
	bool changed = false;

	while (can_transfer(side) && side->writable && !side->broken && buf_len(&side->out) > 0) {
		size_t len = write_some(side, buf_span(&side->out));

		buf_consume(&side->out, len);
		side->bytes_out += len;
		changed |= len > 0 || side->broken;
		if (len == 0)
			break;
	}
	return changed;
}

void side_send(struct side *side, struct span before, struct span bytes, struct span after)
{
	const struct span parts[] = { before, bytes, after };
	size_t sent = 0;

	if (bytes.len >= WORTH_A_CALL && !side->tls && can_transfer(side) && side->writable &&
	    !side->broken) {
		struct iovec io[1 + ARRAY_LEN(parts)];
		size_t waiting = buf_len(&side->out);

		for (size_t i = 0; i < ARRAY_LEN(io); i++) {
			struct span part = i == 0 ? buf_span(&side->out) : parts[i - 1];

			io[i] = (struct iovec){ (void *)part.data, part.len };
		}
		const struct msghdr message = { .msg_iov = io, .msg_iovlen = ARRAY_LEN(io) };
		ssize_t len = sendmsg(side->watch.fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);

		/* After a failure, the next flush finds out why. */
		side->writable = len >= 0 || errno != EAGAIN;
		sent = (size_t)MAX(len, 0);
		side->bytes_out += sent;
		buf_consume(&side->out, sent);
		sent -= MIN(sent, waiting);
	}
	ARRAY_EACH(part, parts) {
		buf_add(&side->out, span_after(*part, MIN(sent, part->len)));
		sent -= MIN(sent, part->len);
	}
}

void side_send_chunk(struct side *side, struct span bytes)
{
	char size[24];

	snprintf(size, sizeof(size), "%zx\r\n", bytes.len);
	if (bytes.len > 0)
		side_send(side, span_of(size), bytes, SPAN("\r\n"));
}

bool side_shut(struct side *side)
{
	if (side->shut || buf_len(&side->out) > 0 || !can_transfer(side))
		return false;
	if (side->tls && !side->broken) {
		int result = SSL_shutdown(side->tls);

		if (result < 0 && SSL_get_error(side->tls, result) == SSL_ERROR_WANT_WRITE)
			return false;
		ERR_clear_error();
	}
	side->shut = true;
	shutdown(side->watch.fd, SHUT_WR);
	return true;
}

ssize_t side_peek(struct side *side, char *bytes, size_t size)
{
	ssize_t len = recv(side->watch.fd, bytes, size, MSG_PEEK | MSG_DONTWAIT);

	return len < 0 ? last_errno() : len;
}
