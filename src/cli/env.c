/* `hutch env`, for `eval "$(hutch env)"`. */
#include "base/alloc.h"
#include "base/log.h"
#include "cli/client_env.h"
#include "cli/commands.h"
#include "cli/whither.h"
#include "state/state.h"

int env_main(char **args)
{
	static const char *as_json, *server;
	static const struct own_option options[] = {
		{ "json", "", "Print them as a JSON object", &as_json },
		{ "server", "URL", "A server elsewhere, whose key is in $E2B_API_KEY", &server },
		{ 0 },
	};
	static const struct syntax syntax = {
		0,
		"hutch env [FLAGS]",
		"Prints the variables that point E2B's SDKs at the server that uses $HUTCH_HOME.\n"
		"To set them: eval \"$(hutch env)\"",
		options,
	};
	AUTO_INVOCATION struct invocation invocation;
	AUTO_FREE char *whereabouts = NULL;
	char key[API_KEY_SIZE];
	struct error err;
	int r = invocation_parse(&invocation, &syntax, args, &err);

	if (r == 0 && invocation.command[0])
		r = error_set(&err, -EINVAL, "`hutch env` takes no arguments");
	if (r == 0 && server)
		return client_main(args);
	if (r == 0 &&
	    (r = state_find_server(invocation.state, &whereabouts, key, &err)) == -ENOENT &&
	    whither_find_keys(&invocation, NULL))
		return client_main(args);
	if (r == 0)
		r = client_env_print(whereabouts, key, &invocation.env, as_json != NULL, &err);
	if (r < 0)
		log_line("%s", err.text);
	return r < 0 ? EXIT_HUTCH_FAILED : 0;
}
