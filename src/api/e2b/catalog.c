/*
 * A template is all the stored names that differ only by their tags, and its builds are the records
 * that they point at.
 */
#include "api/e2b/catalog.h"

#include "base/alloc.h"
#include "sandbox/templates.h"

struct entry {
	char *name;
	struct strv names; /* with their tags */
	bool is_own, is_public;
	json_t *builds; /* described, each with its tags, the newest first */
	json_t *shown;  /* among them, that of the default tag, or else the newest */
	bool has_default;
};

static void entry_done(struct entry *entry)
{
	free(entry->name);
	strv_done(&entry->names);
	json_decref(entry->builds);
}
#define AUTO_ENTRY CLEANUP(entry_done)

/* Takes over `build`, unless the list has it already. Returns the list's. */
static json_t *put_build(json_t *builds, json_t *build)
{
	AUTO_JSON json_t *given = build;
	json_t *other;
	size_t i, place = 0;

	json_array_foreach(builds, i, other) {
		if (json_equal(json_object_get(other, "buildID"),
		               json_object_get(build, "buildID")))
			return other;
		place += strcmp(json_get_string(other, "createdAt"),
		                json_get_string(build, "createdAt")) > 0;
	}
	json_object_set_new(build, "tags", json_array());
	json_array_insert(builds, place, build);
	return build;
}

static void add_tag(const struct catalog_call *call, struct entry *entry, const char *name)
{
	AUTO_TEMPLATE struct template_handle handle;
	const struct template_record *record = &handle.record;
	struct error ignored; /* it has just been removed, or `hutch template ls` will say why */

	if (template_open(&call->store, name, &handle, &ignored) < 0)
		return;

	struct build_info info = { .cpu_millis = record->cpu_millis,
		                   .memory_bytes = record->memory_bytes,
		                   .state = BUILD_READY,
		                   .created_ms = record->created_ms,
		                   .ended_ms = record->created_ms };
	memcpy(info.id, record->id, sizeof(info.id));
	json_t *build = put_build(entry->builds, template_describe_build(&info, &call->ceiling));
	json_array_append_new(json_object_get(build, "tags"), json_string(template_tag_of(name)));
	entry->is_public |= handle.is_public;
	if (strcmp(template_tag_of(name), CLIENT_DEFAULT_TAG) == 0) {
		entry->shown = build;
		entry->has_default = true;
	}
}

static int entry_open(const struct catalog_call *call, struct span name, struct entry *out,
                      struct error *err)
{
	*out = (struct entry){ span_dup(name), .builds = json_array() };
	client_template_tags(&call->store, span_of(out->name), &out->names, &out->is_own);
	for (size_t i = 0; i < out->names.count; i++)
		add_tag(call, out, out->names.items[i]);
	out->shown = out->shown ?: json_array_get(out->builds, 0);
	return out->shown ? 0
	                  : error_set(err, -ENOENT, "template '%.*s' not found", SPAN_SHOWN(name));
}

static int entry_open_own(const struct catalog_call *call, struct span name, struct entry *out,
                          struct error *err)
{
	int r = entry_open(call, name, out, err);

	if (r == 0 && !out->is_own)
		return error_set(
			err, -EACCES,
			"the template '%s' is the operator's; build one of your own from it",
			out->name);
	return r;
}

static void copy_members(json_t *to, const json_t *from, const char *const *keys)
{
	for (; *keys; keys++)
		json_object_set(to, *keys, json_object_get(from, *keys));
}

/* A Template and a TemplateV2 in one. Nobody counts the sandboxes that were made from it. */
static json_t *describe(const struct entry *entry)
{
	static const char *const of_build[] = { "buildID",    "cpuCount",    "memoryMB",
		                                "diskSizeMB", "envdVersion", NULL };
	size_t count = json_array_size(entry->builds);
	json_t *object = json_pack(
		"{s:s, s:[s], s:[s], s:b, s:b, s:s, s:I, s:i, s:n, s:n, s:O, s:O, s:O*}",
		"templateID", entry->name, "names", entry->name, "aliases", entry->name, "public",
		entry->is_public, "isDefault", !entry->is_own, "buildStatus", "ready", "buildCount",
		(json_int_t)count, "spawnCount", 0, "createdBy", "lastSpawnedAt", "createdAt",
		json_object_get(json_array_get(entry->builds, count - 1), "createdAt"), "updatedAt",
		json_object_get(json_array_get(entry->builds, 0), "createdAt"), "defaultBuild",
		entry->has_default ? entry->shown : NULL);

	copy_members(object, entry->shown, of_build);
	return object;
}

