#include "build/recipe/words.h"

#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>

#include "base/alloc.h"
#include "base/buf.h"

#define NESTING_MAX 32
/* Trimming tries every cut of the value, so its cost is the square of this. */
#define TRIMMED_MAX 4096

bool words_is_space(char byte)
{
	return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

struct span words_trim(struct span text)
{
	while (text.len > 0 && words_is_space(text.data[0]))
		text = span_after(text, 1);
	while (text.len > 0 && words_is_space(text.data[text.len - 1]))
		text.len--;
	return text;
}

bool words_take_plain(struct span *in, struct span *out)
{
	size_t len = 0;

	*in = words_trim(*in);
	while (len < in->len && !words_is_space(in->data[len]))
		len++;
	return len > 0 && span_take(in, len, out);
}

bool words_take_quoted(struct span *in, char escape, struct span *out)
{
	size_t len = 0;
	char quote = 0;

	*in = words_trim(*in);
	for (; len < in->len && (quote || !words_is_space(in->data[len])); len++) {
		char byte = in->data[len];

		if (byte == escape && quote != '\'' && len + 1 < in->len)
			len++;
		else if (byte == quote)
			quote = 0;
		else if (!quote && (byte == '"' || byte == '\''))
			quote = byte;
	}
	return len > 0 && span_take(in, len, out);
}

struct expansion {
	struct span rest;
	char escape;
	const struct strv *variables;
	unsigned depth;
	struct error *err;
};

static char peek(const struct expansion *x)
{
	return *(x->rest.len > 0 ? x->rest.data : "");
}

static char next(struct expansion *x)
{
	char byte = peek(x);

	x->rest = span_after(x->rest, 1);
	return byte;
}

static int add_text(struct expansion *x, struct buf *out, struct span text)
{
	if (buf_len(out) + text.len > WORD_MAX)
		return error_set(x->err, -E2BIG, "a value comes to more than 128 KiB");
	buf_add(out, text);
	return 0;
}

static int add_byte(struct expansion *x, struct buf *out, char byte)
{
	return add_text(x, out, (struct span){ &byte, 1 });
}

/* As in a shell, $1 and $@ are names too, which nothing sets. */
static char *take_name(struct expansion *x)
{
	const unsigned char *bytes = (const unsigned char *)x->rest.data;
	struct span name = { 0 };
	size_t len = 0;

	while (len < x->rest.len && isdigit(bytes[len]))
		len++;
	if (len == 0 && peek(x) && strchr("@*#?-$!", peek(x)))
		len = 1;
	else if (len == 0)
		while (len < x->rest.len && (isalnum(bytes[len]) || bytes[len] == '_'))
			len++;
	span_take(&x->rest, len, &name);
	return span_dup(name);
}

/* ${NAME#PATTERN} and ${NAME%PATTERN}, or with the sign doubled. Only * and ? are wild. */
static int add_trimmed(struct expansion *x, struct buf *out, struct span value, char sign,
                       struct span word)
{
	AUTO_BUF struct buf pattern = { 0 };
	bool longest = word.len > 0 && word.data[0] == sign;

	if (value.len > TRIMMED_MAX || word.len > NAME_MAX)
		return error_set(x->err, -E2BIG,
		                 "${...%c...} takes a value of up to %d bytes, "
		                 "and a pattern of up to %d",
		                 sign, TRIMMED_MAX, NAME_MAX);
	for (size_t i = longest; i < word.len; i++)
		buf_format(&pattern, "%s%c", word.data[i] == '[' ? "\\" : "", word.data[i]);
	for (size_t i = 0; i <= value.len; i++) {
		size_t cut = longest ? value.len - i : i, at = sign == '#' ? cut : value.len - cut;
		struct span head = span_head(value, at), tail = span_after(value, at);
		AUTO_FREE char *tried = span_dup(sign == '#' ? head : tail);

		if (fnmatch(buf_string(&pattern), tried, 0) == 0)
			return add_text(x, out, sign == '#' ? tail : head);
	}
	return add_text(x, out, value);
}

static int expand_until(struct expansion *x, char end, bool keeps_escapes, struct buf *out);

/* What follows "${". */
static int expand_braces(struct expansion *x, struct buf *out)
{
	AUTO_FREE char *name = take_name(x);
	AUTO_BUF struct buf word = { 0 };
	const char *value = env_get(x->variables, name);
	bool colon = span_take_prefix(&x->rest, ":");
	char sign = next(x);

	if (!sign)
		return error_set(x->err, -EINVAL, "${%s has no closing }", name);
	if (!name[0])
		return error_set(x->err, -EINVAL, "${ must be followed by a variable's name");
	if (sign == '}' && !colon)
		return add_text(x, out, span_of(value));
	if (!strchr(colon ? "-+?" : "-+?#%", sign))
		return error_set(
			x->err, -EINVAL,
			"${%s%s%c...} is not supported; these are: :- - :+ + :? ? # ## %% %%%%",
			name, colon ? ":" : "", sign);
	if (++x->depth > NESTING_MAX)
		return error_set(x->err, -E2BIG, "${...} is nested more than %d deep", NESTING_MAX);
	int r = expand_until(x, '}', sign == '#' || sign == '%', &word);
	x->depth--;
	if (r < 0)
		return r;

	bool missing = !value || (colon && !value[0]);
	if (sign == '#' || sign == '%')
		return add_trimmed(x, out, span_of(value), sign, buf_span(&word));
	if (sign == '+')
		return missing ? 0 : add_text(x, out, buf_span(&word));
	if (sign == '?' && missing)
		return error_set(x->err, -EINVAL, "%s: %s", name,
		                 buf_len(&word) ? buf_string(&word) : "must be given a value");
	return add_text(x, out, missing ? buf_span(&word) : span_of(value));
}

/* What follows "$". */
static int expand_variable(struct expansion *x, struct buf *out)
{
	if (span_take_prefix(&x->rest, "{"))
		return expand_braces(x, out);

	AUTO_FREE char *name = take_name(x);
	return add_text(x, out, name[0] ? span_of(env_get(x->variables, name)) : SPAN("$"));
}

static int expand_quoted(struct expansion *x, char quote, struct buf *out)
{
	int r = 0;

	while (r == 0) {
		char byte = next(x), after = peek(x);

		if (!byte)
			return error_set(x->err, -EINVAL, "a %c is not closed", quote);
		if (byte == quote)
			break;
		if (quote == '"' && byte == '$')
			r = expand_variable(x, out);
		else if (quote == '"' && byte == x->escape &&
		         (after == '"' || after == '$' || after == x->escape))
			r = add_byte(x, out, next(x));
		else
			r = add_byte(x, out, byte);
	}
	return r;
}

static int expand_until(struct expansion *x, char end, bool keeps_escapes, struct buf *out)
{
	int r = 0;

	while (r == 0) {
		char byte = next(x);

		if (byte == end)
			break;
		if (!byte)
			return error_set(x->err, -EINVAL, "a ${ has no closing }");
		if (byte == '$')
			r = expand_variable(x, out);
		else if (byte == '"' || byte == '\'')
			r = expand_quoted(x, byte, out);
		else if (byte != x->escape)
			r = add_byte(x, out, byte);
		else if (peek(x) && (!keeps_escapes || (r = add_byte(x, out, '\\')) == 0))
			r = add_byte(x, out, next(x));
	}
	return r;
}

int words_expand(const char *text, char escape, const struct strv *variables, char **out,
                 struct error *err)
{
	struct expansion x = { span_of(text), escape, variables, 0, err };
	AUTO_BUF struct buf result = { 0 };
	int r = expand_until(&x, '\0', false, &result);

	if (r == 0)
		*out = span_dup(buf_span(&result));
	return r;
}
