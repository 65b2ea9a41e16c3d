/* `hutch`. It is static and small, so that `hutch run` starts fast; servers are other programs. */
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/path.h"
#include "base/program.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/review_command.h"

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

static int serve_main(char **args)
{
	return become("hutch-server", args);
}

static int kernel_main(char **args)
{
	return become("hutch-kernel", args);
}

static const struct subcommand {
	const char *name, *summary;
	int (*main)(char **args);
} subcommands[] = {
	{ "run", "Run one command in a sandbox", run_main },
	{ "exec", "Open a shell, or run a command, in a live named run", exec_main },
	{ "allow", "Let a live named run connect to another host", allow_main },
	{ "publish", "Reach a port of a live named run", publish_main },
	{ "ls", "List live named runs and servers' sandboxes, with their isolation", ls_main },
	{ "names", "List named runs and their kept homes, or remove some", names_main },
	{ "diff", "Show the changes that --review has kept", diff_main },
	{ "apply", "Write those changes to the project", apply_main },
	{ "discard", "Drop those changes", discard_main },
	{ "serve", "Serve sandboxes through the E2B API", serve_main },
	{ "env", "Print the variables that point E2B's SDKs at a running server", env_main },
	{ "key", "Create, list or revoke the API keys of a server's tenants", key_main },
	{ "template", "Import, build, list or remove root file systems", template_main },
	{ "kernel", "Prepare the kernel that microVMs boot", kernel_main },
	{ "policy", "Check a policy, or explain what it does with a connection", policy_main },
	{ "doctor", "Show which protections this host allows, and how to get the rest",
	  doctor_main },
};

static void print_usage(FILE *out)
{
	fprintf(out, "Usage: hutch COMMAND [FLAGS]\n\nRuns code that nobody has reviewed.\n\n");
	ARRAY_EACH(subcommand, subcommands)
		fprintf(out, "  %-8s %s\n", subcommand->name, subcommand->summary);
	fprintf(out, "\nEach has its own --help. --version prints the version.\n");
}

int main(int argc, char **argv)
{
	const char *name = argc > 1 ? argv[1] : "", *guess = NULL;

	process_prepare();
	ARRAY_EACH(subcommand, subcommands) {
		if (strcmp(name, subcommand->name) == 0)
			return subcommand->main(argv + 2);
		if (text_distance(span_of(name), span_of(subcommand->name)) <= 1)
			guess = subcommand->name;
	}
	if (strcmp(name, "--version") == 0) {
		printf("hutch %s\n", HUTCH_VERSION);
		return 0;
	}
	if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
		print_usage(stdout);
		return 0;
	}
	if (argc <= 1)
		print_usage(stderr);
	else if (guess)
		log_line("unknown command '%s'; did you mean '%s'?", name, guess);
	else
		log_line("unknown command '%s'; `hutch --help` lists those of this version", name);
	return EXIT_HUTCH_FAILED;
}