/* In the order of their names. A token is the last name of the page before. */
static int list(struct catalog_call *call, const char *after, uint64_t limit)
{
	const struct template_store operators = { call->store.path, call->store.fd };
	AUTO_STRV struct strv names = { 0 };
	const char *last = after;

	template_list(&call->store, &names);
	if (call->store.owner)
		template_list(&operators, &names);
	for (size_t i = 0; i < names.count; i++)
		names.items[i][template_untagged(names.items[i]).len] = '\0';
	strv_sort(&names);
	call->reply = json_array();
	for (size_t i = 0; i < names.count && !call->next_token; i++) {
		AUTO_ENTRY struct entry entry = { 0 };
		struct error ignored;

		if (strcmp(names.items[i], last) <= 0 ||
		    entry_open(call, span_of(names.items[i]), &entry, &ignored) < 0)
			continue;
		if (json_array_size(call->reply) == limit)
			call->next_token = xstrdup(last);
		else
			json_array_append_new(call->reply, describe(&entry));
		last = names.items[i];
	}
	return 200;
}

int catalog_list_all(struct catalog_call *call, struct error *err)
{
	return list(call, "", UINT64_MAX);
}

static int read_text(const struct catalog_call *call, const char *key, char **out,
                     struct error *err)
{
	return http_query(span_of(call->query), key, out)
	               ? 0
	               : error_set(err, -EINVAL, "%s is malformed", key);
}

int catalog_list_page(struct catalog_call *call, struct error *err)
{
	AUTO_FREE char *after = NULL;
	uint64_t limit;
	int r = template_query_limit(span_of(call->query), &limit, err)
	                ?: read_text(call, "nextToken", &after, err);

	return r < 0 ? r : list(call, after ?: "", limit);
}

int catalog_describe(struct catalog_call *call, struct error *err)
{
	AUTO_ENTRY struct entry entry;
	int r = entry_open(call, span_of(call->name), &entry, err);

	call->reply = r < 0 ? NULL : describe(&entry);
	return r < 0 ? r : 200;
}

/* `wanted` is a list with commas, or NULL for any. */
static bool is_among(const char *word, const char *wanted)
{
	struct span rest = span_of(wanted), item;

	while (span_take_item(&rest, ',', &item))
		if (span_is(item, word))
			return true;
	return !wanted;
}

static bool build_fits(const json_t *build, const char *statuses, const char *tags)
{
	const json_t *tag;
	bool has_tag = !tags;
	size_t i;

	json_array_foreach(json_object_get(build, "tags"), i, tag)
		has_tag |= is_among(json_string_value(tag), tags);
	return has_tag && is_among(json_get_string(build, "status"), statuses);
}

/* A token is the number of builds on the pages before. */
static int page_builds(struct catalog_call *call, struct entry *entry, json_t *page,
                       struct error *err)
{
	AUTO_FREE char *statuses = NULL, *tags = NULL;
	uint64_t limit, skipped = 0, seen = 0;
	json_t *build;
	size_t i;
	int r;

	if ((r = template_query_limit(span_of(call->query), &limit, err)) < 0 ||
	    (r = template_query_number(span_of(call->query), "nextToken", &skipped, err)) < 0 ||
	    (r = read_text(call, "statuses", &statuses, err)) < 0 ||
	    (r = read_text(call, "tags", &tags, err)) < 0)
		return r;
	json_array_foreach(call->builds, i, build)
		put_build(entry->builds, json_incref(build));
	json_array_foreach(entry->builds, i, build) {
		if (!build_fits(build, statuses, tags) || seen++ < skipped)
			continue;
		if (json_array_size(page) < limit)
			json_array_append(page, build);
		else if (!call->next_token)
			call->next_token = xformat("%zu", (size_t)(skipped + limit));
	}
	return 200;
}

int catalog_list_builds(struct catalog_call *call, struct error *err)
{
	AUTO_ENTRY struct entry entry;
	int r = entry_open(call, span_of(call->name), &entry, err);

	if (r < 0 && json_array_size(call->builds) == 0)
		return r;
	call->reply = json_array();
	return page_builds(call, &entry, call->reply, err);
}

int catalog_describe_with_builds(struct catalog_call *call, struct error *err)
{
	AUTO_ENTRY struct entry entry;
	int r = entry_open(call, span_of(call->name), &entry, err);

	if (r < 0)
		return r;
	call->reply = describe(&entry);
	json_object_set_new(call->reply, "builds", json_array());
	return page_builds(call, &entry, json_object_get(call->reply, "builds"), err);
}

int catalog_list_tags(struct catalog_call *call, struct error *err)
{
	AUTO_ENTRY struct entry entry;
	int r = entry_open(call, span_of(call->name), &entry, err);
	json_t *build, *tag;
	size_t i, j;

	call->reply = json_array();
	json_array_foreach(entry.builds, i, build)
		json_array_foreach(json_object_get(build, "tags"), j, tag)
			json_array_append_new(call->reply,
			                      json_pack("{s:O, s:O, s:O}", "tag", tag, "buildID",
			                                json_object_get(build, "buildID"),
			                                "createdAt",
			                                json_object_get(build, "createdAt")));
	return r < 0 ? r : 200;
}

