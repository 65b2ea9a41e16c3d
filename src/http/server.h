/*
 * An HTTP/1.1 server whose bodies stream in both directions. A connection carries one exchange at a
 * time. Callbacks come only from the event loop, never from inside a call made here.
 */
#pragma once

#include "http/request.h"

#define HTTP_CONNECTIONS_MAX 8192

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
};

/* Must respond, or bind the exchange to someone who will. */
typedef void http_handler(void *context, struct http_exchange *exchange);

/* Takes over the listening socket. */
struct http_server *http_server_new(int fd, http_handler *handler, void *context);
/* Accepts NULL. */
void http_server_free(struct http_server *server);

const struct http_request *http_request(const struct http_exchange *exchange);
void http_bind(struct http_exchange *exchange, const struct http_exchange_ops *ops, void *owner);
void http_pause_body(struct http_exchange *exchange, bool paused);

/* Before the response begins. Neither may hold text from a guest or a client. */
void http_add_header(struct http_exchange *exchange, const char *name, const char *value);
/* Or: begin, write any number of times, and end. */
void http_respond(struct http_exchange *exchange, int status, const char *type, struct span body);
/* The body is {"code": STATUS, "message": TEXT}. */
void http_respond_error(struct http_exchange *exchange, int status, const char *format, ...)
	PRINTF(3);
void http_begin(struct http_exchange *exchange, int status, const char *type);
void http_write(struct http_exchange *exchange, struct span bytes);
bool http_congested(const struct http_exchange *exchange);
/* After these, as after responding, the exchange must not be used, and its owner hears no more. */
void http_end(struct http_exchange *exchange);
/* Cuts the connection, so that the client can tell that the body is not whole. */
void http_abort(struct http_exchange *exchange);
