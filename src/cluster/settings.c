#include "cluster/settings.h"

#include <fnmatch.h>

#include "base/alloc.h"
#include "base/path.h"
#include "base/text.h"
#include "kube/yaml.h"
#include "policy/policy.h"
#include "policy/quantity.h"

#define SETTINGS_FORMAT 1
#define NAME_MAX_BYTES 24
/* The SDKs give up after 60, and would not hear why. */
#define START_TIMEOUT_S 50
#define NAME_CHARS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define IMAGE_CHARS NAME_CHARS "ABCDEFGHIJKLMNOPQRSTUVWXYZ._/:@"
#define IMAGE_MAX_BYTES 400

enum shape {
	TEXT,
	FLAG,
	COUNT,
	SHARE,
	QUANTITY,
	TEXTS,
	VARIABLES,
	LIST,
	OBJECT,
};

static const char *const shape_names[] = {
	[TEXT] = "text",
	[FLAG] = "true or false",
	[COUNT] = "a whole number, from 0",
	[SHARE] = "a number from 0 to 1",
	[QUANTITY] = "a number, or a size such as 512M",
	[TEXTS] = "a list of texts",
	[VARIABLES] = "a mapping of names to texts",
	[LIST] = "a list",
	[OBJECT] = "a mapping",
};

struct field {
	const char *name;
	enum shape shape;
};

static const struct field top_fields[] = {
	{ "version", COUNT },      { "name", TEXT },
	{ "namespace", TEXT },     { "context", TEXT },
	{ "image", TEXT },         { "owner", TEXT },
	{ "servers", LIST },       { "clusterRanges", TEXTS },
	{ "unfenced", FLAG },      { "clientImages", TEXTS },
	{ "startTimeout", COUNT }, { "defaults", OBJECT },
	{ "templates", OBJECT },   { 0 },
};

static const struct field template_fields[] = {
	{ "image", TEXT },
	{ "pool", COUNT },
	{ "cpus", QUANTITY },
	{ "memory", QUANTITY },
	{ "cpuRequest", SHARE },
	{ "memoryRequest", SHARE },
	{ "user", TEXT },
	{ "workdir", TEXT },
	{ "env", VARIABLES },
	{ "start", TEXT },
	{ "ready", TEXT },
	{ "keep", TEXTS },
	{ "storage", FLAG },
	{ "storageClassName", TEXT },
	{ "root", FLAG },
	{ "hostUsers", FLAG },
	{ "runtimeClassName", TEXT },
	{ "priorityClassName", TEXT },
	{ "imagePullPolicy", TEXT },
	{ "imagePullSecrets", LIST },
	{ "nodeSelector", OBJECT },
	{ "tolerations", LIST },
	{ "affinity", OBJECT },
	{ 0 },
};

bool settings_flag(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

static bool has_only_texts(json_t *value)
{
	const char *key;
	json_t *item;
	size_t i, others = 0;

	json_array_foreach(value, i, item)
		others += !json_is_string(item);
	json_object_foreach(value, key, item)
		others += !json_is_string(item) || strchr(key, '=');
	return others == 0;
}

static bool has_shape(json_t *value, enum shape shape)
{
	double number = json_number_value(value);
	const bool fits[] = {
		[TEXT] = json_string_length(value) > 0,
		[FLAG] = json_is_boolean(value),
		[COUNT] = json_is_integer(value) && number >= 0,
		[SHARE] = json_is_number(value) && number >= 0 && number <= 1,
		[QUANTITY] = json_is_number(value) || json_is_string(value),
		[TEXTS] = json_is_array(value) && has_only_texts(value),
		[VARIABLES] = json_is_object(value) && has_only_texts(value),
		[LIST] = json_is_array(value),
		[OBJECT] = json_is_object(value),
	};

	return fits[shape];
}

static int check_field(const struct field *fields, const char *key, json_t *value,
                       struct error *err)
{
	const char *guess = NULL;

	for (const struct field *field = fields; field->name; field++) {
		if (strcmp(field->name, key) == 0)
			return has_shape(value, field->shape)
			               ? 0
			               : error_set(err, -EINVAL, "`%s` must be %s", key,
			                           shape_names[field->shape]);
		if (text_distance(span_of(field->name), span_of(key)) <= 2)
			guess = field->name;
	}
	return error_set(err, -EINVAL, "there is no field `%s`; %s%s%s", key,
	                 guess ? "did you mean `" : "docs/kubernetes.md lists them", guess ?: "",
	                 guess ? "`?" : "");
}

/* A field that is null is as good as absent, which suits Helm's way of unsetting a value. */
static int check_fields(const struct field *fields, json_t *object, struct error *err)
{
	const char *key;
	json_t *value;
	void *next;

	if (!json_is_object(object))
		return error_set(err, -EINVAL, "it must be %s", shape_names[OBJECT]);
	json_object_foreach_safe(object, next, key, value)
	{
		if (json_is_null(value))
			json_object_del(object, key);
		else if (check_field(fields, key, value, err) < 0)
			return err->code;
	}
	return 0;
}

static int read_limit(json_t *template, enum limit limit, uint64_t *out, struct error *err)
{
	json_t *value = json_object_get(template, limit_name(limit));
	AUTO_FREE char *number = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));

	*out = 0;
	return value ? limit_parse(limit, span_of(json_string_value(value) ?: number), out, err)
	             : 0;
}

