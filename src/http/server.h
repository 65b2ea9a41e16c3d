/*
 * An HTTP/1.1 server whose bodies stream in both directions. A connection carries one exchange at a
 * time. Callbacks come only from the event loop, never from inside a call made here.
 */
#pragma once

#include "http/request.h"

#define HTTP_CONNECTIONS_MAX 8192
#define HTTP_NO_LENGTH UINT64_MAX

struct certificate;
struct http_server;
struct http_exchange;

struct http_exchange_ops {
	/* Both optional: a piece of the request's body, and its end. */
	void (*body)(void *owner, struct span bytes);
	void (*body_end)(void *owner);
	/* Optional: the response is no longer congested. */
	void (*drained)(void *owner);
	/* The client has left before the response ended. The exchange is gone. */
	void (*closed)(void *owner);
	/* See http_splice_response(). */
	void (*spliced)(void *owner);
};

/* Must respond, or bind the exchange to someone who will. */
typedef void http_handler(void *context, struct http_exchange *exchange);

/* Takes over the listening socket. */
struct http_server *http_server_new(int fd, http_handler *handler, void *context);
/* And one more. */
void http_server_listen_also(struct http_server *server, int fd);
/* For every connection from now on. The certificate must outlast the server. */
void http_server_use_tls(struct http_server *server, struct certificate *certificate);
/* Is a response that has ended still on its way out? */
bool http_owes_output(const struct http_server *server);
/* Accepts NULL. */
void http_server_free(struct http_server *server);
struct http_tally {
	uint64_t responses[6]; /* by the status's first digit */
	size_t connections;
};
/* Of all the process's servers. */
extern struct http_tally http_tally;
/* Fewer than HTTP_CONNECTIONS_MAX if they would take over half of the descriptors. */
size_t http_connections_max(void);

const struct http_request *http_request(const struct http_exchange *exchange);
bool http_is_secure(const struct http_exchange *exchange);
/* False for HEAD. What is written is then dropped. */
bool http_wants_body(const struct http_exchange *exchange);
void http_bind(struct http_exchange *exchange, const struct http_exchange_ops *ops, void *owner);
void http_pause_body(struct http_exchange *exchange, bool paused);

/* Before the response begins: it is the connection's last. A stranger does not get to keep one. */
void http_dismiss(struct http_exchange *exchange);
/* Before the response begins. The name must be a token; in the value, controls become spaces. */
void http_add_header(struct http_exchange *exchange, const char *name, const char *value);
void http_add_field(struct http_exchange *exchange, struct span name, struct span value);
/* Content-Disposition, such as "attachment", with a name of any bytes. */
void http_add_file_name(struct http_exchange *exchange, const char *disposition, struct span name);
/* Or: begin, write any number of times, and end. */
void http_respond(struct http_exchange *exchange, int status, const char *type, struct span body);
/* The body is {"code": STATUS, "message": TEXT}. */
void http_respond_error(struct http_exchange *exchange, int status, const char *format, ...)
	PRINTF(3);
void http_begin(struct http_exchange *exchange, int status, const char *type);
/* Bytes beyond the length are dropped, and ending short of it cuts the connection. */
void http_begin_sized(struct http_exchange *exchange, int status, const char *type,
                      uint64_t length);
/* The same for another server's response, of 200 or above. The length may be HTTP_NO_LENGTH. */
void http_begin_relayed(struct http_exchange *exchange, int status, struct span reason,
                        uint64_t length);
/* Answers 101, once the request is whole. `body` and `body_end` then report the client's bytes. */
void http_begin_tunnel(struct http_exchange *exchange, struct span protocol);
/* Nothing more will be written to it, but the client may still speak. */
void http_shut_tunnel(struct http_exchange *exchange);
void http_write(struct http_exchange *exchange, struct span bytes);
bool http_congested(const struct http_exchange *exchange);
/* Not under TLS, nor for HEAD. The next two take over a stream socket that does not block. */
bool http_can_splice(const struct http_exchange *exchange);
/* The rest of a body with a length goes there. `body` then reports progress, with no bytes. */
void http_splice_body(struct http_exchange *exchange, int fd);
/* The rest of a sized response comes from there. `spliced` follows, or `closed` if it is short. */
void http_splice_response(struct http_exchange *exchange, int fd);
/* After these, as after responding, the exchange must not be used, and its owner hears no more. */
void http_end(struct http_exchange *exchange);
/* Cuts the connection, so that the client can tell that the body is not whole. */
void http_abort(struct http_exchange *exchange);
