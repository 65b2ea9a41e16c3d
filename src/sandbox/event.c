/*
 * An event can hold a table of a million numbers. A tree of those would take the server a hundred
 * times the room, and round them. So the text is checked as it is copied, and no tree is built.
 */
#include "sandbox/event.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/json.h"

#define STRING "\""
#define OBJECT "{"
#define BOOLEAN "tf"
#define NUMBER "0123456789"
#define ANYTHING NULL

static const struct {
	const char *start;
	enum event_type type;
} types[] = {
	{ "{\"type\":\"number_of_executions\"", EVENT_COUNT },
	{ "{\"type\":\"result\"", EVENT_RESULT },
	{ "{\"type\":\"error\"", EVENT_ERROR },
};

static const struct member {
	enum event_type type;
	const char *name;
	const char *first_bytes; /* what its value may begin with */
	bool required;
} members[] = {
	{ EVENT_COUNT, "execution_count", NUMBER, true },
	{ EVENT_ERROR, "name", STRING, true },
	{ EVENT_ERROR, "value", STRING, true },
	{ EVENT_ERROR, "traceback", STRING, true },
	{ EVENT_RESULT, "is_main_result", BOOLEAN, true },
	{ EVENT_RESULT, "text", STRING },
	{ EVENT_RESULT, "html", STRING },
	{ EVENT_RESULT, "markdown", STRING },
	{ EVENT_RESULT, "svg", STRING },
	{ EVENT_RESULT, "png", STRING },
	{ EVENT_RESULT, "jpeg", STRING },
	{ EVENT_RESULT, "pdf", STRING },
	{ EVENT_RESULT, "latex", STRING },
	{ EVENT_RESULT, "javascript", STRING },
	{ EVENT_RESULT, "json", ANYTHING },
	{ EVENT_RESULT, "data", OBJECT },
	{ EVENT_RESULT, "chart", OBJECT },
	{ EVENT_RESULT, "extra", OBJECT },
};

/* What has been read, up to `in`, is copied in one piece: at the end, or where it must change. */
struct copier {
	struct span in, uncopied;
	struct buf *out;
};

/* Copies all that has been read but the last `dropped` bytes. */
static void catch_up(struct copier *copier, size_t dropped)
{
	buf_add(copier->out,
	        span_head(copier->uncopied, copier->uncopied.len - copier->in.len - dropped));
	copier->uncopied = copier->in;
}

static bool starts_with_any(struct span in, const char *bytes)
{
	return in.len > 0 && in.data[0] && strchr(bytes, in.data[0]);
}

static bool take_any(struct span *in, const char *bytes)
{
	return starts_with_any(*in, bytes) && span_take_u8(in, &(uint8_t){ 0 });
}

static bool take_digits(struct span *in)
{
	size_t count = 0;

	while (count < in->len && isdigit((uint8_t)in->data[count]))
		count++;
	*in = span_after(*in, count);
	return count > 0;
}

static bool take_number(struct span *in)
{
	size_t before = in->len;

	take_any(in, "-");
	if (!take_any(in, "0") && !take_digits(in))
		return false;
	if (take_any(in, ".") && !take_digits(in))
		return false;
	if (take_any(in, "eE")) {
		take_any(in, "+-");
		if (!take_digits(in))
			return false;
	}
	return before - in->len <= EVENT_NUMBER_MAX;
}

/* The value of "uXXXX", or -1. */
static long take_code_unit(struct span *in)
{
	char digits[5] = "";

	if (!take_any(in, "u"))
		return -1;
	for (size_t i = 0; i < 4; i++)
		if (!span_take_u8(in, (uint8_t *)&digits[i]) || !isxdigit((uint8_t)digits[i]))
			return -1;
	return strtol(digits, NULL, 16);
}

static bool take_escape(struct copier *copier)
{
	if (take_any(&copier->in, "\"\\/bfnrt"))
		return true;
	long unit = take_code_unit(&copier->in);
	struct span rest = copier->in;

	if (unit < 0xd800 || unit > 0xdfff)
		return unit >= 0;
	if (unit < 0xdc00 && take_any(&rest, "\\") && (take_code_unit(&rest) & ~0x3ff) == 0xdc00) {
		copier->in = rest;
		return true;
	}
	/* Half a pair would fail the client once it printed the text. */
	catch_up(copier, 4);
	buf_add(copier->out, SPAN("fffd"));
	return true;
}

