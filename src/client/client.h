/* The subcommands that are a server's clients. */
#pragma once

#include "cli/table.h"
#include "cli/whither.h"
#include "client/remote.h"

struct client {
	struct invocation invocation;
	const char *server, *as_json; /* the flags that all have */
	struct strv words;
	int exit_code;
};

extern struct client client;

#define JSON_OPTION                                                                                \
	{                                                                                          \
		"json", "", "Print the result as JSON", &client.as_json                            \
	}
#define SERVER_OPTION                                                                              \
	{                                                                                          \
		"server", "URL", SERVER_HELP, &client.server                                       \
	}
#define ID_HELP "An ID may be cut short, if only one sandbox's begins so."

/* Into `client`. Returns 1 if it has printed the help instead. */
int client_parse(const struct syntax *syntax, char **args, size_t least_words, size_t most_words,
                 struct error *err);

/* Each gets the words after its name. */
typedef int client_command(char **args, struct error *err);
client_command list_command, kill_command, pause_command, resume_command, logs_command,
	exec_command, copy_command, secret_command, key_command, env_command;

/* In sandboxes.c. A remote server's, as `hutch ls` has them. */
int sandboxes_list(const struct remote *remote, json_t **out, struct error *err);
/* Opens the server that has it, and sets `sandbox_id`. -ENOENT if none has. */
int sandbox_find(struct remote *remote, const char *prefix, struct error *err);
/* The same for a running one, to which requests can then be made. */
int sandbox_enter(struct remote *remote, const char *prefix, struct error *err);
