/* Calls that start commands, and act on them. */
#pragma once

#include "channel/protocol.h"
#include "sandbox/call.h"

/* Input that a sandbox's commands have yet to read, past which more is refused. */
#define INPUT_WAITING_MAX (64 * MIB)

struct process_entry {
	uint32_t pid;
	struct strv argv, env; /* only the variables that were given for this command */
	char *cwd, *tag;       /* may be NULL */
};

struct terminal_size {
	uint16_t rows, columns;
};

struct command_spec {
	struct strv argv, env;
	const char *cwd, *tag; /* may be NULL */
	uint64_t timeout_ms;   /* or UNLIMITED. It ends the command and all that it started. */
	bool has_stdin;        /* a pipe, and not /dev/null */
	bool has_terminal;     /* in place of all three streams */
	struct terminal_size size;
};

struct command_selector {
	const char *tag; /* if NULL, the pid counts */
	uint32_t pid;
};

int call_command(const struct call_target *target, const struct command_spec *spec,
                 struct error *err);
/* Follows a command from now on. One that has just ended gives its start and its end. */
int call_attach(const struct call_target *target, struct command_selector which, struct error *err);
int call_signal(const struct call_target *target, struct command_selector which, int signal,
                struct error *err);
int call_list_commands(const struct call_target *target, struct error *err);

/* These fail with -EPIPE if the command's stdin or terminal is not there for them. */
int call_resize(const struct call_target *target, struct command_selector which,
                struct terminal_size size, struct error *err);
/* With input_flag bits. Then any number of call_send_input(), and call_send_end(). */
int call_input(const struct call_target *target, struct command_selector which, unsigned flags,
               struct error *err);
void call_send_input(struct call *call, bool to_terminal, struct span bytes);
