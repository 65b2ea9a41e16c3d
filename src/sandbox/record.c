#include "sandbox/record.h"

#include <stdio.h>

#include "base/alloc.h"
#include "sandbox/vault.h"

/* A field may be added without changing this, if its absence means what it should. */
#define RECORD_FORMAT 1
/* The same, with a level: a hutch that knows of none must not take it for `process`. */
#define RECORD_FORMAT_WITH_LEVEL 2
#define NOTES_STORED 20

#define AT(member) offsetof(struct sandbox, member)
#define CHARS_AT(member) CHARS, AT(member), sizeof(((struct sandbox *)0)->member)

static const struct field {
	const char *name;
	enum {
		FLAG,
		NUMBER,
		CHARS,
		TEXT,
		JSON
	} kind;
	size_t offset, size;
} fields[] = {
	{ "token", CHARS_AT(info.token) },
	{ "traffic_token", CHARS_AT(info.traffic_token) },
	{ "template", TEXT, AT(info.template_name) },
	{ "template_record", CHARS_AT(record_id) },
	{ "metadata", TEXT, AT(info.metadata) },
	{ "rules", JSON, AT(info.rules) },
	{ "mounts", JSON, AT(info.mounts) },
	{ "pauses", FLAG, AT(info.lifecycle.pauses) },
	{ "drops_memory", FLAG, AT(info.lifecycle.drops_memory) },
	{ "wakes", FLAG, AT(info.lifecycle.wakes) },
	{ "retention_ms", NUMBER, AT(info.lifecycle.retention_ms) },
	{ "memory", NUMBER, AT(info.limits.of[LIMIT_MEMORY]) },
	{ "cpus", NUMBER, AT(info.limits.of[LIMIT_CPUS]) },
	{ "pids", NUMBER, AT(info.limits.of[LIMIT_PIDS]) },
	{ "disk", NUMBER, AT(info.limits.of[LIMIT_DISK]) },
	{ "timeout", NUMBER, AT(info.limits.of[LIMIT_TIMEOUT]) },
	{ "started_ms", NUMBER, AT(info.started_ms) },
	{ "run_began_ms", NUMBER, AT(run_began_ms) },
	{ "ends_ms", NUMBER, AT(info.ends_ms) },
	{ "serial", NUMBER, AT(info.serial) },
	{ "rests", FLAG, AT(rests) },
	{ "has_rested", FLAG, AT(has_rested) },
	{ "is_dirty", FLAG, AT(is_dirty) },
	{ "is_intact", FLAG, AT(is_intact) },
	{ "booted_with", CHARS_AT(booted_with.text) },
	{ "has_image", FLAG, AT(has_image) },
	{ "files_only", FLAG, AT(files_only) },
};

static json_int_t format_of(const json_t *object)
{
	return json_object_get(object, RECORD_LEVEL) ? RECORD_FORMAT_WITH_LEVEL : RECORD_FORMAT;
}

json_t *record_from_level(enum level level)
{
	return level == LEVEL_PROCESS ? NULL : json_string(level_name(level));
}

static int parse_level(const json_t *object, enum level *out, struct error *err)
{
	return level_parse(json_get_string(object, RECORD_LEVEL) ?: "process", false, out, err);
}

enum level record_level(const json_t *object)
{
	enum level level = LEVEL_PROCESS;
	struct error checked_as_it_was_read;

	parse_level(object, &level, &checked_as_it_was_read);
	return level;
}

int record_seal(struct fleet *fleet, const char *id, json_t *object, struct buf *out,
                struct error *err)
{
	AUTO_BUF struct buf text = { 0 };

	json_object_set_new(object, "format", json_integer(format_of(object)));
	json_add(&text, object);
	return vault_seal(fleet->vault, id, buf_span(&text), out, err);
}

int record_put(struct fleet *fleet, const struct store_change *change, json_t *object,
               struct error *err)
{
	AUTO_BUF struct buf sealed = { 0 };
	int r = record_seal(fleet, change->id, object, &sealed, err);

	if (r == 0)
		store_put(fleet->store, change, buf_span(&sealed));
	return r;
}

int record_open(const struct fleet *fleet, const char *id, struct span sealed, json_t **out,
                struct error *err)
{
	AUTO_FREE char *text = vault_unseal(fleet->vault, id, sealed);
	AUTO_JSON json_t *object = text ? json_loads(text, JSON_ALLOW_NUL, NULL) : NULL;
	enum level level;

	if (!object)
		return error_set(
			err, -EBADMSG,
			"the stored record %s cannot be decrypted; restore the state folder's "
			"secret-key from a backup",
			id);
	if ((json_int_t)record_number(object, "format") != format_of(object) ||
	    parse_level(object, &level, err) < 0)
		return error_set(err, -ENOTSUP, "a newer hutch wrote the stored record %s; upgrade",
		                 id);
	*out = TAKE_PTR(object);
	return 0;
}

