/* The subcommands that need libcurl, which `hutch` executes as a program of its own. */
#include <signal.h>

#include "base/log.h"
#include "client/client.h"
#include "client/progress.h"

struct client client;

int client_parse(const struct syntax *syntax, char **args, size_t least_words, size_t most_words,
                 struct error *err)
{
	int r = syntax_parse_mixed(syntax, args, &client.words, err);

	if (r == 0 && (client.words.count < least_words || client.words.count > most_words))
		return error_set(err, -EINVAL, "usage: %.*s; see its --help",
		                 (int)strcspn(syntax->usage, "\n"), syntax->usage);
	return r;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		client_command *run;
	} commands[] = {
		{ "ls", list_command },       { "kill", kill_command },
		{ "pause", pause_command },   { "resume", resume_command },
		{ "logs", logs_command },     { "exec", exec_command },
		{ "cp", copy_command },       { "key", key_command },
		{ "secret", secret_command }, { "env", env_command },
	};
	struct error err = { -EINVAL, "hutch-client is started by `hutch`" };
	client_command *run = NULL;

	process_prepare();
	signal(SIGPIPE, SIG_IGN);
	ARRAY_EACH(command, commands) {
		if (argc > 1 && strcmp(argv[1], command->name) == 0)
			run = command->run;
	}

	int r = !run ? -EINVAL : invocation_init(&client.invocation, 0, &err) ?: run(argv + 2, &err);
	progress_end();
	if (r < 0 || flush_results(&err) < 0) {
		log_line("%s", err.text);
		client.exit_code = client.exit_code ?: EXIT_HUTCH_FAILED;
	}
	transfers_done();
	strv_done(&client.words);
	invocation_done(&client.invocation);
	return client.exit_code;
}
