/* `hutch env`, for `eval "$(hutch env)"`. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/log.h"
#include "cli/client_env.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "state/state.h"

static void print_export(const char *assignment)
{
	size_t name_len = strcspn(assignment, "=");

	printf("export %.*s='", (int)name_len, assignment);
	for (const char *at = assignment + name_len + 1; *at; at++)
		printf(*at == '\'' ? "'\\%c'" : "%c", *at);
	printf("'\n");
}

static int print_variables(const struct invocation *invocation, struct error *err)
{

	AUTO_STRV struct strv variables = { 0 };
	AUTO_FREE char *whereabouts = NULL;
	char key[API_KEY_SIZE];
	int r = state_find_server(invocation->state, &whereabouts, key, err);

	if (r < 0)
		return r;
	client_env_build(whereabouts, key, &invocation->env, &variables);
	for (size_t i = 0; i < variables.count; i++)
		print_export(variables.items[i]);
	printf("unset " E2B_DEBUG_VARIABLE "\n");
	return fflush(stdout) == 0 ? 0 : error_errno(err, "cannot write the variables");
}

int env_main(char **args)
{
	static const struct own_option no_options[] = { { 0 } };
	static const struct syntax syntax = {
		0,
		"eval \"$(hutch env)\"",
		"Prints the variables that point E2B's SDKs at the server that uses $HUTCH_HOME.",
		no_options,
	};
	AUTO_INVOCATION struct invocation invocation;
	struct error err;
	int r = invocation_parse(&invocation, &syntax, args, &err);

	if (r == 0 && args[0])
		r = error_set(&err, -EINVAL, "`hutch env` takes no arguments");
	if (r == 0)
		r = print_variables(&invocation, &err);
	if (r < 0)
		log_line("%s", err.text);
	return r < 0 ? EXIT_HUTCH_FAILED : 0;
}