static bool take_string(struct copier *copier)
{
	struct span *in = &copier->in;

	if (!take_any(in, "\""))
		return false;
	for (;;) {
		size_t plain = 0;

		while (plain < in->len && (uint8_t)in->data[plain] >= ' ' &&
		       (uint8_t)in->data[plain] <= 0x7f && in->data[plain] != '"' &&
		       in->data[plain] != '\\')
			plain++;
		*in = span_after(*in, plain);
		if (take_any(in, "\""))
			return true;
		if (!take_any(in, "\\") || !take_escape(copier))
			return false;
	}
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than EVENT_DEPTH_MAX. */
static bool take_value(struct copier *copier, unsigned depth)
{
	struct span *in = &copier->in;
	bool is_object = starts_with_any(*in, OBJECT);
	const char *closer = is_object ? "}" : "]";

	if (starts_with_any(*in, STRING))
		return take_string(copier);
	if (starts_with_any(*in, "tfn"))
		return span_take_prefix(in, "true") || span_take_prefix(in, "false") ||
		       span_take_prefix(in, "null");
	if (!take_any(in, "{["))
		return take_number(in);
	if (depth == EVENT_DEPTH_MAX)
		return false;
	if (take_any(in, closer))
		return true;
	do {
		if (is_object && !(take_string(copier) && take_any(in, ":")))
			return false;
		if (!take_value(copier, depth + 1))
			return false;
	} while (take_any(in, ","));
	return take_any(in, closer);
}

static const struct member *take_name(struct span *in, enum event_type type)
{
	struct span name;

	if (!take_any(in, "\"") || !span_take_until(in, '"', &name) || !take_any(in, ":"))
		return NULL;
	ARRAY_EACH(member, members) {
		if (member->type == type && span_is(name, member->name))
			return member;
	}
	return NULL;
}

/* Just after a string, puts the note at its end. */
static void add_note(struct copier *copier, const char *note)
{
	AUTO_BUF struct buf quoted = { 0 };

	json_add_quoted(&quoted, span_of(note));
	catch_up(copier, 1);
	buf_add(copier->out, span_after(buf_span(&quoted), 1));
}

enum event_type event_copy(struct span line, const char *note, struct buf *out)
{
	struct copier copier = { line, line, out };
	enum event_type type = EVENT_MALFORMED;
	bool seen[ARRAY_LEN(members)] = { 0 };

	ARRAY_EACH(known, types) {
		if (!type && span_take_prefix(&copier.in, known->start))
			type = known->type;
	}
	while (take_any(&copier.in, ",")) {
		const struct member *member = take_name(&copier.in, type);

		if (!member || TAKE(seen[member - members], true) ||
		    (member->first_bytes && !starts_with_any(copier.in, member->first_bytes)) ||
		    !take_value(&copier, 0))
			return EVENT_MALFORMED;
		if (note && strcmp(member->name, "value") == 0)
			add_note(&copier, note);
	}
	ARRAY_EACH(member, members) {
		if (member->type == type && member->required && !seen[member - members])
			return EVENT_MALFORMED;
	}
	if (!take_any(&copier.in, "}") || copier.in.len > 0)
		return EVENT_MALFORMED;
	catch_up(&copier, 0);
	return type;
}

struct span event_member(struct span line, enum event_type type, const char *name)
{
	AUTO_BUF struct buf unused = { 0 };
	struct copier copier = { line, line, &unused };

	ARRAY_EACH(known, types)
		span_take_prefix(&copier.in, known->start);
	while (take_any(&copier.in, ",")) {
		const struct member *member = take_name(&copier.in, type);
		struct span value = copier.in;

		if (!member || !take_value(&copier, 0))
			break;
		if (strcmp(member->name, name) == 0)
			return span_head(value, value.len - copier.in.len);
	}
	return (struct span){ 0 };
}