uint64_t settings_limit(json_t *template, enum limit limit)
{
	struct error checked_as_it_was_read;
	uint64_t value;

	read_limit(template, limit, &value, &checked_as_it_was_read);
	return value;
}

static int check_kept(json_t *folders, size_t index, struct error *err)
{
	const char *path = json_string_value(json_array_get(folders, index));

	if (path[0] != '/' || !path_is_plain(span_of(path + 1)) || path_within(path, "/etc") ||
	    path_within(path, "/dev") || path_within(path, "/sys") ||
	    strncmp(path, "/.hutch", 7) == 0)
		return error_set(
			err, -EINVAL,
			"`keep` takes plain absolute paths outside /etc, /dev and /sys, not %s",
			path);
	for (size_t i = 0; i < index; i++) {
		const char *other = json_string_value(json_array_get(folders, i));

		if (path_within(path, other) || path_within(other, path))
			return error_set(err, -EINVAL, "in `keep`, %s and %s overlap", other, path);
	}
	return policy_check_guest_path(path, err);
}

/* Completes it from the defaults, which have been completed from ours. */
static int check_template(json_t *template, json_t *defaults, struct error *err)
{
	int r = check_fields(template_fields, template, err);
	uint64_t ignored;

	if (r < 0)
		return r;
	json_object_update_missing(template, defaults);

	json_t *kept = json_object_get(template, "keep");
	for (size_t i = 0; r == 0 && i < json_array_size(kept); i++)
		r = check_kept(kept, i, err);
	if (r == 0 && settings_flag(template, "root") && settings_flag(template, "hostUsers") &&
	    !json_object_get(template, "runtimeClassName"))
		return error_set(
			err, -EPERM,
			"with `root` alone, a guest's root would be the node's; add "
			"`hostUsers: false`, or a `runtimeClassName` such as gVisor's or Kata's");
	return r
	               ?: read_limit(template, LIMIT_CPUS, &ignored, err)
	               ?: read_limit(template, LIMIT_MEMORY, &ignored, err);
}

static int check_templates(json_t *settings, struct error *err)
{
	AUTO_JSON json_t *ours =
		json_pack("{s:f, s:f, s:s, s:[sss], s:b, s:b}", "cpuRequest", 0.1, "memoryRequest",
	                  1.0, "user", "user", "keep", "/home/user", "/code", "/tmp", "storage",
	                  true, "hostUsers", true);
	json_t *defaults = json_object_get(settings, "defaults"), *template;
	const char *name;

	if (check_template(defaults, ours, err) < 0) {
		error_prefix(err, "defaults");
		return err->code;
	}
	json_object_foreach(json_object_get(settings, "templates"), name, template) {
		int r = check_template(template, defaults, err);

		if (r == 0 && !json_object_get(template, "image"))
			r = error_set(err, -EINVAL, "it needs an `image`");
		if (r < 0) {
			error_prefix(err, "the template %s", name);
			return r;
		}
		json_object_set_new(template, "name", json_string(name));
	}
	return 0;
}

