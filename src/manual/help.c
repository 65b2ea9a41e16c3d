#include "manual/help.h"

#include "base/alloc.h"
#include "base/path.h"
#include "base/program.h"
#include "base/shell.h"

#define WITHIN_MS 20000

bool hutch_says(const char *first, const char *second, const char *last, struct buf *out)
{
	AUTO_FREE char *libexec = NULL;
	AUTO_BUF struct buf command = { 0 };
	struct error err;

	if (program_find_libexec(&libexec, &err) < 0)
		return false;

	AUTO_FREE char *program = path_resolve(libexec, "../../bin/hutch");
	const char *words[] = { program, first, second, last };
	ARRAY_EACH(word, words) {
		AUTO_FREE char *quoted = *word ? shell_word(*word) : NULL;

		buf_format(&command, "%s ", quoted ?: "");
	}
	buf_add(&command, SPAN("2>/dev/null"));
	return program_capture(buf_string(&command), WITHIN_MS, out, 16 * MIB) == 0;
}

bool help_take_line(struct span *in, struct help_line *out)
{
	struct span line, rest;

	if (!span_take_item(in, '\n', &line))
		return false;
	rest = line;
	*out = (struct help_line){ LINE_TEXT, .text = span_trim(line) };
	if (line.len == 0) {
		out->kind = LINE_BLANK;
	} else if (span_take_prefix(&rest, "Usage: ") ||
	           span_is(span_head(line, strlen("       hutch")), "       hutch")) {
		*out = (struct help_line){ LINE_USAGE, .text = span_trim(rest) };
	} else if (span_take_prefix(&rest, "   ")) {
		out->kind = LINE_MORE;
	} else if (span_take_prefix(&rest, "  ")) {
		size_t gap = MIN(span_find(rest, SPAN("  ")), rest.len);

		*out = (struct help_line){ LINE_ENTRY, span_head(rest, gap),
			                   span_trim(span_after(rest, gap)) };
		out->value = out->term;
		span_take_item(&out->value, ' ', &out->name);
	} else if (span_ends_with(line, ":")) {
		*out = (struct help_line){ LINE_HEADING, .text = span_head(line, line.len - 1) };
	}
	return true;
}
