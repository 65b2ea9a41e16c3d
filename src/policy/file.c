#include "policy/file.h"

#include <stdio.h>

#include "base/alloc.h"

#define POLICY_FORMAT 1

struct walk {
	struct policy *policy;
	const struct document *document;
	policy_visitor *visit;
	void *context;
	const struct policy_field *field;
	struct node at; /* what an error would be about */
};

/* An error about a member of an object names its key, in quotes. */
static void find_culprit(struct walk *walk, const struct node *object, const struct error *err)
{
	for (struct node member = { 0 }; node_next(object, &member);) {
		AUTO_FREE char *label = xformat("\"%s\": ", member.key);

		if (strstr(err->text, label))
			walk->at = member;
	}
}

static int give(struct walk *walk, const char *text, json_t *object, struct error *err)
{
	struct policy *policy = walk->policy;
	AUTO_FREE char *place = document_place(walk->document, &walk->at);
	const char *outer_place = TAKE(policy->place, place);
	int r = walk->visit(policy, &(struct policy_entry){ walk->field, text, object },
	                    walk->context, err);

	policy->place = outer_place;
	return r;
}

static int visit_scalar(struct walk *walk, const struct node *node, struct error *err)
{
	const struct policy_field *field = walk->field;
	json_t *value = node->value;
	char number[64];

	walk->at = *node;
	if (json_is_string(value))
		return give(walk, json_string_value(value), NULL, err);
	if (json_is_object(value) && field->set_object) {
		int r = give(walk, NULL, value, err);

		if (r < 0)
			find_culprit(walk, node, err);
		return r;
	}
	if (field->shape == FIELD_SWITCH)
		return json_is_boolean(value)
		               ? give(walk, json_is_true(value) ? "true" : "false", NULL, err)
		               : error_set(err, -EINVAL, "must be true or false");
	if (!json_is_number(value) ||
	    (field->shape != FIELD_SINGLE && !span_ends_with(span_of(field->value_name), "PORT")))
		return error_set(err, -EINVAL, "must be %s of the form \"%s\"",
		                 field->shape == FIELD_LIST ? "a list of strings" : "a string",
		                 field->value_name);
	snprintf(number, sizeof(number), "%.15g", json_number_value(value));
	return give(walk, number, NULL, err);
}

static int visit_variable(struct walk *walk, const struct node *node, struct error *err)
{
	walk->at = *node;
	if (!json_is_string(node->value) || strchr(node->key, '='))
		return error_set(err, -EINVAL,
		                 "'%s' must be a name without '=', set to a string in quotes",
		                 node->key);
	AUTO_FREE char *assignment = xformat("%s=%s", node->key, json_string_value(node->value));
	return give(walk, assignment, NULL, err);
}

static int visit_value(struct walk *walk, const struct node *node, struct error *err)
{
	const struct policy_field *field = walk->field;
	bool is_map = json_is_object(node->value) && strcmp(field->name, "env") == 0;
	int r = policy_check_user(walk->policy, field, err);

	if (r < 0)
		return r;
	if (!is_map && (!json_is_array(node->value) || field->shape != FIELD_LIST))
		return visit_scalar(walk, node, err);
	/* An empty list never means "everything". */
	if (json_array_size(node->value) == 0 && span_ends_with(span_of(field->name), "allow"))
		return give(walk, "none", NULL, err);
	for (struct node item = { 0 }; r == 0 && node_next(node, &item);)
		r = is_map ? visit_variable(walk, &item, err) : visit_scalar(walk, &item, err);
	return r;
}

static int refuse_key(const char *key, struct error *err)
{
	const struct policy_field *guess = policy_guess_field(span_of(key));

	if (guess)
		return error_set(err, -EINVAL, "unknown key \"%s\"; did you mean \"%s\"?", key,
		                 guess->name);
	return error_set(err, -EINVAL,
	                 "unknown key \"%s\"; the keys are the policy flags of --help", key);
}

static int visit_member(struct walk *walk, const struct node *node, struct error *err)
{
	walk->at = *node;
	if (strcmp(node->key, "$schema") == 0 ||
	    json_object_get(walk->document->passed_over, node->key))
		return 0;
	if (strcmp(node->key, "version") == 0) {
		if (json_number_value(node->value) == POLICY_FORMAT)
			return 0;
		return error_set(
			err, -ENOTSUP,
			"\"version\" must be %d, without quotes, for this version of hutch",
			POLICY_FORMAT);
	}
	walk->field = policy_find_field(span_of(node->key));
	if (!walk->field)
		return refuse_key(node->key, err);

	int r = visit_value(walk, node, err);
	if (r < 0)
		error_prefix(err, "\"%s\"", node->key);
	return r;
}

/* The version decides what the keys mean, and a file wins over the profile that it builds on. */
static int pass_of(const char *key)
{
	return strcmp(key, "version") == 0 ? 0 : strcmp(key, "profile") == 0 ? 1 : 2;
}

int policy_visit_document(struct policy *policy, const struct document *document,
                          policy_visitor *visit, void *context, struct error *err)
{
	struct walk walk = { policy, document, visit, context };
	int r = 0;

	for (int pass = 0; pass <= 2; pass++)
		for (struct node member = { 0 }; r == 0 && node_next(&document->top, &member);)
			if (pass_of(member.key) == pass)
				r = visit_member(&walk, &member, err);
	if (r < 0) {
		AUTO_FREE char *place = document_place(document, &walk.at);

		error_prefix(err, "%s", place);
	}
	return r;
}

static int apply_entry(struct policy *policy, const struct policy_entry *entry, void *context,
                       struct error *err)
{
	const struct policy_field *field = entry->field;

	return entry->text ? field->set(policy, field->variant, entry->text, err)
	                   : field->set_object(policy, field->variant, entry->object, err);
}

int policy_apply_document(struct policy *policy, const struct document *document, struct error *err)
{
	return policy_visit_document(policy, document, apply_entry, NULL, err);
}

int policy_apply_json(struct policy *policy, struct span text, struct error *err)
{
	AUTO_DOCUMENT struct document document;
	int r = document_parse(&document, "the policy", text, err);

	return r < 0 ? r : policy_apply_document(policy, &document, err);
}