/* Whether a client's text is a name with a tag, which a registry's HOST:PORT/NAME is not. */
static bool has_tag(const char *text)
{
	return strchr(strrchr(text, '/') ?: text, ':') != NULL;
}

int catalog_find_alias(struct catalog_call *call, struct error *err)
{
	AUTO_TEMPLATE struct template_handle handle = { 0 };
	AUTO_ENTRY struct entry entry = { 0 };
	bool is_tagged = has_tag(call->name);
	int r = is_tagged ? client_template_open(&call->store, call->name, &handle, err) : 0;

	if (r < 0 ||
	    (r = entry_open(call, is_tagged ? template_untagged(call->name) : span_of(call->name),
	                    &entry, err)) < 0)
		return r;
	call->reply = json_pack("{s:s, s:b}", "templateID", entry.name, "public", entry.is_public);
	return 200;
}

/* The body of a request about tags: a name under `key`, and the tags as names of that template. */
static int read_tagging(struct catalog_call *call, const char *key, const char **text,
                        struct entry *entry, struct strv *names, struct error *err)
{
	int r;

	if ((r = template_check_members(call->body, (const char *[]){ key, "tags", NULL }, err)) <
	            0 ||
	    (r = json_optional_string(call->body, key, text, err)) < 0)
		return r;
	if (!*text)
		return error_set(err, -EINVAL, "%s is required", key);

	struct span name = has_tag(*text) ? template_untagged(*text) : span_of(*text);
	if ((r = template_add_tags(name, json_object_get(call->body, "tags"), names, err)) < 0)
		return r;
	return names->count > 0 ? entry_open_own(call, name, entry, err)
	                        : error_set(err, -EINVAL, "give at least one tag");
}

int catalog_assign_tags(struct catalog_call *call, struct error *err)
{
	AUTO_TEMPLATE struct template_handle target = { 0 };
	AUTO_STRV struct strv names = { 0 }, all = { 0 };
	AUTO_ENTRY struct entry entry = { 0 };
	const char *text;
	int r = read_tagging(call, "target", &text, &entry, &names, err);

	if (r < 0 || (r = client_template_open(&call->store, text, &target, err)) < 0)
		return r;
	template_list(&call->store, &all);
	r = client_template_admit_names(&all, &names, err);
	for (size_t i = 0; r == 0 && i < names.count; i++)
		r = template_set_name(&call->store, names.items[i], target.record.id, err);
	call->reply = json_pack("{s:s, s:O}", "buildID", target.record.id, "tags",
	                        json_object_get(call->body, "tags"));
	return r < 0 ? r : 201;
}

static int remove_names(const struct catalog_call *call, const struct strv *names,
                        struct error *err)
{
	for (size_t i = 0; i < names->count; i++) {
		int r = template_remove(&call->store, names->items[i], err);

		if (r < 0 && r != -ENOENT)
			return r;
	}
	return 204;
}

int catalog_remove_tags(struct catalog_call *call, struct error *err)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_ENTRY struct entry entry = { 0 };
	const char *text;
	int r = read_tagging(call, "name", &text, &entry, &names, err);

	return r < 0 ? r : remove_names(call, &names, err);
}

int catalog_delete(struct catalog_call *call, struct error *err)
{
	bool is_tagged = has_tag(call->name);
	struct span name = is_tagged ? template_untagged(call->name) : span_of(call->name);
	AUTO_ENTRY struct entry entry;
	int r = entry_open_own(call, name, &entry, err);

	if (r < 0 || !is_tagged)
		return r < 0 ? r : remove_names(call, &entry.names, err);

	AUTO_FREE char *stored = client_template_name(name, call->name + name.len + 1);
	r = template_remove(&call->store, stored, err);
	return r < 0 ? r : 204;
}

int catalog_publish(struct catalog_call *call, struct error *err)
{
	const json_t *public = json_object_get(call->body, "public");
	AUTO_ENTRY struct entry entry;
	int r;

	if ((r = entry_open_own(call, span_of(call->name), &entry, err)) < 0 ||
	    (r = template_check_members(call->body, (const char *[]){ "public", NULL }, err)) < 0)
		return r;
	if (!json_is_boolean(public))
		return error_set(err, -EINVAL, "public must be true or false");
	if (json_is_true(public) && call->store.owner)
		return error_set(
			err, -EACCES,
			"only the operator's templates can be published; ask the operator to "
			"build this one");
	for (size_t i = 0; r == 0 && i < entry.names.count; i++)
		r = template_set_public(&call->store, entry.names.items[i], json_is_true(public),
		                        err);
	call->reply = json_pack("{s:[s]}", "names", entry.name);
	return r < 0 ? r : 200;
}
