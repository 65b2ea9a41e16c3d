/* Records. */
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/linux.h"
#include "base/text.h"
#include "layers/store_internal.h"

#define RECORD_FORMAT 1
/* The same, with a level: a hutch that knows of none must not run it behind a weaker wall. */
#define RECORD_FORMAT_WITH_LEVEL 2
#define LEVEL_MAX 2
#define RECORD_BYTES_MAX (4 * MIB)

enum field_kind {
	TEXT,
	LIST,
	NUMBER
};

#define FIELD(name, kind)                                                                          \
	{                                                                                          \
#name, kind, offsetof(struct template_record, name)                                \
	}

static const struct field {
	const char *name;
	enum field_kind kind;
	size_t offset;
} fields[] = {
	FIELD(created_ms, NUMBER),   FIELD(source, TEXT),
	FIELD(layers, LIST),         FIELD(env, LIST),
	FIELD(user, TEXT),           FIELD(workdir, TEXT),
	FIELD(entrypoint, LIST),     FIELD(command, LIST),
	FIELD(start_command, TEXT),  FIELD(ready_command, TEXT),
	FIELD(warm_modules, LIST),   FIELD(cpu_millis, NUMBER),
	FIELD(memory_bytes, NUMBER),
};

static void *place_of(const struct template_record *record, const struct field *field)
{
	return (char *)record + field->offset;
}

void template_record_done(struct template_record *record)
{
	ARRAY_EACH(field, fields) {
		if (field->kind == TEXT)
			free(*(char **)place_of(record, field));
		else if (field->kind == LIST)
			strv_done(place_of(record, field));
	}
	*record = (struct template_record){ 0 };
}

static json_t *field_to_json(const struct field *field, const void *place)
{
	const struct strv *list = place;

	if (field->kind == NUMBER)
		return json_integer(*(const json_int_t *)place);
	if (field->kind == TEXT)
		return *(char *const *)place ? json_text(span_of(*(char *const *)place))
		                             : json_null();
	json_t *array = json_array();
	for (size_t i = 0; i < list->count; i++)
		json_array_append_new(array, json_text(span_of(list->items[i])));
	return array;
}

static bool field_from_json(const struct field *field, const json_t *value, void *place)
{
	const json_t *item;
	size_t i;

	if (field->kind == NUMBER) {
		*(uint64_t *)place = (uint64_t)json_integer_value(value);
		return json_is_integer(value);
	}
	if (field->kind == TEXT) {
		*(char **)place = json_is_string(value) ? span_dup(json_span(value)) : NULL;
		return json_is_string(value) || json_is_null(value);
	}
	json_array_foreach(value, i, item) {
		if (!json_is_string(item))
			return false;
		strv_add(place, json_string_value(item));
	}
	return json_is_array(value);
}

static int record_parse(struct span text, struct template_record *out, struct error *err)
{
	AUTO_JSON json_t *object = NULL;
	int r = json_parse_object(text, 0, &object, err);

	if (r < 0)
		return r;
	json_int_t level = json_integer_value(json_object_get(object, "level"));
	int format = level ? RECORD_FORMAT_WITH_LEVEL : RECORD_FORMAT;
	if (json_integer_value(json_object_get(object, "format")) != format)
		return error_set(err, -ENOTSUP, "it is not in format %d", format);
	if (level < 0 || level > LEVEL_MAX)
		return error_set(err, -ENOTSUP, "it needs a level that this version does not have");
	out->level = (int)level;
	ARRAY_EACH(field, fields) {
		if (!field_from_json(field, json_object_get(object, field->name),
		                     place_of(out, field)))
			return error_set(err, -EINVAL, "its '%s' is damaged", field->name);
	}
	for (size_t i = 0; i < out->layers.count; i++)
		if (!layer_id_is_valid(out->layers.items[i]))
			return error_set(err, -EINVAL, "its 'layers' is damaged");
	return 0;
}

int record_read(const struct template_store *store, const char *id, struct template_record *out,
                struct error *err)
{
	AUTO_FREE char *path = xformat(STORE_RECORDS "/%s", id);
	AUTO_BUF struct buf text = { 0 };
	bool is_id = strlen(id) == RECORD_ID_SIZE - 1 && !id[strspn(id, ALPHABET_HEX "-")];
	int r = is_id ? file_read(store->fd, path, &text, RECORD_BYTES_MAX) : -ENOENT;

	if (r < 0)
		return error_sys(err, r, "cannot read %s/%s", store->path, path);
	snprintf(out->id, sizeof(out->id), "%s", id);
	if ((r = record_parse(buf_span(&text), out, err)) < 0)
		error_prefix(err, "cannot use %s/%s", store->path, path);
	return r;
}

