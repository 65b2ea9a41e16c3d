/* Policy files: a JSON object whose keys are the flags' names. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/json.h"
#include "policy/policy.h"

#define POLICY_FORMAT 1

static int set_scalar(struct policy *policy, const struct policy_field *field, json_t *value,
                      struct error *err)
{
	char number[64];

	if (json_is_string(value))
		return policy_set(policy, field, json_string_value(value), err);
	if (json_is_object(value) && field->set_object && field->users & policy->context->user)
		return field->set_object(policy, field->variant, value, err);
	if (field->shape == FIELD_SWITCH)
		return json_is_boolean(value)
		               ? policy_set(policy, field, json_is_true(value) ? "true" : "false",
		                            err)
		               : error_set(err, -EINVAL, "must be true or false");
	if (!json_is_number(value) ||
	    (field->shape != FIELD_SINGLE && !strstr(field->value_name, "PORT")))
		return error_set(err, -EINVAL, "must be %s of the form \"%s\"",
		                 field->shape == FIELD_LIST ? "a list of strings" : "a string",
		                 field->value_name);
	snprintf(number, sizeof(number), "%.15g", json_number_value(value));
	return policy_set(policy, field, number, err);
}

static int set_variables(struct policy *policy, const struct policy_field *field, json_t *object,
                         struct error *err)
{
	const char *name;
	json_t *value;

	json_object_foreach(object, name, value) {
		if (!json_is_string(value) || strchr(name, '='))
			return error_set(err, -EINVAL,
			                 "'%s' must be a name without '=', set to a string", name);
		AUTO_FREE char *assignment = xformat("%s=%s", name, json_string_value(value));
		int r = policy_set(policy, field, assignment, err);
		if (r < 0)
			return r;
	}
	return 0;
}

static int set_value(struct policy *policy, const struct policy_field *field, json_t *value,
                     struct error *err)
{
	if (json_is_object(value) && strcmp(field->name, "env") == 0)
		return set_variables(policy, field, value, err);
	if (!json_is_array(value) || field->shape != FIELD_LIST)
		return set_scalar(policy, field, value, err);
	/* An empty list never means "everything". */
	if (json_array_size(value) == 0 && strcmp(field->name, "allow") == 0)
		return policy_set(policy, field, "none", err);

	int r = 0;
	for (size_t i = 0; r == 0 && i < json_array_size(value); i++)
		r = set_scalar(policy, field, json_array_get(value, i), err);
	return r;
}

static int set_key(struct policy *policy, const char *key, json_t *value, struct error *err)
{
	if (strcmp(key, "version") == 0) {
		if (json_integer_value(value) == POLICY_FORMAT)
			return 0;
		return error_set(err, -ENOTSUP, "\"version\" must be %d for this version of hutch",
		                 POLICY_FORMAT);
	}
	const struct policy_field *field = policy_find_field(span_of(key));
	if (!field) {
		field = policy_guess_field(span_of(key));
		if (field)
			return error_set(err, -EINVAL, "unknown key \"%s\"; did you mean \"%s\"?",
			                 key, field->name);
		return error_set(err, -EINVAL,
		                 "unknown key \"%s\"; the keys are the policy flags of --help",
		                 key);
	}
	int r = set_value(policy, field, value, err);
	if (r < 0)
		error_prefix(err, "\"%s\"", key);
	return r;
}

int policy_apply_json(struct policy *policy, struct span text, struct error *err)
{
	AUTO_JSON json_t *object = NULL;
	const char *key;
	json_t *value;

	span_take_prefix(&text, "\xef\xbb\xbf");
	int r = json_parse_object(text, 0, &object, err);
	if (r < 0)
		return r;
	json_object_foreach(object, key, value) {
		r = set_key(policy, key, value, err);
		if (r < 0)
			return r;
	}
	return 0;
}
