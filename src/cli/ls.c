/* `hutch ls`: the live named runs, and the sandboxes of every server on this state folder. */
#include <poll.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/path.h"
#include "base/socket.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/control.h"
#include "cli/options.h"
#include "state/state.h"

#define ANSWER_WITHIN_MS 10000
#define ROSTER_MAX (256 * MIB)

static const struct column {
	const char *key, *title;
} columns[] = {
	{ "id", "ID" },         { "state", "STATE" },       { "isolation", "ISOLATION" },
	{ "tenant", "TENANT" }, { "template", "TEMPLATE" },
};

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

static int add_server(json_t *rows, int stores_fd, const char *store, struct error *err)
{
	AUTO_FREE char *path = xformat("%s/" ROSTER_SOCKET, store);
	AUTO_CLOSE int fd = socket_connect_at(stores_fd, path);
	AUTO_FDS struct fds file = { 0 };
	AUTO_BUF struct buf text = { 0 };
	AUTO_JSON json_t *theirs = NULL;
	char version = 0;

	if (fd == -ENOENT || fd == -ECONNREFUSED || fd == -ENOTDIR)
		return 0;
	if (fd >= 0 &&
	    poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, ANSWER_WITHIN_MS) > 0)
		socket_receive(fd, &version, 1, &file, NULL, MSG_DONTWAIT);
	if (version == '1' && file.count == 1 && fd_read_all(file.items[0], &text, ROSTER_MAX) >= 0)
		theirs = json_loads(buf_string(&text), 0, NULL);
	if (json_array_extend(rows, theirs) == 0)
		return 0;
	return error_set(err, -EIO, "the server of the store %s does not answer; try again", store);
}

static int gather(json_t *rows, const char *state, struct error *err)
{
	AUTO_FREE char *path = path_resolve(state, STORES);
	AUTO_DIR DIR *stores = dir_open(AT_FDCWD, path);
	int r = stores || errno == ENOENT ? 0 : error_errno(err, "cannot open %s", path);
	AUTO_STRV struct strv names = { 0 };

	r = r ?: names_list(state, &names, err);
	for (size_t i = 0; i < names.count; i++)
		add_runs(rows, state, names.items[i]);
	for (struct dirent *entry; stores && (entry = dir_next(stores));)
		r = add_server(rows, dirfd(stores), entry->d_name, err) ?: r;
	return r;
}

/* With no row, the titles. */
static const char *cell(const json_t *row, const struct column *column)
{
	return row ? json_get_string(row, column->key) ?: "-" : column->title;
}

static void print_row(const json_t *row, const size_t *widths)
{
	AUTO_BUF struct buf line = { 0 }, shown = { 0 };

	ARRAY_EACH(column, columns)
		buf_format(&line, "%-*s  ", (int)widths[column - columns], cell(row, column));
	text_add_escaped(&shown, span_trim(buf_span(&line)));
	puts(buf_string(&shown));
}

static void print_table(const json_t *rows)
{
	size_t widths[ARRAY_LEN(columns)] = { 0 }, count = json_array_size(rows);

	ARRAY_EACH(column, columns)
		for (size_t i = 0, *width = &widths[column - columns]; i <= count; i++)
			*width = MAX(*width, strlen(cell(json_array_get(rows, i), column)));
	if (count > 0)
		print_row(NULL, widths);
	for (size_t i = 0; i < count; i++)
		print_row(json_array_get(rows, i), widths);
}

/* What could be read is printed, even after a failure. */
static int list(const char *state, bool as_json, struct error *err)
{
	AUTO_JSON json_t *rows = json_array();
	AUTO_BUF struct buf text = { 0 };
	int r = gather(rows, state, err);

	json_add_ascii(&text, rows);
	if (as_json)
		puts(buf_string(&text));
	else
		print_table(rows);
	return fflush(stdout) == 0 ? r : error_errno(err, "cannot write the list");
}

int ls_main(char **args)
{
	static const struct own_option no_options[] = { { 0 } };
	static const struct syntax syntax = {
		0,
		"hutch ls [--json]",
		"Lists the live named runs, and the sandboxes of the servers that use "
		"$HUTCH_HOME,\n"
		"each with the level of its isolation.",
		no_options,
	};
	bool as_json = args[0] && strcmp(args[0], "--json") == 0;
	AUTO_INVOCATION struct invocation invocation;
	struct error err;
	int r = invocation_parse(&invocation, &syntax, args + as_json, &err);

	if (r == 0)
		r = invocation.command[0] ? error_set(&err, -EINVAL, "usage: %s", syntax.usage)
		                          : list(invocation.state, as_json, &err);
	if (r < 0)
		log_line("%s", err.text);
	return r < 0 ? EXIT_HUTCH_FAILED : 0;
}
