/* One request on its way through the front, from its head to the end of its response. */
#pragma once

#include "api/e2b/e2b.h"
#include "base/json.h"
#include "base/loop.h"
#include "sandbox/call.h"
#include "sandbox/news.h"

#define JOB_PARTS_MAX 3

/* How a route's errors are written. */
enum dialect {
	DIALECT_REST,
	DIALECT_RPC,        /* Connect, unary */
	DIALECT_RPC_STREAM, /* Connect, with the error in a last frame */
};

struct e2b_job {
	const struct e2b_front *front;
	struct fleet *fleet; /* the caller's */
	struct http_exchange *exchange;
	const struct route *route;
	enum dialect dialect;
	char sandbox_id[SANDBOX_ID_SIZE];
	char *parts[JOB_PARTS_MAX]; /* what the route's "?" parts matched, unescaped */
	char *user;                 /* NULL for the default */
	struct buf body;
	bool streaming; /* the response has begun */

	/* What a handler may wait for. All are let go of when the job ends. */
	struct call *call;
	struct sandbox_waiter waiter;
	struct timer keepalive;
	uint64_t keepalive_ms;
	struct span keepalive_bytes;
	void *state;
	void (*free_state)(void *state);

	/* The router's own. */
	struct list link;
	struct access_waiter access;
	struct mirror_waiter news;
	struct key_id key_id; /* empty unless an API key let it in */
	/* With one, the job outlives a client that leaves, and `exchange` is then NULL. */
	struct replay *replay;
	struct http_exchange_ops ops;
};

/* A handler is given the parsed body, if its route has one, and the sandbox, if it names one. */
typedef void job_handler(struct e2b_job *job, struct sandbox *sandbox, json_t *body);

struct e2b_job *job_new(const struct e2b_front *front, struct http_exchange *exchange);
/* For when the exchange is gone or has been answered. */
void job_free(void *job);
/* Would its tenant leave too few connections for the others? */
bool job_is_one_too_many(const struct e2b_job *job);
/* Adds to `body`. If its tenant holds too much in those, it ends the job, and returns false. */
bool job_hold(struct e2b_job *job, struct span bytes);
/* For a route's guard: the request is about this sandbox, and its tenant is the caller. */
void job_aim_at(struct e2b_job *job, const struct sandbox *sandbox);
/* For a route with no `json_max`. Both are given the job; http_pause_body() holds them back. */
void job_read_body(struct e2b_job *job, void (*piece)(void *job, struct span bytes),
                   void (*end)(void *job));
/* Where a call's results go. Handlers' `ended` callbacks must set `call` to NULL first. */
struct call_target job_target(struct e2b_job *job, struct sandbox *sandbox,
                              const struct call_ops *ops);

/* These end the job. The first takes over `body`, which may be NULL. A 429 or a 503 gets a
 * Retry-After. */
void job_reply(struct e2b_job *job, int status, json_t *body);
void job_reply_text(struct e2b_job *job, int status, struct span json);
void job_fail(struct e2b_job *job, int status, const char *format, ...) PRINTF(3);
/* With the status that fits the error's code, or the call's failure. */
void job_fail_with(struct e2b_job *job, const struct error *err);
void job_fail_call(struct e2b_job *job, const struct call_end *end);
void job_fail_sandbox_gone(struct e2b_job *job);
void job_end_stream(struct e2b_job *job);
/* The status that fits a negative errno. */
int job_status_of(int code);

/* Begins the response if need be. The call's output is paused while the client lags. */
void job_stream(struct e2b_job *job, const char *type, struct span bytes);
/* Sends `bytes`, which must last, whenever the stream has been quiet for that long. */
void job_keep_alive(struct e2b_job *job, uint64_t interval_ms, struct span bytes);
/* An http_exchange_ops callback. */
void job_on_drained(void *job);

/* Reads a JSON object of strings as variables. NULL and JSON's null are none. */
int json_to_env(json_t *object, const char *what, struct strv *out, struct error *err);
/* Absent and null both give NULL. A string may not hold a NUL. */
int json_optional_string(json_t *object, const char *key, const char **out, struct error *err);
