/* `hutch ls` for a server elsewhere, and `kill`, `pause` and `resume`. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/log.h"
#include "cli/rosters.h"
#include "client/client.h"
#include "client/progress.h"
#include "policy/quantity.h"

struct change {
	const char *method, *path_end, *doing, *state;
	json_t *body; /* may be NULL */
};

int list_command(char **args, struct error *err)
{
	static const struct own_option options[] = { JSON_OPTION, SERVER_OPTION, { 0 } };
	AUTO_REMOTE struct remote remote = { 0 };
	AUTO_JSON json_t *rows = NULL;

	return client_parse(&(struct syntax){ 0, "hutch ls", "", options }, args, 0, 0, err)
	               ?: remote_open(&remote, &client.invocation, client.server, err)
	               ?: sandboxes_list(&remote, &rows, err)
	               ?: rosters_print(rows, client.as_json != NULL, err);
}

static int change_one(const char *prefix, const struct change *change, json_t *results,
                      struct error *err)
{
	AUTO_REMOTE struct remote remote = { 0 };

	if (sandbox_find(&remote, prefix, err) < 0)
		return err->code;

	AUTO_FREE char *path = xformat("/sandboxes/%s%s", remote.sandbox_id, change->path_end);
	progress_begin("%s %s", change->doing, remote.sandbox_id);
	int r = remote_ask(&remote, TO_SERVER, change->method, path, json_incref(change->body),
	                   NULL, err);
	progress_end();
	if (r < 0) {
		error_prefix(err, "%s", remote.sandbox_id);
		return r;
	}
	json_array_append_new(
		results, json_pack("{s:s, s:s}", "id", remote.sandbox_id, "state", change->state));
	if (!client.as_json)
		puts(remote.sandbox_id);
	return 0;
}

/* One that fails does not stop the others. Takes over the change's body. */
static int change_each(struct change change)
{
	AUTO_JSON json_t *results = json_array();
	struct error err;

	for (size_t i = 0; i < client.words.count; i++) {
		if (change_one(client.words.items[i], &change, results, &err) < 0) {
			log_line("%s", err.text);
			client.exit_code = EXIT_HUTCH_FAILED;
		}
	}
	json_decref(change.body);
	if (client.as_json)
		print_json(results);
	return 0;
}

int kill_command(char **args, struct error *err)
{
	static const struct own_option options[] = { JSON_OPTION, SERVER_OPTION, { 0 } };
	static const struct syntax syntax = { 0, "hutch kill [FLAGS] ID...",
		                              "Ends sandboxes, and deletes their files.\n" ID_HELP,
		                              options };

	return client_parse(&syntax, args, 1, SIZE_MAX, err)
	               ?: change_each((struct change){ "DELETE", "", "ending", "ended" });
}

int pause_command(char **args, struct error *err)
{
	static const char *files_only;
	static const struct own_option options[] = {
		{ "files-only", "", "End its processes, and keep only its files", &files_only },
		JSON_OPTION,
		SERVER_OPTION,
		{ 0 },
	};
	static const struct syntax syntax = { 0, "hutch pause [FLAGS] ID...",
		                              "Pauses sandboxes, until `hutch resume`.\n" ID_HELP,
		                              options };

	return client_parse(&syntax, args, 1, SIZE_MAX, err)
	               ?: change_each((struct change){ "POST", "/pause", "pausing", "paused",
	                                               json_pack("{s:b}", "memory", !files_only) });
}

int resume_command(char **args, struct error *err)
{
	static const char *timeout;
	static const struct own_option options[] = {
		{ "timeout", "TIME", "How long it may then run; by default 5m", &timeout },
		JSON_OPTION,
		SERVER_OPTION,
		{ 0 },
	};
	static const struct syntax syntax = { 0, "hutch resume [FLAGS] ID...",
		                              "Continues paused sandboxes.\n" ID_HELP, options };
	uint64_t ms = 0;
	int r = client_parse(&syntax, args, 1, SIZE_MAX, err);

	if (r != 0)
		return r;
	if (timeout &&
	    (limit_parse(LIMIT_TIMEOUT, span_of(timeout), &ms, err) < 0 || ms == UNLIMITED))
		return error_set(err, -EINVAL, "--timeout must be a time, such as 30m");
	return change_each((struct change){
		"POST", "/connect", "resuming", "running",
		json_pack("{s:o*}", "timeout",
	                  timeout ? json_integer((json_int_t)(ms + 999) / 1000) : NULL) });
}
