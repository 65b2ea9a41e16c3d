#include "build/recipe/lines.h"

#include <ctype.h>

#include "build/recipe/words.h"

static bool take_line(struct line_reader *reader, struct span *line)
{
	if (!span_take_item(&reader->rest, '\n', line))
		return false;
	while (span_ends_with(*line, "\r"))
		line->len--;
	reader->number++;
	return true;
}

/* Other front ends read other languages, or give the same words other meanings. */
static bool is_docker_syntax(struct span image)
{
	span_take_prefix(&image, "docker.io/");
	if (!span_take_prefix(&image, "docker/dockerfile"))
		return false;
	span_take_prefix(&image, "-upstream");
	return image.len == 0 || image.data[0] == ':' || image.data[0] == '@';
}

/* Returns 0 if the line is no directive. `seen` has a bit for each. */
static int apply_directive(struct line_reader *reader, struct span line, unsigned *seen,
                           struct error *err)
{
	enum {
		ESCAPE = 1,
		SYNTAX = 2,
		CHECK = 4
	};
	struct span name;

	line = words_trim(line);
	if (!span_take_prefix(&line, "#") || !span_take_until(&line, '=', &name))
		return 0;
	name = words_trim(name);
	line = words_trim(line);

	unsigned which = span_is_nocase(name, "escape")   ? ESCAPE
	                 : span_is_nocase(name, "syntax") ? SYNTAX
	                 : span_is_nocase(name, "check")  ? CHECK
	                                                  : 0;
	if (!which || line.len == 0)
		return 0;
	if (*seen & which)
		return error_set(err, -EINVAL, "the directive %.*s is given twice",
		                 SPAN_SHOWN(name));
	*seen |= which;
	if (which == ESCAPE && !span_is(line, "\\") && !span_is(line, "`"))
		return error_set(err, -EINVAL, "the escape character must be \\ or `");
	if (which == ESCAPE)
		reader->escape = line.data[0];
	if (which == SYNTAX && !is_docker_syntax(line))
		return error_set(err, -ENOTSUP,
		                 "syntax=%.*s is not supported; only docker/dockerfile is",
		                 SPAN_SHOWN(line));
	return 1;
}

static int check_encoding(struct line_reader *reader, struct error *err)
{
	struct line_reader ahead = *reader;
	struct span line;

	while (take_line(&ahead, &line)) {
		reader->number = ahead.number;
		if (span_has(line, '\0'))
			return error_set(err, -EILSEQ,
			                 "this has a NUL byte, as UTF-16 does; save it as UTF-8");
		/* Otherwise a first comment would swallow all that follows it. */
		if (ahead.number == 1 && span_has(line, '\r'))
			return error_set(err, -EILSEQ,
			                 "lines end in a bare CR; save the file with LF or CRLF");
	}
	reader->number = 0;
	return 0;
}

int line_reader_init(struct line_reader *reader, struct span text, struct error *err)
{
	unsigned seen = 0;
	struct span line;

	span_take_prefix(&text, "\xef\xbb\xbf");
	*reader = (struct line_reader){ .rest = text, .escape = '\\' };
	int r = check_encoding(reader, err);
	if (r < 0)
		return r;
	/* Directives look like comments, and count only before any other line. */
	while (take_line(reader, &line) && (r = apply_directive(reader, line, &seen, err)) > 0)
		;
	if (r < 0)
		return r;
	reader->rest = text;
	reader->number = 0;
	return 0;
}

/* Removes the escape that joins a line to the next. A doubled one does not. */
static bool cut_continuation(struct span *line, char escape)
{
	size_t len = line->len;

	while (len > 0 && (line->data[len - 1] == ' ' || line->data[len - 1] == '\t'))
		len--;
	if (len == 0 || line->data[len - 1] != escape || (len > 1 && line->data[len - 2] == escape))
		return false;
	line->len = len - 1;
	return true;
}

unsigned line_reader_next(struct line_reader *reader, struct buf *out)
{
	unsigned first = 0;
	struct span line;

	while (take_line(reader, &line)) {
		struct span bare = words_trim(line);

		/* Also in the middle of an instruction. */
		if (bare.len == 0 || bare.data[0] == '#')
			continue;
		if (!first)
			first = reader->number;
		bool continues = cut_continuation(&line, reader->escape);
		buf_add(out, line);
		if (!continues)
			break;
	}
	return first;
}

bool heredoc_find(struct span *in, struct heredoc *out)
{
	struct span word;

	while (words_take_quoted(in, '\\', &word)) {
		struct span name = word;

		while (name.len > 0 && isdigit((unsigned char)name.data[0]))
			name = span_after(name, 1);
		if (!span_take_prefix(&name, "<<"))
			continue;
		out->word = word;
		out->drops_tabs = span_take_prefix(&name, "-");
		if (name.len == 0 && !out->drops_tabs && words_take_quoted(in, '\\', &name))
			out->word.len = (size_t)(name.data - word.data) + name.len;
		if (name.len == 0 || span_has(name, '<'))
			continue;
		if (name.len >= 2 && (name.data[0] == '"' || name.data[0] == '\'') &&
		    name.data[name.len - 1] == name.data[0])
			name = span_head(span_after(name, 1), name.len - 2);
		else
			span_take_prefix(&name, "\\");
		out->name = name;
		return true;
	}
	return false;
}

int line_reader_take_heredoc(struct line_reader *reader, const struct heredoc *heredoc,
                             struct buf *out, struct error *err)
{
	struct span line;

	while (take_line(reader, &line)) {
		while (heredoc->drops_tabs && span_take_prefix(&line, "\t"))
			;
		if (span_equal(line, heredoc->name))
			return 0;
		buf_add(out, line);
		buf_add(out, SPAN("\n"));
	}
	return error_set(err, -EINVAL, "no line ends the here-document %.*s",
	                 SPAN_SHOWN(heredoc->word));
}
