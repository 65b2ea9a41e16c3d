#include "kube/yaml.h"

#include <yaml.h>

#include "base/alloc.h"
#include "base/fd.h"

#define FILE_MAX (4 * MIB)
#define DEPTH_MAX 64

struct reading {
	yaml_document_t document;
	size_t values; /* an alias counts each time that it is used */
	size_t line;
	const char *problem;
};

static struct span text_of(const yaml_node_t *node)
{
	return (struct span){ (const char *)node->data.scalar.value, node->data.scalar.length };
}

static json_t *from_scalar(const yaml_node_t *node)
{
	struct span text = text_of(node);

	if (node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
		return json_text(text);
	if (text.len == 0 || span_is(text, "~"))
		return json_null();
	/* Numbers, true, false and null are spelled as in JSON. */
	return json_loadb(text.data, text.len, JSON_DECODE_ANY, NULL) ?: json_text(text);
}

static json_t *refuse(struct reading *reading, const yaml_node_t *node, const char *problem)
{
	reading->line = node->start_mark.line;
	reading->problem = problem;
	return NULL;
}

static json_t *convert(struct reading *reading, int index, int depth);

static json_t *from_sequence(struct reading *reading, const yaml_node_t *node, int depth)
{
	AUTO_JSON json_t *array = json_array();

	for (const yaml_node_item_t *item = node->data.sequence.items.start;
	     item < node->data.sequence.items.top; item++)
		if (json_array_append_new(array, convert(reading, *item, depth + 1)) < 0)
			return NULL;
	return TAKE_PTR(array);
}

static json_t *from_mapping(struct reading *reading, const yaml_node_t *node, int depth)
{
	AUTO_JSON json_t *object = json_object();

	for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
	     pair < node->data.mapping.pairs.top; pair++) {
		const yaml_node_t *key = yaml_document_get_node(&reading->document, pair->key);

		if (key->type != YAML_SCALAR_NODE)
			return refuse(reading, key, "a key must be text");

		AUTO_FREE char *name = span_dup(text_of(key));
		if (json_object_get(object, name))
			return refuse(reading, key, "this key is there twice");
		if (json_object_set_new(object, name, convert(reading, pair->value, depth + 1)) < 0)
			return NULL;
	}
	return TAKE_PTR(object);
}

static json_t *convert(struct reading *reading, int index, int depth)
{
	const yaml_node_t *node = yaml_document_get_node(&reading->document, index);

	if (depth > DEPTH_MAX || ++reading->values > JSON_VALUES_MAX)
		return refuse(reading, node, "there are too many values, or they are too deep");
	if (node->type == YAML_SCALAR_NODE)
		return from_scalar(node);
	return node->type == YAML_SEQUENCE_NODE ? from_sequence(reading, node, depth)
	                                        : from_mapping(reading, node, depth);
}

static json_t *parse(struct reading *reading, const char *text, size_t len)
{
	yaml_parser_t parser;
	json_t *top = NULL;

	if (!yaml_parser_initialize(&parser))
		abort();
	yaml_parser_set_input_string(&parser, (const unsigned char *)text, len);
	if (yaml_parser_load(&parser, &reading->document)) {
		top = yaml_document_get_root_node(&reading->document) ? convert(reading, 1, 0)
		                                                      : json_object();
		yaml_document_delete(&reading->document);
	} else {
		reading->line = parser.problem_mark.line;
		reading->problem = parser.problem;
	}
	yaml_parser_delete(&parser);
	return top;
}

int yaml_read_file(const char *path, json_t **out, struct error *err)
{
	struct reading reading = { 0 };
	AUTO_BUF struct buf text = { 0 };
	int r = file_read(AT_FDCWD, path, &text, FILE_MAX);

	if (r < 0)
		return error_sys(err, r, "cannot read %s", path);

	const char *bytes = buf_string(&text);
	AUTO_JSON json_t *top = parse(&reading, bytes, buf_len(&text));
	if (!json_is_object(top))
		return error_set(err, -EBADMSG, "%s:%zu: %s", path, reading.line + 1,
		                 reading.problem ?: "it must be a mapping of names to values");
	*out = TAKE_PTR(top);
	return 0;
}
