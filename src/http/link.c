#include "http/link.h"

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
	struct link *link = CONTAINER_OF(watch, struct link, watch);

	link->peer_closing |= !!(events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR));
	link->readable |= events & EPOLLIN || link->peer_closing;
	link->drained &= !(events & EPOLLIN) && !link->peer_closing;
	link->writable |= !!(events & (EPOLLOUT | EPOLLHUP | EPOLLERR));
	link->tls_messages = 0;
	link->stirred(link);
}

void link_open(struct link *link, int fd, void (*stirred)(struct link *link))
{
	link->stirred = stirred;
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	watch_start(&link->watch, fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, on_edge);
}

void link_disconnect(struct link *link)
{
	SSL_free(link->tls);
	watch_close(&link->watch);
	buf_done(&link->in);
	*link = (struct link){ .out = link->out };
}

void link_close(struct link *link)
{
	link_disconnect(link);
	buf_done(&link->out);
}

void link_reset(struct link *link)
{
	if (watch_active(&link->watch))
		setsockopt(link->watch.fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 },
		           sizeof(struct linger));
}

/*
 * OpenSSL's own socket layer does not tell when a read was short, so that every read would be
 * followed by one that finds nothing.
 */
static int wire_read(BIO *wire, char *bytes, int size)
{
	struct link *link = BIO_get_data(wire);

	BIO_clear_retry_flags(wire);
	if (link->tls_messages > TLS_MESSAGES_MAX)
		return -1;

	ssize_t len = recv(link->watch.fd, bytes, (size_t)size, MSG_DONTWAIT);
	if (len < 0 && errno == EAGAIN)
		BIO_set_retry_read(wire);
	if (len == 0)
		BIO_set_flags(wire, BIO_FLAGS_IN_EOF);
	link->drained = len < size && !link->peer_closing;
	return (int)len;
}

static int wire_write(BIO *wire, const char *bytes, int size)
{
	struct link *link = BIO_get_data(wire);
	ssize_t len = send(link->watch.fd, bytes, (size_t)size, MSG_NOSIGNAL | MSG_DONTWAIT);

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
                          SSL *tls, void *link)
{
	((struct link *)link)->tls_messages += !is_sent && type == SSL3_RT_HANDSHAKE;
}

void link_start_tls(struct link *link, SSL *tls)
{
	static BIO_METHOD *method;

	if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "link"))) {
		BIO_meth_set_read(method, wire_read);
		BIO_meth_set_write(method, wire_write);
		BIO_meth_set_ctrl(method, wire_control);
	}
	link->tls = tls;
	SSL_set_msg_callback(tls, count_message);
	SSL_set_msg_callback_arg(tls, link);

	/* Without one, the handshake fails. */
	BIO *wire = method ? BIO_new(method) : NULL;
	if (wire) {
		BIO_set_data(wire, link);
		BIO_set_init(wire, 1);
		SSL_set_bio(tls, wire, wire);
	}
}

/* Notes what an operation that did not succeed is waiting for. False if it failed for good. */
static bool note_tls_wait(struct link *link, int result)
{
	int reason = SSL_get_error(link->tls, result);

	link->readable &= reason != SSL_ERROR_WANT_READ;
	link->writable &= reason != SSL_ERROR_WANT_WRITE;
	return reason == SSL_ERROR_WANT_READ || reason == SSL_ERROR_WANT_WRITE;
}

int link_handshake(struct link *link, struct error *err)
{
	if (!link->tls || SSL_is_init_finished(link->tls))
		return 1;
	ERR_clear_error();

	int result = SSL_do_handshake(link->tls);
	if (result == 1) {
		link->readable = true; /* data may have been read ahead */
		return 1;
	}
	if (note_tls_wait(link, result))
		return 0;
	long verified = SSL_get_verify_result(link->tls);
	const char *reason = verified != X509_V_OK ? X509_verify_cert_error_string(verified)
	                                           : ERR_reason_error_string(ERR_peek_error());
	link->ended = link->broken = true;
	ERR_clear_error();
	return error_set(err, -EPROTO, "%s", reason ?: "the peer closed the connection");
}

static bool can_transfer(const struct link *link)
{
	return watch_active(&link->watch) && (!link->tls || SSL_is_init_finished(link->tls));
}

