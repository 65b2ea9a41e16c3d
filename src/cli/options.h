/* The command line of a subcommand that takes a policy: its own options, policy flags, a command.
 */
#pragma once

#include "policy/policy.h"

#define EXIT_TIMEOUT 124
#define EXIT_HUTCH_FAILED 125

struct own_option {
	const char *name, *value_name, *help; /* with "" for the second, it is a switch */
	const char **value;
	struct strv *values; /* in its place, for one that may be repeated */
};

struct syntax {
	enum policy_user user;
	const char *usage, *summary;
	const struct own_option *options; /* ended by one with no name */
	const char **config;              /* the value of its option --config, if it has that */
	size_t ends_at_word;              /* if set, that word and all after it are no flags */
};

struct invocation {
	struct policy_context context;
	struct policy policy;
	char **command; /* NULL-terminated, and perhaps empty */
	struct strv env;
	char *cwd, *home, *state;
	struct document *config; /* these three are of --config, if it is given */
	struct strv config_values;
	const char *config_policy;
};

void syntax_print_help(const struct syntax *syntax);
/*
 * For a subcommand with no policy, whose flags may come anywhere before "--". Adds the other words
 * to `out`. Returns 1 if it has printed the help instead.
 */
int syntax_parse_mixed(const struct syntax *syntax, char **args, struct strv *out,
                       struct error *err);

/* With the default policy. Afterwards, even on failure, invocation_done() is due. */
int invocation_init(struct invocation *out, enum policy_user user, struct error *err);
/*
 * `args` follows the subcommand's name. Returns 1 if it has printed the help instead. Afterwards,
 * even on failure, invocation_done() is due.
 */
int invocation_parse(struct invocation *out, const struct syntax *syntax, char **args,
                     struct error *err);
/* A tenant's policy, from its record and the server's. Even on failure, invocation_done() is due.
 */
struct tenant_record;
int invocation_for_tenant(struct invocation *out, const struct invocation *server,
                          const struct tenant_record *tenant, struct error *err);
void invocation_done(struct invocation *invocation);
#define AUTO_INVOCATION CLEANUP(invocation_done)

/*
 * Resolves the links in a host path, refusing one that leads out of the current folder or out of a
 * writable one. Code that ran there, or whoever wrote the repository, may have planted it. That
 * code may still be running, so the result must be opened without following links.
 */
int invocation_resolve_host_path(const struct invocation *invocation, const char *path, char **out,
                                 struct error *err);
/* Opens a file that hutch is to write, with that care. `flags` has O_TRUNC or O_APPEND. */
int invocation_open_output(const struct invocation *invocation, const char *path, int flags,
                           struct error *err);
/* Of those that the sandbox can read, and of a key that its profile lacks. */
void invocation_warn_of_credentials(const struct invocation *invocation);
/* Keeps a descriptor that the caller closed from being reused as stdin, stdout or stderr. */
void process_prepare(void);