int record_open_locked(const struct template_store *store, const char *id,
                       struct template_handle *out, struct error *err)
{
	AUTO_FREE char *path = xformat(STORE_RECORDS "/%s", id);
	const struct strv *layers = &out->record.layers;
	int r = record_read(store, id, &out->record, err);

	if (r < 0)
		return r;
	if ((out->lock_fd = store_lock(store, path, LOCK_SH)) < 0)
		return error_sys(err, out->lock_fd, "cannot lock %s/%s", store->path, path);
	for (size_t i = 0; i < layers->count; i++) {
		/* Overlayfs refuses a layer twice, and the upper one hides all of the lower. */
		const struct strv above = { layers->items + i + 1, layers->count - i - 1 };

		if (!strv_has(&above, layers->items[i]))
			strv_push(&out->layer_paths, xformat("%s/" STORE_LAYERS "/%s/" LAYER_TREE,
			                                     store->path, layers->items[i]));
	}
	return 0;
}

int template_open_record(const struct template_store *store, const char *id,
                         struct template_handle *out, struct error *err)
{
	AUTO_CLOSE int lock_fd = store_lock(store, ".", LOCK_SH);

	*out = (struct template_handle){ .name = xstrdup(id), .lock_fd = -1 };
	if (lock_fd < 0)
		return error_sys(err, lock_fd, "cannot lock %s", store->path);
	return record_open_locked(store, id, out, err);
}

void template_done(struct template_handle *handle)
{
	if (handle->name)
		fd_close(&handle->lock_fd);
	free(TAKE_PTR(handle->name));
	template_record_done(&handle->record);
	strv_done(&handle->layer_paths);
}

/* What could not be read back is not written. */
static int record_format(const struct template_record *record, struct buf *out, struct error *err)
{
	AUTO_JSON json_t *object =
		record->level ? json_pack("{si si}", "format", RECORD_FORMAT_WITH_LEVEL, "level",
	                                  record->level)
			      : json_pack("{si}", "format", RECORD_FORMAT);
	AUTO_TEMPLATE_RECORD struct template_record reread = { 0 };

	if (record->layers.count > TEMPLATE_LAYERS_MAX)
		return error_set(err, -E2BIG, "it has %zu layers, and the most is %d",
		                 record->layers.count, TEMPLATE_LAYERS_MAX);
	ARRAY_EACH(field, fields)
		json_object_set_new(object, field->name,
		                    field_to_json(field, place_of(record, field)));
	json_add(out, object);
	buf_add_u8(out, '\n');
	if (buf_len(out) > RECORD_BYTES_MAX)
		return error_set(err, -E2BIG, "its settings take more than %llu MiB",
		                 RECORD_BYTES_MAX / MIB);
	return record_parse(buf_span(out), &reread, err);
}

void template_new_id(char id[RECORD_ID_SIZE])
{
	text_random(id, RECORD_ID_SIZE, ALPHABET_HEX);
	id[8] = id[13] = id[18] = id[23] = '-';
	id[14] = '4'; /* the version and variant */
	id[19] = '8';
}

int template_save_unnamed(const struct template_store *store, struct template_record *record,
                          struct template_handle *out, struct error *err)
{
	AUTO_BUF struct buf text = { 0 };

	if (!record->id[0])
		template_new_id(record->id);
	record->created_ms = clock_unix_ms();
	*out = (struct template_handle){ .name = xstrdup(record->id), .lock_fd = -1 };

	int r = record_format(record, &text, err);
	if (r < 0)
		return r;

	AUTO_CLOSE int lock_fd = store_lock(store, ".", LOCK_SH);
	r = lock_fd < 0 ? lock_fd : store_write(store, STORE_RECORDS, record->id, buf_span(&text));
	if (r < 0)
		return error_sys(err, r, "cannot write to %s", store->path);
	return record_open_locked(store, record->id, out, err);
}

/* A pin is a hard link, which collection sees in the record's count of links. */
int template_pin(const struct template_store *store, const char *record_id, int dir_fd,
                 const char *name, struct error *err)
{
	AUTO_FREE char *path = xformat(STORE_RECORDS "/%s", record_id);

	if ((unlinkat(dir_fd, name, 0) < 0 && errno != ENOENT) ||
	    linkat(store->fd, path, dir_fd, name, 0) < 0)
		return error_errno(err, "cannot keep %s/%s from removal", store->path, path);
	return 0;
}

uint64_t template_measure(const struct template_store *store, const struct template_record *record)
{
	uint64_t total = 0;

	for (size_t i = 0; i < record->layers.count; i++) {
		const struct strv below = { record->layers.items, i };
		const char *id = record->layers.items[i];

		total += strv_has(&below, id) ? 0 : layer_measure(store, id);
	}
	return total;
}