static size_t read_some(struct link *link, char *bytes)
{
	if (link->tls) {
		int len = SSL_read(link->tls, bytes, READ_SIZE);

		if (len <= 0 && !note_tls_wait(link, len)) {
			link->ended = true;
			link->broken |= SSL_get_error(link->tls, len) != SSL_ERROR_ZERO_RETURN;
			ERR_clear_error();
		}
		link->readable &= !link->drained || SSL_has_pending(link->tls);
		return (size_t)MAX(len, 0);
	}
	ssize_t len = recv(link->watch.fd, bytes, READ_SIZE, MSG_DONTWAIT);
	link->broken |= len < 0 && errno != EAGAIN;
	link->ended = len == 0 || (len < 0 && link->broken);
	/* A short read has emptied the socket, which saves asking again. */
	link->readable = len == READ_SIZE || (len > 0 && link->peer_closing);
	return (size_t)MAX(len, 0);
}

bool link_fill(struct link *link)
{
	static char bytes[READ_SIZE];
	bool changed = false;

	while (can_transfer(link) && link->readable && !link->ended &&
	       buf_len(&link->in) < LINK_FULL) {
		/* Only a link that is busy gets room set aside, which saves it a copy. */
		bool in_place = link->busy;
		size_t len = read_some(link, in_place ? buf_reserve(&link->in, READ_SIZE) : bytes);

		if (in_place)
			buf_commit(&link->in, len);
		else
			buf_add(&link->in, (struct span){ bytes, len });
		buf_consume(&link->in, 0);
		link->busy = len == READ_SIZE;
		link->bytes_in += len;
		changed |= len > 0 || link->ended;
		if (len == 0)
			break;
	}
	return changed;
}

static size_t write_some(struct link *link, struct span bytes)
{
	if (link->tls) {
		int len = SSL_write(link->tls, bytes.data, (int)MIN(bytes.len, LINK_FULL));

		if (len <= 0 && !note_tls_wait(link, len)) {
			link->broken = true;
			ERR_clear_error();
		}
		return (size_t)MAX(len, 0);
	}
	ssize_t len = socket_send(link->watch.fd, bytes, NULL, MSG_DONTWAIT);
	link->broken |= len < 0 && len != -EAGAIN;
	link->writable = len >= 0;
	return (size_t)MAX(len, 0);
}

bool link_flush(struct link *link)
{
	bool changed = false;

	while (can_transfer(link) && link->writable && !link->broken && buf_len(&link->out) > 0) {
		size_t len = write_some(link, buf_span(&link->out));

		buf_consume(&link->out, len);
		link->bytes_out += len;
		changed |= len > 0 || link->broken;
		if (len == 0)
			break;
	}
	return changed;
}

void link_send(struct link *link, struct span before, struct span bytes, struct span after)
{
	const struct span parts[] = { before, bytes, after };
	size_t sent = 0;

	if (bytes.len >= WORTH_A_CALL && !link->tls && can_transfer(link) && link->writable &&
	    !link->broken) {
		struct iovec io[1 + ARRAY_LEN(parts)];
		size_t waiting = buf_len(&link->out);

		for (size_t i = 0; i < ARRAY_LEN(io); i++) {
			struct span part = i == 0 ? buf_span(&link->out) : parts[i - 1];

			io[i] = (struct iovec){ (void *)part.data, part.len };
		}
		const struct msghdr message = { .msg_iov = io, .msg_iovlen = ARRAY_LEN(io) };
		ssize_t len = sendmsg(link->watch.fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);

		/* After a failure, the next flush finds out why. */
		link->writable = len >= 0 || errno != EAGAIN;
		sent = (size_t)MAX(len, 0);
		link->bytes_out += sent;
		buf_consume(&link->out, sent);
		sent -= MIN(sent, waiting);
	}
	ARRAY_EACH(part, parts) {
		buf_add(&link->out, span_after(*part, MIN(sent, part->len)));
		sent -= MIN(sent, part->len);
	}
}

void link_send_chunk(struct link *link, struct span bytes)
{
	char size[24];

	snprintf(size, sizeof(size), "%zx\r\n", bytes.len);
	if (bytes.len > 0)
		link_send(link, span_of(size), bytes, SPAN("\r\n"));
}

bool link_shut(struct link *link)
{
	if (link->shut || buf_len(&link->out) > 0 || !can_transfer(link))
		return false;
	if (link->tls && !link->broken) {
		int result = SSL_shutdown(link->tls);

		if (result < 0 && SSL_get_error(link->tls, result) == SSL_ERROR_WANT_WRITE)
			return false;
		ERR_clear_error();
	}
	link->shut = true;
	shutdown(link->watch.fd, SHUT_WR);
	return true;
}

ssize_t link_peek(struct link *link, char *bytes, size_t size)
{
	ssize_t len = recv(link->watch.fd, bytes, size, MSG_PEEK | MSG_DONTWAIT);

	return len < 0 ? last_errno() : len;
}