struct reading {
	const struct fleet *fleet;
	json_t *all;
};

static int read_row(void *owner, const char *id, struct span sealed, struct error *err)
{
	struct reading *reading = owner;
	json_t *object = NULL;

	if (record_open(reading->fleet, id, sealed, &object, err) < 0)
		return err->code;
	json_object_set_new(reading->all, id, object);
	return 0;
}

int record_read_all(struct fleet *fleet, enum store_table table, json_t **out, struct error *err)
{
	*out = json_object();
	return store_read(fleet->store, table, read_row, &(struct reading){ fleet, *out }, err);
}

static int compare_serials(const void *a, const void *b)
{
	uint64_t first = record_number(*(json_t *const *)a, "serial");
	uint64_t second = record_number(*(json_t *const *)b, "serial");

	return (first > second) - (first < second);
}

int record_read_in_order(struct fleet *fleet, enum store_table table, json_t **out,
                         struct error *err)
{
	AUTO_JSON json_t *all = NULL;
	int r = record_read_all(fleet, table, &all, err);
	AUTO_FREE json_t **sorted = xresize(NULL, json_object_size(all) + 1, sizeof(json_t *));
	size_t count = 0;
	const char *id;
	json_t *record;

	json_object_foreach(all, id, record) {
		json_object_set_new(record, "id", json_string(id));
		fleet->last_serial = MAX(fleet->last_serial, record_number(record, "serial"));
		sorted[count++] = record;
	}
	qsort(sorted, count, sizeof(json_t *), compare_serials);
	*out = json_array();
	for (size_t i = 0; i < count; i++)
		json_array_append(*out, sorted[i]);
	return r;
}

uint64_t record_number(const json_t *object, const char *key)
{
	return (uint64_t)json_integer_value(json_object_get(object, key));
}

json_t *record_from_list(const struct strv *list)
{
	json_t *array = json_array();

	for (size_t i = 0; i < list->count; i++)
		json_array_append_new(array, json_text(span_of(list->items[i])));
	return array;
}

void record_to_list(json_t *array, struct strv *out)
{
	for (size_t i = 0; i < json_array_size(array); i++)
		strv_push(out, span_dup(json_span(json_array_get(array, i))));
}

static json_t *field_to_json(const struct field *field, const void *place)
{
	if (field->kind == FLAG)
		return json_boolean(*(const bool *)place);
	if (field->kind == NUMBER)
		return json_integer(*(const json_int_t *)place);
	if (field->kind == JSON)
		return json_incref(*(json_t *const *)place) ?: json_null();
	return json_text(span_of(field->kind == CHARS ? place : *(char *const *)place));
}

static void field_from_json(const struct field *field, json_t *value, void *place)
{
	if (field->kind == FLAG)
		*(bool *)place = json_is_true(value);
	else if (field->kind == NUMBER)
		*(json_int_t *)place = json_integer_value(value);
	else if (field->kind == JSON)
		json_decref(
			TAKE(*(json_t **)place, json_is_null(value) ? NULL : json_incref(value)));
	else if (field->kind == TEXT)
		free(TAKE(*(char **)place, xstrdup(json_string_value(value) ?: "")));
	else
		snprintf(place, field->size, "%s", json_string_value(value) ?: "");
}

json_t *sandbox_to_record(const struct sandbox *sandbox)
{
	size_t count = json_array_size(sandbox->notes);
	json_t *notes = json_array();
	json_t *record =
		json_pack("{s:s, s:o, s:o, s:o*}", "epoch", sandbox->fleet->isolation->epoch, "env",
	                  record_from_list(&sandbox->own_env), "notes", notes, RECORD_LEVEL,
	                  record_from_level(sandbox->info.level));

	for (size_t i = count - MIN(count, NOTES_STORED); i < count; i++)
		json_array_append(notes, json_array_get(sandbox->notes, i));
	ARRAY_EACH(field, fields)
		json_object_set_new(record, field->name,
		                    field_to_json(field, (const char *)sandbox + field->offset));
	return record;
}

void sandbox_take_record(struct sandbox *sandbox, json_t *record)
{
	ARRAY_EACH(field, fields)
		field_from_json(field, json_object_get(record, field->name),
		                (char *)sandbox + field->offset);
	sandbox_merge_notes(sandbox, json_object_get(record, "notes"));
}

struct sandbox *sandbox_from_record(struct fleet *fleet, const char *id, json_t *record)
{
	struct sandbox *sandbox = sandbox_new(fleet, id);

	sandbox_take_record(sandbox, record);
	record_to_list(json_object_get(record, "env"), &sandbox->own_env);
	sandbox->info.level = record_level(record);
	sandbox->is_stored = true;
	sandbox->files = FILES_OWN;
	return sandbox;
}
