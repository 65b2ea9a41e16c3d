#include "cli/config.h"

#include "base/alloc.h"
#include "base/text.h"
#include "cli/profiles.h"
#include "policy/document.h"

static int take_value(struct invocation *invocation, const char **out, const struct node *node,
                      struct error *err)
{
	json_t *value = node->value;

	if (json_is_object(value) || json_is_array(value) || json_is_null(value) ||
	    span_has(json_span(value), '\0'))
		return error_set(err, -EINVAL, "\"%s\" takes one value, as its flag does",
		                 node->key);
	strv_push(&invocation->config_values, json_is_string(value)
	                                              ? xstrdup(json_string_value(value))
	                                              : json_dumps(value, JSON_ENCODE_ANY));
	*out = *out ?: invocation->config_values.items[invocation->config_values.count - 1];
	json_object_set(invocation->config->passed_over, node->key, json_true());
	return 0;
}

static int take_member(struct invocation *invocation, const struct syntax *syntax,
                       const struct node *node, struct error *err)
{
	const char *guess = NULL;

	if (strcmp(node->key, "policy") == 0)
		return take_value(invocation, &invocation->config_policy, node, err);
	for (const struct own_option *option = syntax->options; option->name; option++) {
		if (strcmp(option->name, node->key) == 0 && option->value != syntax->config)
			return take_value(invocation, option->value, node, err);
		if (text_distance(span_of(option->name), span_of(node->key)) <= 2 &&
		    option->value != syntax->config)
			guess = option->name;
	}
	return guess && !policy_find_field(span_of(node->key))
	               ? error_set(err, -EINVAL, "unknown key \"%s\"; did you mean \"%s\"?",
	                           node->key, guess)
	               : 0;
}

int config_read(struct invocation *invocation, const struct syntax *syntax, const char *path,
                struct error *err)
{
	struct document *document = invocation->config = NEW(struct document);

	if (policy_file_read(document, path, err) < 0)
		return err->code;
	document->passed_over = json_object();
	for (struct node member = { 0 }; node_next(&document->top, &member);) {
		if (take_member(invocation, syntax, &member, err) < 0) {
			AUTO_FREE char *place = document_place(document, &member);

			error_prefix(err, "%s", place);
			return err->code;
		}
	}
	return 0;
}
