/* `hutch`. It is static and small, so that `hutch run` starts fast; servers are other programs. */
#include <stdio.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/review_command.h"

static const struct subcommand {
	const char *name, *summary;
	int (*main)(char **args);
	const char *elsewhere; /* what other programs call it */
} subcommands[] = {
	{ "run", "Run one command in a sandbox", run_main },
	{ "serve", "Serve sandboxes through the E2B API and MCP, with a dashboard", serve_main },
	{ "mcp", "Give an MCP client a sandbox, on stdin and stdout", mcp_main },
	{ "env", "Print the variables that point E2B's SDKs at a server", env_main },
	{ "ls", "List live named runs and servers' sandboxes", ls_main, "list ps" },
	{ "exec", "Open a shell, or run a command, in a named run or a sandbox", exec_main,
	  "shell ssh attach" },
	{ "cp", "Copy files into a sandbox, or out of it", client_main, "copy upload download" },
	{ "logs", "Show what has happened to a sandbox, and what it has tried to reach",
	  client_main, "tail" },
	{ "pause", "Pause sandboxes", client_main, "suspend" },
	{ "resume", "Continue paused sandboxes", client_main, "unpause" },
	{ "kill", "End sandboxes", client_main, "rm stop delete" },
	{ "allow", "Let a live named run connect to another host", allow_main },
	{ "publish", "Reach a port of a live named run", publish_main },
	{ "names", "List named runs and their kept homes, or remove some", names_main },
	{ "diff", "Show the changes that --review has kept", diff_main },
	{ "apply", "Write those changes to the project", apply_main },
	{ "discard", "Drop those changes", discard_main },
	{ "secret", "Store, list or delete a server's secrets", client_main },
	{ "key", "Create, list or revoke the API keys of a server's tenants", key_main },
	{ "template", "Import, build, list or remove root file systems", template_main,
	  "image images pull build" },
	{ "kernel", "Prepare the kernel that microVMs boot", kernel_main },
	{ "policy", "Check a policy, or explain what it does with a connection", policy_main },
	{ "doctor", "Show which protections this host allows, and how to get the rest",
	  doctor_main },
};

static void print_usage(FILE *out)
{
	fprintf(out, "Usage: hutch COMMAND [FLAGS]\n\nRuns code that nobody has reviewed.\n\n");
	ARRAY_EACH(subcommand, subcommands)
		fprintf(out, "  %-8s  %s\n", subcommand->name, subcommand->summary);
	fprintf(out, "\nEach has its own --help. --version prints the version.\n");
}

/* May be NULL. */
static const char *guess_at(struct span name)
{
	size_t least = name.len < 4 ? 4 : 6;
	const char *guess = NULL;

	ARRAY_EACH(subcommand, subcommands) {
		/* Of two that are as near, one of the same length wins. */
		size_t distance = 2 * text_distance(name, span_of(subcommand->name)) +
		                  (name.len != strlen(subcommand->name));

		for (struct span rest = span_of(subcommand->elsewhere), other;
		     span_take_item(&rest, ' ', &other);)
			distance = span_equal(name, other) ? 0 : distance;
		if (distance < least) {
			least = distance;
			guess = subcommand->name;
		}
	}
	return guess;
}

int main(int argc, char **argv)
{
	process_prepare();
	if (argc == 3 && strcmp(argv[1], "help") == 0)
		argv[1] = TAKE(argv[2], "--help");

	const char *name = argc > 1 ? argv[1] : "";
	ARRAY_EACH(subcommand, subcommands) {
		if (strcmp(name, subcommand->name) == 0)
			return subcommand->main(argv + 2);
	}
	/* For the shells' completions. */
	if (strcmp(name, "complete") == 0)
		return complete_main(argv + 2);

	const char *guess = guess_at(span_of(name));
	if (strcmp(name, "--version") == 0 || strcmp(name, "version") == 0) {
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
