#include "policy/profile.h"

#include <ctype.h>

#include "base/alloc.h"
#include "base/path.h"
#include "base/sha256.h"

#define FILES_MAX 64

int profile_set(struct policy *policy, int variant, const char *value, struct error *err)
{
	if (strchr(value, '/') || span_ends_with(span_of(value), ".json"))
		return error_set(err, -EINVAL, "'%s' is a file, not a name; give it to --policy",
		                 value);
	int r = policy_check_name(value, err);
	if (r < 0)
		return r;
	if (!policy->context->apply_profile)
		return error_set(err, -ENOTSUP, "no profile can be read here");
	if (!policy->profile)
		policy->profile = xstrdup(value);
	return policy->context->apply_profile(policy, value, err);
}

static int add_file(struct policy *policy, struct span path, const char *text, json_t *conditions,
                    struct error *err)
{
	const char *if_secret = json_get_string(conditions, "if-secret");
	bool at_home = span_take_prefix(&path, "~/");
	AUTO_FREE char *given = span_dup(path), *clean = path_resolve("/", given);
	int r = policy_check_guest_path(clean, err);

	if (r < 0)
		return r;
	if (!at_home && given[0] != '/')
		return error_set(err, -EINVAL, "the path must start with / or ~/");
	if (policy->file_count >= FILES_MAX)
		return error_set(err, -E2BIG, "more than %d files", FILES_MAX);

	struct policy_file *file = policy_put_file(policy, clean + at_home, text);
	file->if_secret = if_secret ? xstrdup(if_secret) : NULL;
	file->needs_mounts = json_object_get(conditions, "if-isolation") != NULL;
	return 0;
}

int profile_set_file(struct policy *policy, int variant, const char *value, struct error *err)
{
	struct span text = span_of(value), path;

	if (!span_take_until(&text, '=', &path))
		return error_set(err, -EINVAL, "'%s' is not PATH=TEXT", value);
	return add_file(policy, path, text.data, NULL, err);
}

static int add_lines(struct buf *out, json_t *lines, struct error *err)
{
	for (size_t i = 0; i < json_array_size(lines); i++) {
		const char *line = json_string_value(json_array_get(lines, i));

		if (!line)
			return error_set(err, -EINVAL, "\"text\": each line must be a string");
		buf_format(out, "%s\n", line);
	}
	return 0;
}

static int read_file_key(const char *key, json_t *value, struct buf *text, struct error *err)
{
	bool is_text = strcmp(key, "text") == 0;

	if (strcmp(key, "json") == 0) {
		json_add(text, value);
		buf_add_u8(text, '\n');
		return 0;
	}
	if (is_text && json_is_array(value))
		return add_lines(text, value, err);
	if (strcmp(key, "if-isolation") == 0)
		return span_is(json_span(value), "process")
		               ? 0
		               : error_set(err, -EINVAL, "\"%s\": can only be \"process\"", key);
	if (!is_text && strcmp(key, "path") != 0 && strcmp(key, "if-secret") != 0)
		return error_set(err, -EINVAL,
		                 "\"%s\": unknown key; a file has path, text or json, if-secret "
		                 "and if-isolation",
		                 key);
	if (!json_is_string(value))
		return error_set(err, -EINVAL, "\"%s\": must be a string", key);
	if (is_text)
		buf_add(text, json_span(value));
	return 0;
}

int profile_set_file_object(struct policy *policy, int variant, json_t *object, struct error *err)
{
	json_t *path = json_object_get(object, "path"), *value;
	AUTO_BUF struct buf text = { 0 };
	const char *key;

	json_object_foreach(object, key, value) {
		if (read_file_key(key, value, &text, err) < 0)
			return err->code;
	}
	if (!path || !json_object_get(object, "text") == !json_object_get(object, "json"))
		return error_set(err, -EINVAL, "a file needs a \"path\", and \"text\" or \"json\"");
	return add_file(policy, json_span(path), buf_string(&text), object, err);
}

void profile_note_secret(struct policy *policy, struct span name, bool optional)
{
	AUTO_FREE char *text = span_dup(name);
	struct strv *names = optional ? &policy->optional_secrets : &policy->required_secrets;

	if (!strv_has(names, text))
		strv_add(names, text);
}

static bool is_left_out(const struct policy *policy, const struct secret *secret)
{
	const char *value = env_get(policy->context->env, secret->from ?: secret->name);

	if (!strv_has(&policy->optional_secrets, secret->name) ||
	    strv_has(&policy->required_secrets, secret->name) ||
	    secret->source != SECRET_FROM_VARIABLE)
		return false;
	return !value || !*value || env_get(&policy->env, secret->name);
}

static void drop_unset_secrets(struct policy *policy)
{
	struct secrets *all = &policy->secrets;
	CLEANUP(secrets_done) struct secrets dropped = { 0 };
	size_t kept = 0;

	for (size_t i = 0; i < all->count; i++) {
		if (is_left_out(policy, &all->items[i]))
			APPEND(dropped.items, dropped.count) = all->items[i];
		else
			all->items[kept++] = all->items[i];
	}
	all->count = kept;
}

static void drop_unwanted_files(struct policy *policy)
{
	size_t kept = 0;

	for (size_t i = 0; i < policy->file_count; i++) {
		struct policy_file *file = &policy->files[i];

		if ((file->if_secret && !secrets_find(&policy->secrets, file->if_secret)) ||
		    (file->needs_mounts && policy->level == LEVEL_LANDLOCK))
			policy_file_done(file);
		else
			policy->files[kept++] = *file;
	}
	policy->file_count = kept;
}

/* A repository chooses its folder's name, so it must not be able to choose another's home. */
static char *name_for_project(const struct policy *policy)
{
	const char *profile = policy->profile ?: "home", *cwd = policy->context->cwd;
	AUTO_FREE char *both = xformat("%s:%s", profile, cwd);
	char *name = xformat("%.20s-%.24s-%.16s", profile, path_name(cwd),
	                     sha256_of(span_of(both)).text);

	for (char *at = name; *at; at++)
		if (!isascii(*at) || (!isalnum(*at) && *at != '.' && *at != '-'))
			*at = '_';
	return name;
}

void profile_finish(struct policy *policy)
{
	drop_unset_secrets(policy);
	drop_unwanted_files(policy);
	if (policy->keeps_home && !policy->name)
		policy->name = name_for_project(policy);
}

bool profile_lacks_secret(const struct policy *policy)
{
	for (size_t i = 0; i < policy->optional_secrets.count; i++) {
		const char *name = policy->optional_secrets.items[i];

		if (secrets_find(&policy->secrets, name) || env_get(&policy->env, name))
			return false;
	}
	return policy->optional_secrets.count > 0;
}
