/* `hutch ls`: the live named runs, and the sandboxes of every server on this state folder. */
#include "base/alloc.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/control.h"
#include "cli/rosters.h"
#include "cli/whither.h"

static void add_runs(json_t *rows, const char *state, const char *name)
{
	struct error err;

	for (unsigned number = 1; number <= NAME_RUNS_MAX; number++) {
		AUTO_FREE char *wanted = xformat("%s@%u", name, number);
		AUTO_SLOT struct name_slot slot = { 0 };

		if (name_find_live(state, wanted, &slot, &err) < 0)
			continue;
		json_array_append_new(
			rows,
			json_pack("{s:s, s:s, s:s?, s:s?, s:n}", "id", slot.name, "state",
		                  control_is_suspended(&slot) ? "suspended" : "running",
		                  "isolation", json_get_string(slot.record, "isolation"),
		                  "template", json_get_string(slot.record, "template"), "tenant"));
	}
}

/* What could be read is printed, even after a failure. */
static int list(const char *state, bool as_json, struct error *err)
{
	AUTO_JSON json_t *rows = json_array();
	AUTO_STRV struct strv names = { 0 };
	int r = names_list(state, &names, err);
	json_t *row;
	size_t i;

	for (i = 0; i < names.count; i++)
		add_runs(rows, state, names.items[i]);
	r = rosters_read(state, rows, err) ?: r;
	json_array_foreach(rows, i, row) {
		json_object_del(row, "key");
		json_object_del(row, "store");
	}
	return rosters_print(rows, as_json, err) ?: r;
}

int ls_main(char **args)
{
	static const char *as_json, *server;
	static const struct own_option options[] = {
		{ "json", "", "Print them as JSON", &as_json },
		{ "server", "URL", SERVER_HELP, &server },
		{ 0 },
	};
	static const struct syntax syntax = {
		0,
		"hutch ls [FLAGS]",
		"Lists the live named runs, and the sandboxes of the servers that use "
		"$HUTCH_HOME,\n"
		"each with the level of its isolation.",
		options,
	};
	AUTO_INVOCATION struct invocation invocation;
	struct error err;
	int r = invocation_parse(&invocation, &syntax, args, &err);

	if (r == 0 && whither_find(&invocation, server))
		return client_main(args);
	if (r == 0)
		r = invocation.command[0] ? error_set(&err, -EINVAL, "usage: %s", syntax.usage)
		                          : list(invocation.state, as_json != NULL, &err);
	if (r < 0)
		log_line("%s", err.text);
	return r < 0 ? EXIT_HUTCH_FAILED : 0;
}
