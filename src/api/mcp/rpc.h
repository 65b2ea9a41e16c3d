/*
 * The Model Context Protocol's messages. Its older versions begin with `initialize`. In the newest
 * there is no beginning, and each request names its version.
 */
#pragma once

#include "policy/policy.h"

#define MCP_MESSAGE_MAX (16 * MIB)

enum rpc_error {
	RPC_NOT_JSON = -32700,
	RPC_INVALID = -32600,
	RPC_NO_SUCH_METHOD = -32601,
	RPC_BAD_PARAMETERS = -32602,
	RPC_HEADER_MISMATCH = -32020,
	RPC_UNKNOWN_VERSION = -32022,
};

/* All of it is borrowed from `whole`. */
struct mcp_message {
	json_t *whole;
	json_t *id;         /* NULL for a notification, or a client's response */
	const char *method; /* "" for such a response */
	json_t *params;
	const char *version; /* NULL in the older versions */
};

/* NULL, or the error to answer with. The other three return what is to be sent too. */
json_t *mcp_read(json_t *whole, struct mcp_message *out);
json_t *mcp_error(json_t *id, enum rpc_error code, const char *format, ...) PRINTF(3);
/* Takes over `result`. */
json_t *mcp_result(const struct mcp_message *request, json_t *result);
/* To any request but a call of a tool. */
json_t *mcp_answer(const struct mcp_message *request, const struct policy *policy);
/* Says that only the older versions will do, and why. */
json_t *mcp_refuse_newest(const struct mcp_message *request, const char *why);
bool mcp_is_older_version(struct span version);
