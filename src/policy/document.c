/*
 * Jansson reads strict JSON and forgets where it found a value. So one pass first makes the text
 * strict, keeping every line where it was, and notes the line of each value in the order in which
 * they appear. Jansson keeps that order, which ties its values to the notes.
 */
#include "policy/document.h"

#include "base/alloc.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct scan {
	struct document *document;
	struct span rest;
	struct buf *out;
	unsigned line;
	char last;       /* the first byte of the last token */
	size_t comma_at; /* in `out`, of a comma that directly follows a value; or SIZE_MAX */
};

static void add_code_point(struct buf *out, uint32_t point)
{
	static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	unsigned more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);

	buf_add_u8(out, (uint8_t)(leads[more] | point >> 6 * more));
	while (more-- > 0)
		buf_add_u8(out, (uint8_t)(0x80 | (point >> 6 * more & 0x3f)));
}

static bool take_unit(struct span *in, bool little_endian, uint16_t *out)
{
	if (!span_take_be16(in, out))
		return false;
	*out = little_endian ? __builtin_bswap16(*out) : *out;
	return true;
}

/* What is not valid comes out as UTF-8 that is not either, which Jansson then refuses by line. */
static void add_utf16(struct buf *out, struct span in, bool little_endian)
{
	uint16_t unit, low;

	while (take_unit(&in, little_endian, &unit)) {
		struct span after = in;
		bool is_pair = unit >> 10 == 0x36 && take_unit(&after, little_endian, &low) &&
		               low >> 10 == 0x37;

		add_code_point(out,
		               is_pair ? 0x10000 + ((unit & 0x3ffU) << 10) + (low & 0x3ffU) : unit);
		in = is_pair ? after : in;
	}
	if (in.len > 0)
		buf_add_u8(out, 0xff);
}

/* A policy begins with ASCII, so even without a mark a zero byte gives UTF-16 away. */
static void add_as_utf8(struct buf *out, struct span in)
{
	uint16_t first = 0x101;

	span_take_be16(&(struct span){ in.data, in.len }, &first);
	if (first == 0xfffe || (first & 0xff) == 0)
		add_utf16(out, in, true);
	else if (first == 0xfeff || first >> 8 == 0)
		add_utf16(out, in, false);
	else
		buf_add(out, in);
}

static bool take_line_end(struct scan *scan)
{
	if (!span_take_prefix(&scan->rest, "\r\n") && !span_take_prefix(&scan->rest, "\n") &&
	    !span_take_prefix(&scan->rest, "\r"))
		return false;
	buf_add_u8(scan->out, '\n');
	scan->line++;
	return true;
}

static bool take_space(struct scan *scan)
{
	/* A no-break space comes with text that is copied from a web page. */
	if (!span_take_prefix(&scan->rest, " ") && !span_take_prefix(&scan->rest, "\t") &&
	    !span_take_prefix(&scan->rest, "\xc2\xa0") &&
	    !span_take_prefix(&scan->rest, BYTE_ORDER_MARK))
		return take_line_end(scan);
	buf_add_u8(scan->out, ' ');
	return true;
}

static size_t length_before(struct span text, const char *stops)
{
	size_t len = 0;

	while (len < text.len && !span_has(span_of(stops), text.data[len]))
		len++;
	return len;
}

/* Returns whether there was one, or an error if it never ends. */
static int take_comment(struct scan *scan, struct error *err)
{
	unsigned first_line = scan->line;

	if (span_take_prefix(&scan->rest, "//") || span_take_prefix(&scan->rest, "#")) {
		scan->rest = span_after(scan->rest, length_before(scan->rest, "\r\n"));
		return 1;
	}
	if (!span_take_prefix(&scan->rest, "/*"))
		return 0;
	buf_add_u8(scan->out, ' ');
	while (!span_take_prefix(&scan->rest, "*/")) {
		if (scan->rest.len == 0) {
			scan->line = first_line;
			return error_set(err, -EINVAL, "this comment has no */ to end it");
		}
		if (!take_line_end(scan))
			scan->rest = span_after(scan->rest, 1);
	}
	return 1;
}

static size_t token_length(struct span text)
{
	size_t len = 1;

	if (span_has(SPAN("{}[]:,"), text.data[0]))
		return 1;
	if (text.data[0] != '"')
		return 1 + length_before(span_after(text, 1), "{}[]:,\"/# \t\r\n\xc2\xef");
	while (len < text.len && !span_has(SPAN("\"\r\n"), text.data[len]))
		len += text.data[len] == '\\' ? 2 : 1;
	return MIN(len + 1, text.len);
}

