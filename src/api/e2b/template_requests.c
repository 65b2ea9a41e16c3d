#include "api/e2b/template_requests.h"

#include "api/e2b/handlers.h"
#include "base/alloc.h"
#include "sandbox/templates.h"

#define TAGS_MAX 32
#define TAG_LEN_MAX 100
#define TAG_ALPHABET "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

int template_worker_submit(struct job *work, struct error *err)
{
	static struct worker *worker;
	int r = worker ? 0 : worker_new(&worker);

	if (r < 0)
		return error_sys(err, r, "cannot start a thread");
	worker_submit(worker, work);
	return 0;
}

int template_check_members(json_t *body, const char *const *known, struct error *err)
{
	const char *key;
	json_t *value;

	json_object_foreach(body, key, value) {
		const char *const *name = known;

		while (*name && strcmp(*name, key) != 0)
			name++;
		if (!*name && !json_is_null(value))
			return error_set(err, -EINVAL,
			                 "hutch does not support `%.100s` here; leave it out", key);
	}
	return 0;
}

int template_add_tag(struct span name, const char *text, struct strv *names, struct error *err)
{
	const char *colon = strrchr(text, ':'), *tag = colon ? colon + 1 : text;

	if (colon && !span_equal(name, (struct span){ text, (size_t)(colon - text) }))
		return error_set(err, -EINVAL, "'%.200s' is not a tag of the template '%.*s'", text,
		                 SPAN_SHOWN(name));
	if (!tag[0] || tag[strspn(tag, TAG_ALPHABET)] || strlen(tag) > TAG_LEN_MAX)
		return error_set(err, -EINVAL,
		                 "'%.200s' is not a tag: 1 to %d letters, digits and ._-", text,
		                 TAG_LEN_MAX);

	AUTO_FREE char *stored = client_template_name(name, tag), *checked = NULL;
	int r = template_name_parse(stored, &checked, err);
	if (r == 0 && !strv_has(names, stored))
		strv_add(names, stored);
	return r;
}

int template_add_tags(struct span name, const json_t *tags, struct strv *names, struct error *err)
{
	const json_t *tag;
	size_t i;
	int r = 0;

	if ((tags && !json_is_null(tags) && !json_is_array(tags)) ||
	    json_array_size(tags) > TAGS_MAX)
		return error_set(err, -EINVAL, "tags must be a list of at most %d", TAGS_MAX);
	json_array_foreach(tags, i, tag) {
		if (!json_is_string(tag) || span_has(json_span(tag), '\0'))
			return error_set(err, -EINVAL, "each tag must be a string without NUL");
		if ((r = template_add_tag(name, json_string_value(tag), names, err)) < 0)
			break;
	}
	return r;
}

const char *template_tag_of(const char *name)
{
	const char *tag = strrchr(name, ':') + 1;

	return strcmp(tag, "latest") == 0 ? CLIENT_DEFAULT_TAG : tag;
}

json_t *template_describe_tags(const struct strv *names)
{
	json_t *tags = json_array();

	for (size_t i = 0; i < names->count; i++)
		json_array_append_new(tags, json_string(template_tag_of(names->items[i])));
	return tags;
}

int template_query_number(struct span query, const char *name, uint64_t *out, struct error *err)
{
	AUTO_FREE char *text = NULL;

	if (http_query(query, name, &text) && (!text || span_to_u64(span_of(text), out)))
		return 0;
	return error_set(err, -EINVAL, "%s must be a whole number", name);
}

int template_query_limit(struct span query, uint64_t *out, struct error *err)
{
	*out = TEMPLATE_PAGE_MAX;
	if (template_query_number(query, "limit", out, err) < 0 || *out == 0 ||
	    *out > TEMPLATE_PAGE_MAX)
		return error_set(err, -EINVAL, "limit must be from 1 to %d", TEMPLATE_PAGE_MAX);
	return 0;
}

const char *template_status_of(enum build_state state)
{
	static const char *const words[] = { [BUILD_WAITING] = "waiting",
		                             [BUILD_RUNNING] = "building",
		                             [BUILD_READY] = "ready",
		                             [BUILD_FAILED] = "error" };

	return words[state];
}

/* Rounded up. With no limit at all, it is 0. */
static json_int_t in_units(uint64_t chosen, uint64_t ceiling, uint64_t unit)
{
	uint64_t value = MIN(chosen ?: UNLIMITED, ceiling);

	return value == UNLIMITED ? 0 : (json_int_t)((value + unit - 1) / unit);
}

json_t *template_describe_build(const struct build_info *info, const struct limits *ceiling)
{
	const struct time_text updated = clock_format(info->ended_ms ?: info->created_ms);

	return json_pack("{s:s, s:s, s:s, s:s, s:s*, s:I, s:I, s:I, s:s}", "buildID", info->id,
	                 "status", template_status_of(info->state), "createdAt",
	                 clock_format(info->created_ms).text, "updatedAt", updated.text,
	                 "finishedAt", info->ended_ms ? updated.text : NULL, "cpuCount",
	                 in_units(info->cpu_millis, ceiling->of[LIMIT_CPUS], 1000), "memoryMB",
	                 in_units(info->memory_bytes, ceiling->of[LIMIT_MEMORY], MIB), "diskSizeMB",
	                 in_units(0, ceiling->of[LIMIT_DISK], MIB), "envdVersion", ENVD_VERSION);
}
