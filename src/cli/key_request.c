#include "cli/key_request.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/text.h"
#include "cli/table.h"
#include "policy/quantity.h"

#define LABEL_MAX 200

static const char help[] =
	"Usage: hutch key COMMAND\n\n"
	"Each API key belongs to a tenant, which sees only its own sandboxes, templates,\n"
	"volumes and secrets. Changes reach a running server at once.\n\n"
	"  create [TENANT] [FLAGS]  Print a new key, which cannot be shown again. Without\n"
	"                           a name, it is for a new tenant of its own\n"
	"  set TENANT FLAGS         Change a tenant's policy or quotas\n"
	"  ls [TENANT]              List the keys\n"
	"  revoke ID|KEY|TENANT...  Stop some keys, or all of a tenant's\n\n"
	"  --json                   Print the keys as JSON\n"
	"  --server URL             A server elsewhere that has --manage-keys, with its first\n"
	"                           key in $E2B_API_KEY\n"
	"  --tenant NAME            The same as TENANT\n"
	"  --label TEXT             A note on the new key\n"
	"  --policy FILE            The tenant's mounts, secrets, ceiling and weakest level.\n"
	"                           A copy is kept; none drops it\n\n"
	"Quotas, for all of a tenant's keys together; none lifts one:\n";

/* LIMIT_COUNT for those that are plain counts. */
static enum limit unit_of(enum quota quota)
{
	return quota == QUOTA_MEMORY          ? LIMIT_MEMORY
	       : quota == QUOTA_CPUS          ? LIMIT_CPUS
	       : quota == QUOTA_TEMPLATE_DISK ? LIMIT_DISK
	                                      : LIMIT_COUNT;
}

static int print_help(void)
{
	fputs(help, stdout);
	for (enum quota quota = 0; quota < QUOTA_COUNT; quota++) {
		const struct quota_kind *kind = &quota_kinds[quota];
		bool is_size = unit_of(quota) == LIMIT_MEMORY || unit_of(quota) == LIMIT_DISK;
		AUTO_FREE char *form = xformat("--%s %s", kind->name, is_size ? "SIZE" : "N");

		if (unit_of(quota) == LIMIT_COUNT)
			printf("  %-23s  Its %s; %" PRIu64 " for a new tenant\n", form, kind->what,
			       kind->for_new_tenant);
		else if (kind->for_new_tenant != UNLIMITED)
			printf("  %-23s  Its %s; %s for a new tenant\n", form, kind->what,
			       limit_format(unit_of(quota), kind->for_new_tenant).text);
		else
			printf("  %-23s  The sum of its sandboxes' %s\n", form, kind->what);
	}
	return 1;
}

static int read_quota(enum quota quota, struct span text, uint64_t *out, struct error *err)
{
	if (unit_of(quota) != LIMIT_COUNT)
		return limit_parse(unit_of(quota), text, out, err);
	*out = UNLIMITED;
	if (span_is(text, "none") || (span_to_u64(text, out) && *out <= INT32_MAX))
		return 0;
	return error_set(err, -EINVAL, "'%.*s' is not a whole number, or none", SPAN_SHOWN(text));
}

/* -ENOENT if the verb has no such flag. */
static int take_flag(struct key_request *request, struct span name, const char *value,
                     struct error *err)
{
	bool sets = request->verb & (KEY_CREATE | KEY_SET);

	for (enum quota quota = 0; sets && quota < QUOTA_COUNT; quota++) {
		if (span_is(name, quota_kinds[quota].name)) {
			request->has_quota[quota] = true;
			return read_quota(quota, span_of(value), &request->quotas.of[quota], err);
		}
	}
	if (span_is(name, "tenant"))
		strv_add(&request->words, value);
	else if (span_is(name, "server"))
		request->server = value;
	else if (sets && span_is(name, "policy") && request->policy_path)
		return error_set(err, -EINVAL, "a tenant has one policy file");
	else if (sets && span_is(name, "policy"))
		request->policy_path = value;
	else if (request->verb != KEY_CREATE || !span_is(name, "label"))
		return -ENOENT;
	else if (strlen(request->label = value) > LABEL_MAX)
		return error_set(err, -EINVAL, "it may have %d bytes at most", LABEL_MAX);
	return 0;
}

static int take_word(struct key_request *request, char ***args, struct error *err)
{
	const char *word = *(*args)++, *value = strchr(word, '=');
	struct span name = span_head(span_of(word), value ? (size_t)(value - word) : SIZE_MAX);

	if (strcmp(word, "--json") == 0) {
		request->as_json = true;
		return 0;
	}
	if (word[0] != '-') {
		strv_add(&request->words, word);
		return 0;
	}
	if (value)
		value++;
	else if (**args && strncmp(**args, "--", 2) != 0)
		value = *(*args)++;

	int r = span_take_prefix(&name, "--") ? take_flag(request, name, value ?: "", err)
	                                      : -ENOENT;
	if (r == -ENOENT)
		return error_set(err, -EINVAL, "unknown flag %s here; see `hutch key --help`",
		                 word);
	if (!value)
		return error_set(err, -EINVAL, "%s needs a value", word);
	if (r < 0)
		error_prefix(err, "--%.*s", SPAN_SHOWN(name));
	return r;
}

int key_request_parse(struct key_request *out, char **args, struct error *err)
{
	static const char *const verbs[] = { "create", "set", "ls", "revoke" };
	int r = 0;

	*out = (struct key_request){ 0 };
	for (char **word = args; *word; word++)
		if (strcmp(*word, "--help") == 0 || strcmp(*word, "-h") == 0)
			return print_help();
	for (size_t i = 0; i < ARRAY_LEN(verbs); i++)
		if (span_is(span_of(args[0]), verbs[i]))
			out->verb = 1U << i;
	if (!out->verb)
		return error_set(err, -EINVAL,
		                 "`hutch key` takes create, set, ls or revoke; see its --help");
	for (args++; r == 0 && *args;)
		r = take_word(out, &args, err);
	if (r == 0 && out->verb != KEY_REVOKE && out->words.count > 1)
		return error_set(err, -EINVAL, "name one tenant; a note goes after --label");
	if (r == 0 && out->verb & (KEY_SET | KEY_REVOKE) && out->words.count == 0)
		return error_set(err, -EINVAL, "name a %s; `hutch key ls` lists them",
		                 out->verb == KEY_SET ? "tenant" : "key or a tenant");
	return r;
}

int key_request_print(const struct key_request *request, const json_t *rows, struct error *err)
{
	static const struct column columns[] = {
		{ "id", "ID" }, { "tenant", "TENANT" }, { "day", "CREATED" }, { "label", "LABEL" },
		{ 0 },
	};
	AUTO_JSON json_t *shown = json_deep_copy(rows);
	AUTO_BUF struct buf key = { 0 };
	json_t *row;
	size_t i;

	json_array_foreach(shown, i, row)
		json_object_set_new(
			row, "day",
			json_text(span_head(json_span(json_object_get(row, "created")), 10)));
	text_add_escaped(&key, json_span(json_object_get(json_array_get(rows, 0), "key")));
	if (request->as_json)
		print_json(request->verb == KEY_CREATE ? json_array_get(rows, 0) : rows);
	else if (request->verb == KEY_CREATE)
		puts(buf_string(&key));
	else if (request->verb == KEY_LIST)
		table_print(columns, shown);
	return flush_results(err);
}