static int take_token(struct scan *scan, struct error *err)
{
	struct document *document = scan->document;
	char first = scan->rest.data[0];
	struct span token;

	if (first == '\'' || span_is(span_head(scan->rest, 2), "\xe2\x80"))
		return error_set(err, -EINVAL,
		                 "JSON takes only plain double quotes, as in \"this\"");
	if (first == '`')
		return error_set(err, -EINVAL, "this is Markdown, not JSON; remove the ``` lines");
	if (first == '\0')
		return error_set(err, -EINVAL, "this is not text; save the file as UTF-8");
	if (document->line_count >= JSON_VALUES_MAX)
		return error_set(err, -E2BIG, "the JSON has more than %d values", JSON_VALUES_MAX);
	if ((first == '}' || first == ']') && scan->comma_at != SIZE_MAX)
		scan->out->data[scan->comma_at] = ' ';
	scan->comma_at =
		first == ',' && !span_has(SPAN("{[:,"), scan->last) ? buf_len(scan->out) : SIZE_MAX;
	/* A member is on the line of its key. */
	if (!span_has(SPAN("}]:,"), first) && scan->last != ':')
		APPEND(document->lines, document->line_count) = scan->line;
	scan->last = first;
	span_take(&scan->rest, token_length(scan->rest), &token);
	buf_add(scan->out, token);
	return 0;
}

static int make_strict(struct scan *scan, struct error *err)
{
	int r = 0;

	while (r >= 0 && scan->rest.len > 0)
		if (!take_space(scan) && (r = take_comment(scan, err)) == 0)
			r = take_token(scan, err);
	if (r >= 0 && scan->document->line_count == 0) {
		scan->line = 1;
		return error_set(err, -EINVAL, "there is no JSON here; an empty policy is {}");
	}
	return MIN(r, 0);
}

static const char *cure_for(const json_error_t *problem)
{
	enum json_error_code code = json_error_code(problem);

	if (code == json_error_invalid_utf8)
		return "; save the file as UTF-8";
	if (code == json_error_premature_end_of_input)
		return "; close each {, [ and \"";
	if (strstr(problem->text, "invalid escape"))
		return "; write a backslash as \\\\";
	if (code != json_error_invalid_syntax || strstr(problem->text, "near ','"))
		return "";
	return "; put text in double quotes, and a comma between entries";
}

static int load(struct scan *scan, struct error *err)
{
	struct document *document = scan->document;
	json_error_t problem;

	document->top.value = json_loadb(buf_span(scan->out).data, buf_len(scan->out),
	                                 JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &problem);
	document->top.lines = document->lines;
	if (!document->top.value) {
		scan->line = (unsigned)MAX(problem.line, 1);
		if (json_error_code(&problem) == json_error_null_character)
			return error_set(err, -EINVAL, "bad JSON: no text may hold \\u0000");
		return error_set(err, -EINVAL, "bad JSON: %s%s", problem.text, cure_for(&problem));
	}
	scan->line = document->lines[0];
	if (!json_is_object(document->top.value))
		return error_set(err, -EINVAL, "the JSON must be an object, in braces");
	return 0;
}

int document_parse(struct document *out, const char *name, struct span bytes, struct error *err)
{
	AUTO_BUF struct buf text = { 0 }, strict = { 0 };

	*out = (struct document){ xstrdup(name) };
	add_as_utf8(&text, bytes);

	struct scan scan = { out, buf_span(&text), &strict, 1, ',', SIZE_MAX };
	int r = make_strict(&scan, err);
	if (r == 0)
		r = load(&scan, err);
	if (r < 0)
		error_prefix(err, "%s, line %u", name, scan.line);
	return r;
}

void document_done(struct document *document)
{
	json_decref(document->passed_over);
	json_decref(document->top.value);
	free(document->name);
	free(document->lines);
	*document = (struct document){ 0 };
}

char *document_place(const struct document *document, const struct node *node)
{
	return xformat("%s, line %u", document->name, *node->lines);
}

/* Jansson limits the depth. */
static size_t count_values(json_t *value)
{
	size_t count = 1, i;
	const char *key;
	json_t *inner;

	json_array_foreach(value, i, inner)
		count += count_values(inner);
	json_object_foreach(value, key, inner)
		count += count_values(inner);
	return count;
}

bool node_next(const struct node *parent, struct node *child)
{
	bool is_first = !child->value;

	child->lines = is_first ? parent->lines + 1 : child->lines + count_values(child->value);
	child->index += !is_first;
	if (!json_is_object(parent->value)) {
		child->value = json_array_get(parent->value, child->index);
		return child->value != NULL;
	}
	void *member = is_first ? json_object_iter(parent->value)
	                        : json_object_iter_next(parent->value,
	                                                json_object_key_to_iter(child->key));
	child->key = json_object_iter_key(member);
	child->value = json_object_iter_value(member);
	return child->value != NULL;
}
