/* `hutch template`. Importing and building are other programs, which link more than this one. */
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/path.h"
#include "base/program.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "layers/store.h"

static const char help[] =
	"Usage: hutch template COMMAND\n\n"
	"A template is the root file system that a sandbox starts from.\n\n"
	"  import NAME SOURCE      Make one of an image, a tarball or a folder\n"
	"  build NAME [CONTEXT]    Make one from a Dockerfile\n"
	"  ls [--json]             List them\n"
	"  rm [--cache] [NAME...]  Remove some, and the layers that nothing else uses;\n"
	"                          with --cache, also the cached steps of builds\n\n"
	"With --tenant NAME, ls and rm act on what that tenant of a server has built.\n"
	"import and build have their own --help.\n";

static int become(const char *name, char **args, struct error *err)
{
	AUTO_FREE char *libexec = NULL;
	int r = program_find_libexec(&libexec, err);

	if (r < 0)
		return r;

	AUTO_FREE char *program = path_resolve(libexec, name);
	args[0] = program;
	execv(program, args);
	return error_errno(err, "cannot start %s", program);
}

static json_t *list_to_json(const struct strv *list)
{
	json_t *array = json_array();

	for (size_t i = 0; i < list->count; i++)
		json_array_append_new(array, json_string(list->items[i]));
	return array;
}

static json_t *describe(const struct template_store *store, const struct template_handle *handle)
{
	const struct template_record *record = &handle->record;

	return json_pack("{ss ss ss sI ss? so so ss? ss? so so ss}", "name", handle->name, "id",
	                 record->id, "created", clock_format(record->created_ms).text, "bytes",
	                 (json_int_t)template_measure(store, record), "source", record->source,
	                 "layers", list_to_json(&record->layers), "env", list_to_json(&record->env),
	                 "user", record->user, "workdir", record->workdir, "entrypoint",
	                 list_to_json(&record->entrypoint), "command",
	                 list_to_json(&record->command), "isolation", level_name(record->level));
}

static void print_table(const json_t *rows)
{
	size_t width = strlen("NAME"), i;
	const json_t *row;

	json_array_foreach(rows, i, row)
		width = MAX(width, strlen(json_get_string(row, "name")));
	if (json_array_size(rows) > 0)
		printf("%-*s  %11s  %-10s  SOURCE\n", (int)width, "NAME", "SIZE", "CREATED");
	json_array_foreach(rows, i, row) {
		AUTO_BUF struct buf source = { 0 };

		text_add_escaped(&source, json_span(json_object_get(row, "source")));
		printf("%-*s  %7.1f MiB  %.10s  %s\n", (int)width, json_get_string(row, "name"),
		       json_number_value(json_object_get(row, "bytes")) / MIB,
		       json_get_string(row, "created"), buf_string(&source));
	}
}

/* `store` is NULL if there is none yet. Returns how many it has complained of. */
static int list_templates(const struct template_store *store, bool as_json, struct error *err)
{
	AUTO_JSON json_t *rows = json_array();
	AUTO_STRV struct strv names = { 0 };
	AUTO_BUF struct buf text = { 0 };
	int failures = 0;

	if (store)
		template_list(store, &names);
	for (size_t i = 0; i < names.count; i++) {
		AUTO_TEMPLATE struct template_handle handle;
		int r = template_open(store, names.items[i], &handle, err);

		if (r == 0) {
			json_array_append_new(rows, describe(store, &handle));
		} else if (r != -ENOENT) {
			log_line("%s", err->text);
			failures++;
		}
	}
	json_add_ascii(&text, rows);
	if (as_json)
		puts(buf_string(&text));
	else
		print_table(rows);
	return fflush(stdout) == 0 ? failures : error_errno(err, "cannot write the list");
}

static int remove_templates(const struct template_store *store, const struct strv *names,
                            bool drop_steps, struct error *err)
{
	int failures = 0;

	if (!store && names->count > 0)
		return error_set(err, -ENOENT, "there is no template '%s', nor any other",
		                 names->items[0]);
	for (size_t i = 0; i < names->count; i++) {
		if (template_remove(store, names->items[i], err) < 0) {
			log_line("%s", err->text);
			failures++;
		}
	}
	int r = store ? template_store_collect(store, drop_steps, err) : 0;
	return r < 0 ? r : failures;
}

static int list_or_remove(char **args, bool is_list, struct error *err)
{
	AUTO_TEMPLATE_STORE struct template_store store = { 0 };
	AUTO_STRV struct strv names = { 0 };
	const char *tenant = NULL;
	bool has_flag = false;

	for (char **word = args + 1; *word; word++) {
		if (strcmp(*word, "--help") == 0 || strcmp(*word, "-h") == 0)
			return fputs(help, stdout) < 0;
		if (strcmp(*word, is_list ? "--json" : "--cache") == 0)
			has_flag = true;
		else if (strcmp(*word, "--tenant") == 0 && word[1] &&
		         path_is_plain(span_of(word[1])) && !strchr(word[1], '/'))
			tenant = *++word;
		else if (is_list || **word == '-')
			return error_set(err, -EINVAL,
			                 "%s does not take '%s'; see `hutch template --help`",
			                 args[0], *word);
		else
			strv_add(&names, *word);
	}
	if (!is_list && !has_flag && names.count == 0)
		return error_set(err, -EINVAL, "name a template to remove, or give --cache");

	AUTO_INVOCATION struct invocation invocation;
	int r = invocation_init(&invocation, POLICY_FOR_RUN, err);
	if (r < 0 ||
	    ((r = template_store_open(&store, invocation.state, false, err)) < 0 && r != -ENOENT))
		return r;
	store.owner = tenant;
	return is_list ? list_templates(r == 0 ? &store : NULL, has_flag, err)
	               : remove_templates(r == 0 ? &store : NULL, &names, has_flag, err);
}

int template_main(char **args)
{
	const struct span verb = span_of(args[0]);
	struct error err;
	int r;

	if (!args[0] || span_is(verb, "--help") || span_is(verb, "-h"))
		r = fputs(help, args[0] ? stdout : stderr) < 0 || !args[0];
	else if (span_is(verb, "import"))
		r = become("hutch-importer", args, &err);
	else if (span_is(verb, "build"))
		r = become("hutch-builder", args, &err);
	else if (span_is(verb, "ls") || span_is(verb, "rm"))
		r = list_or_remove(args, span_is(verb, "ls"), &err);
	else
		r = error_set(&err, -EINVAL,
		              "unknown command '%s'; there are import, build, ls and rm", args[0]);
	if (r < 0)
		log_line("%s", err.text);
	return r == 0 ? 0 : EXIT_HUTCH_FAILED;
}
