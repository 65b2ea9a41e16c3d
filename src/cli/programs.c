/* Subcommands that are programs of their own. Their words are a part of our argv. */
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/path.h"
#include "base/program.h"
#include "cli/commands.h"
#include "cli/options.h"

static int become(const char *name, char **args)
{
	AUTO_FREE char *libexec = NULL;
	struct error err;

	if (program_find_libexec(&libexec, &err) == 0) {
		AUTO_FREE char *program = path_resolve(libexec, name);

		args[-1] = program;
		execv(program, args - 1);
		error_errno(&err, "cannot start %s", program);
	}
	log_line("%s", err.text);
	return EXIT_HUTCH_FAILED;
}

int serve_main(char **args)
{
	return become("hutch-server", args);
}

int kernel_main(char **args)
{
	return become("hutch-kernel", args);
}

int mcp_main(char **args)
{
	return become("hutch-mcp", args);
}

int complete_main(char **args)
{
	return become("hutch-manual", args - 1);
}

int client_main(char **args)
{
	return become("hutch-client", args - 1);
}
