/* What the tools share. Each is given its sandbox, and arguments that fit its schema. */
#pragma once

#include "api/mcp/call.h"
#include "base/loop.h"
#include "sandbox/call.h"

typedef void tool_fn(struct mcp_call *call, struct sandbox *sandbox);

struct mcp_call {
	struct list link;
	struct mcp_client client;
	struct mcp_message request;
	mcp_reply_fn *reply;
	void *owner;
	struct timer start;
	tool_fn *run;
	json_t *arguments, *content;
	size_t request_bytes, held_bytes;
	bool is_error;
	char sandbox_id[SANDBOX_ID_SIZE];

	/* What it may wait for. All are let go of when it ends. */
	struct sandbox_waiter waiter;
	struct call *call;
	void *state;
	void (*free_state)(struct mcp_call *call);
};

/* In tools.c. */
json_t *tools_describe(void);
/* -ENOENT if there is no such tool. */
int tools_check(const char *name, json_t *arguments, tool_fn **out, struct error *err);
/* An argument that is a number, or its default. */
uint64_t tool_number(const struct mcp_call *call, const char *name, uint64_t absent);
uint64_t tool_timeout_ms(const struct mcp_call *call);

/* In call.c. Its sandbox, if that still runs. */
struct sandbox *tool_sandbox(const struct mcp_call *call);
struct call_target tool_target(struct mcp_call *call, struct sandbox *sandbox,
                               const struct call_ops *ops);
void tool_add_text(struct mcp_call *call, struct span text);
void tool_add_image(struct mcp_call *call, const char *type, struct span bytes);
/* Counts what it holds besides its request. False if its tenant's calls then hold too much. */
bool tool_hold(struct mcp_call *call, size_t bytes);
/* These end the call, the last three with some more text. */
void tool_finish(struct mcp_call *call);
void tool_say(struct mcp_call *call, const char *format, ...) PRINTF(2);
void tool_fail(struct mcp_call *call, const char *format, ...) PRINTF(2);
void tool_fail_call(struct mcp_call *call, const struct call_end *end);

/* In place.c. Finds or makes the client's sandbox, and then runs the tool. */
void place_call(struct mcp_call *call);
/* In forward.c. */
void forwards_done(void);

tool_fn tool_run_code, tool_run_command, tool_read_file, tool_write_file, tool_list_files,
	tool_expose_port;
/* This one is given a paused sandbox too, or NULL. */
tool_fn tool_reset;
