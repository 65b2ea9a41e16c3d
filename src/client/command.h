/* A command in a sandbox that has been entered, through envd's stream of events. */
#pragma once

#include "client/remote.h"

/* Zero it, and set `output`. */
struct command {
	struct transfer transfer;
	/* A negative errno ends the stream. */
	int (*output)(struct command *command, bool is_stderr, struct span bytes);
	struct buf pending;
	json_int_t pid; /* 0 until it has started */
	json_t *end, *failure;
};

/* Takes over the request, which is envd's StartRequest. The timeout may be UNLIMITED. */
void command_start(struct command *command, const struct remote *remote, json_t *request,
                   uint64_t timeout_ms);
/* Once its transfer is over: its exit code as a shell gives it, or an error. */
int command_outcome(struct command *command, struct error *err);
void command_done(struct command *command);

/* A StartRequest, without input. */
json_t *command_request(char *const *argv);
/* Runs one to its end. If it fails, the error has what it said. */
int command_run(const struct remote *remote, char *const *argv, struct error *err);