int settings_check(json_t *settings, struct error *err)
{
	AUTO_JSON json_t *absent =
		json_pack("{s:i, s:s, s:i, s:{}, s:{}}", "version", SETTINGS_FORMAT, "name",
	                  "hutch", "startTimeout", START_TIMEOUT_S, "defaults", "templates");
	json_t *version = json_object_get(settings, "version");

	if (json_is_integer(version) && json_integer_value(version) != SETTINGS_FORMAT)
		return error_set(err, -ENOTSUP, "this hutch knows only `version: %d`; upgrade it",
		                 SETTINGS_FORMAT);
	if (check_fields(top_fields, settings, err) < 0)
		return err->code;
	json_object_update_missing(settings, absent);

	const char *name = json_get_string(settings, "name");
	if (strlen(name) > NAME_MAX_BYTES || name[strspn(name, NAME_CHARS)] || name[0] == '-' ||
	    span_ends_with(span_of(name), "-"))
		return error_set(
			err, -EINVAL,
			"`name` takes up to %d lower-case letters and digits, with '-' between",
			NAME_MAX_BYTES);
	json_int_t seconds = json_integer_value(json_object_get(settings, "startTimeout"));
	if (seconds < 1 || seconds > START_TIMEOUT_MAX_S)
		return error_set(err, -EINVAL, "`startTimeout` is from 1 to %d seconds",
		                 START_TIMEOUT_MAX_S);
	if (!json_object_get(settings, "image"))
		return error_set(
			err, -EINVAL,
			"it needs `image`, which is hutch's own; deploy/kubernetes/build-image "
			"makes one");
	return settings_check_inner(settings, "", NULL, err) ?: check_templates(settings, err);
}

int settings_check_inner(json_t *settings, const char *what, const char *address, struct error *err)
{
	AUTO_JSON json_t *ranges =
		json_pack("{s:O*}", "inner", json_object_get(settings, "clusterRanges"));
	CLEANUP(network_done) struct network network = { 0 };
	struct destination to = { 0 };

	if (network_from_json(&network, ranges, err) < 0) {
		error_prefix(err, "`clusterRanges`");
		return err->code;
	}
	if (!ip_parse(span_of(address), &to.ip) ||
	    network_refuse_address(&network, NULL, &to, &to.ip, false))
		return 0;
	return error_set(
		err, -EINVAL,
		"%s has the address %s, which looks public, so the gateway would let "
		"sandboxes into the cluster; put the ranges of its Services, pods and nodes "
		"into `clusterRanges`",
		what, address);
}

int settings_read(const char *path, json_t **out, struct error *err)
{
	AUTO_JSON json_t *settings = NULL;

	if (yaml_read_file(path, &settings, err) < 0)
		return err->code;
	if (settings_check(settings, err) < 0) {
		error_prefix(err, "%s", path);
		return err->code;
	}
	*out = TAKE_PTR(settings);
	return 0;
}

static bool is_client_image(json_t *settings, const char *name)
{
	json_t *pattern;
	size_t i;

	if (strlen(name) > IMAGE_MAX_BYTES || name[strspn(name, IMAGE_CHARS)] || strstr(name, ".."))
		return false;
	json_array_foreach(json_object_get(settings, "clientImages"), i, pattern) {
		if (fnmatch(json_string_value(pattern), name, 0) == 0)
			return true;
	}
	return false;
}

json_t *settings_find_template(json_t *settings, const char *name)
{
	json_t *templates = json_object_get(settings, "templates");
	struct span tagged = span_of(name), bare = tagged;

	if (span_take_until(&tagged, ':', &bare) && !span_is(tagged, "default") &&
	    !span_is(tagged, "latest"))
		bare = span_of(name);

	AUTO_FREE char *key = span_dup(bare);
	json_t *found = json_object_get(templates, key);
	/* What the interpreter's SDKs ask for when they are told no name. */
	if (!found && strcmp(key, "code-interpreter-v1") == 0)
		found = json_object_get(templates, "base");
	if (found || !is_client_image(settings, name))
		return json_incref(found);
	found = json_pack("{s:s, s:s}", "name", name, "image", name);
	json_object_update_missing(found, json_object_get(settings, "defaults"));
	return found;
}
