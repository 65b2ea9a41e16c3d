/* Calls that start commands, and act on them. */
#pragma once

#include "sandbox/call.h"

struct process_entry {
	uint32_t pid;
	struct strv argv;
	char *cwd, *tag; /* may be NULL */
};

struct command_spec {
	struct strv argv, env;
	const char *cwd, *tag; /* may be NULL */
	uint64_t timeout_ms;   /* or UNLIMITED. It ends the command and all that it started. */
};

int call_command(const struct call_target *target, const struct command_spec *spec,
                 struct error *err);
/* By tag, or else by pid. */
int call_signal(const struct call_target *target, const char *tag, uint32_t pid, int signal,
                struct error *err);
int call_list_commands(const struct call_target *target, struct error *err);
