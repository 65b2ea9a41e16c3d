/* A call of a tool, for any transport. */
#pragma once

#include "api/mcp/rpc.h"
#include "sandbox/sandbox.h"

#define MCP_NAME_SIZE 65

struct mcp_call;

/* Calls with the same fleet and name share a sandbox, which the first of them makes. */
struct mcp_client {
	struct fleet *fleet;
	char name[MCP_NAME_SIZE]; /* letters, digits, "-" and "_" */
	uint64_t idle_ms;         /* after which its sandbox ends; may be UNLIMITED */
	/* Where its ports are; this must last. If NULL, each gets one on this host's loopback. */
	const char *domain;
	bool is_secure;
};

/* The call is gone by then. `response` is borrowed, and NULL if the client has cancelled it. */
typedef void mcp_reply_fn(void *owner, json_t *response);

/* `reply` comes from the loop. */
struct mcp_call *mcp_call_start(const struct mcp_client *client, const struct mcp_message *request,
                                mcp_reply_fn *reply, void *owner);
/* Ends its command or interrupts its cell. The owner hears no more. Accepts NULL. */
void mcp_call_abandon(struct mcp_call *call);
/* Takes in a notification, of which only a cancellation means anything. */
void mcp_notify(const struct mcp_client *client, const struct mcp_message *notification);
/* Ends the client's calls, as if it had cancelled them. */
void mcp_cancel_all(const struct mcp_client *client);

/* Does that, and ends its sandbox. */
void mcp_dismiss(const struct mcp_client *client);
/* Only the last few thousand are remembered. */
bool mcp_was_dismissed(const struct mcp_client *client);
/* Once no call is left. */
void mcp_done(void);
