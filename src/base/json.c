#include "base/json.h"

#include "base/text.h"

#define ONE_LINE (JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15))

/* A parsed value takes a hundred times the room of the shortest text for it. */
static bool has_too_many_values(struct span text)
{
	size_t count = 0;
	bool in_string = false;

	for (size_t i = 0; i < text.len; i++) {
		char byte = text.data[i];

		if (in_string && byte == '\\')
			i++;
		else if (byte == '"')
			in_string = !in_string;
		else if (!in_string)
			count += byte == ',' || byte == '[' || byte == '{';
	}
	return count > JSON_VALUES_MAX;
}

int json_parse_object(struct span text, size_t flags, json_t **out, struct error *err)
{
	json_error_t problem;

	if (has_too_many_values(text))
		return error_set(err, -E2BIG, "the JSON has more than %d values", JSON_VALUES_MAX);

	AUTO_JSON json_t *value = json_loadb(text.data ? text.data : "", text.len,
	                                     flags | JSON_REJECT_DUPLICATES, &problem);

	if (!value)
		return error_set(err, -EINVAL, "bad JSON at line %d, column %d: %s", problem.line,
		                 problem.column, problem.text);
	if (!json_is_object(value))
		return error_set(err, -EINVAL, "the JSON must be an object, in braces");
	*out = TAKE_PTR(value);
	return 0;
}

json_t *json_text(struct span bytes)
{
	AUTO_BUF struct buf valid = { 0 };

	text_add_utf8(&valid, bytes);
	return json_stringn_nocheck(buf_span(&valid).data, buf_len(&valid));
}

struct span json_span(const json_t *string)
{
	return (struct span){ json_string_value(string), json_string_length(string) };
}

static int add_piece(const char *data, size_t len, void *out)
{
	buf_add(out, (struct span){ data, len });
	return 0;
}

void json_add(struct buf *out, const json_t *value)
{
	json_dump_callback(value, add_piece, out, ONE_LINE);
}

void json_add_ascii(struct buf *out, const json_t *value)
{
	json_dump_callback(value, add_piece, out, ONE_LINE | JSON_ENSURE_ASCII);
}

const char *json_get_string(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

void json_add_quoted(struct buf *out, struct span bytes)
{
	buf_add_u8(out, '"');
	while (bytes.len > 0) {
		size_t plain = 0;

		while (plain < bytes.len && bytes.data[plain] >= ' ' && bytes.data[plain] <= '~' &&
		       bytes.data[plain] != '"' && bytes.data[plain] != '\\')
			plain++;
		buf_add(out, span_head(bytes, plain));
		if (plain < bytes.len)
			buf_format(out, "\\u%04x", (uint8_t)bytes.data[plain]);
		bytes = span_after(bytes, plain + 1);
	}
	buf_add_u8(out, '"');
}
