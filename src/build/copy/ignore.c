#include "build/copy/ignore.h"

#include <limits.h>

#include "base/alloc.h"
#include "base/path.h"
#include "build/recipe/words.h"

/* A whole UTF-8 character, as a number that sorts as its code point does. */
static uint32_t take_character(struct span *in)
{
	uint8_t byte = 0;

	span_take_u8(in, &byte);
	uint32_t character = byte;
	while (character >= 0xc0 && character < 1 << 24 && in->len > 0 &&
	       (in->data[0] & 0xc0) == 0x80 && span_take_u8(in, &byte))
		character = character << 8 | byte;
	return character;
}

static uint32_t take_literal(struct span *pattern)
{
	span_take_prefix(pattern, "\\");
	return take_character(pattern);
}

/* Takes one ?, class or character. Returns whether it matches, or -1 if it is cut short. */
static int take_one(struct span *pattern, uint32_t character)
{
	if (span_take_prefix(pattern, "?"))
		return character != '/';
	if (!span_take_prefix(pattern, "["))
		return span_is(*pattern, "\\") ? -1 : take_literal(pattern) == character;

	bool negated = span_take_prefix(pattern, "^"), found = false;
	do {
		if (pattern->len == 0)
			return -1;
		uint32_t low = take_literal(pattern);
		uint32_t high = span_take_prefix(pattern, "-") ? take_literal(pattern) : low;

		found |= low <= character && character <= high;
	} while (!span_take_prefix(pattern, "]"));
	return found != negated;
}

bool wildcard_is_in(struct span text)
{
	return span_has(text, '*') || span_has(text, '?') || span_has(text, '[');
}

bool wildcard_is_valid(struct span pattern)
{
	while (pattern.len > 0)
		if (take_one(&pattern, 0) < 0)
			return false;
	return true;
}

/* `ends[i]` says whether the pattern so far matches the first i bytes. Returns if any does. */
static bool advance_one(struct span *pattern, struct span text, bool *ends)
{
	struct span before = *pattern;
	bool any = false;

	ends[text.len] = false;
	for (size_t i = text.len; i-- > 0;) {
		struct span rest = span_after(text, i);

		if (!TAKE(ends[i], false) || (text.data[i] & 0xc0) == 0x80)
			continue;
		*pattern = before;
		if (take_one(pattern, take_character(&rest)) > 0)
			any = ends[text.len - rest.len] = true;
	}
	return any;
}

enum stars {
	WITHIN_NAME,
	WHOLE_FOLDERS,
	ANYTHING,
};

static void advance_stars(enum stars stars, struct span text, bool *ends)
{
	bool open = false;

	for (size_t i = 0; i < text.len; i++) {
		bool slash = text.data[i] == '/';

		open = (open || ends[i]) && !(stars == WITHIN_NAME && slash);
		ends[i + 1] |= open && (stars != WHOLE_FOLDERS || slash);
	}
}

/* With `is_path`, ** is special, and a match of a folder above the path is enough. */
static bool match(struct span pattern, struct span text, bool is_path)
{
	bool ends[PATH_MAX + 1], alive = true;

	if (text.len > PATH_MAX)
		return false;
	memset(ends, 0, text.len + 1);
	ends[0] = true;
	for (bool first = true; alive && pattern.len > 0; first = false) {
		if (is_path && span_take_prefix(&pattern, "**")) {
			bool slash = span_take_prefix(&pattern, "/");
			/* Docker takes **.log for a suffix. */
			bool is_suffix = first && !slash && !wildcard_is_in(pattern);

			advance_stars(pattern.len == 0 || is_suffix ? ANYTHING : WHOLE_FOLDERS,
			              text, ends);
		} else if (span_take_prefix(&pattern, "*")) {
			advance_stars(WITHIN_NAME, text, ends);
		} else {
			alive = advance_one(&pattern, text, ends);
		}
	}
	for (size_t i = 0; is_path && i < text.len; i++)
		if (ends[i] && text.data[i] == '/')
			return true;
	return ends[text.len];
}

bool wildcard_match(struct span pattern, struct span name)
{
	return match(pattern, name, false);
}

int ignore_parse(struct span text, const char *name, struct strv *patterns, struct error *err)
{
	struct span line;

	span_take_prefix(&text, "\xef\xbb\xbf");
	for (unsigned number = 1; span_take_item(&text, '\n', &line); number++) {
		bool is_comment = span_take_prefix(&line, "#");

		line = words_trim(line);
		/* Misread, the file would let in what it is there to keep out. */
		if (span_has(line, '\0') || span_has(line, '\r'))
			return error_set(err, -EILSEQ, "%s:%u: save this as UTF-8, with LF or CRLF",
			                 name, number);
		if (is_comment || line.len == 0)
			continue;

		bool excepts = span_take_prefix(&line, "!");
		AUTO_FREE char *given = span_dup(words_trim(line));
		AUTO_FREE char *clean = path_resolve("/", given);

		if (!given[0] || !wildcard_is_valid(span_of(clean)))
			return error_set(err, -EINVAL, "%s:%u: the pattern is incomplete", name,
			                 number);
		/* "." and "../x" name nothing that is in the context. */
		if (clean[1] && strncmp(given, "../", 3) != 0)
			strv_push(patterns, xformat("%s%s",
			                            excepts           ? "!"
			                            : clean[1] == '!' ? "\\"
			                                              : "",
			                            clean + 1));
	}
	return 0;
}

bool ignore_matches(const struct strv *patterns, const char *path)
{
	for (size_t i = patterns->count; i-- > 0;) {
		struct span pattern = span_of(patterns->items[i]);
		bool excepts = span_take_prefix(&pattern, "!");

		if (match(pattern, span_of(path), true))
			return !excepts;
	}
	return false;
}

bool ignore_may_except(const struct strv *patterns, const char *folder)
{
	AUTO_FREE char *prefix = xformat("%s/", folder);

	for (size_t i = 0; i < patterns->count; i++) {
		const char *pattern = patterns->items[i] + 1;

		if (pattern[-1] == '!' &&
		    strncmp(pattern, prefix, MIN(strcspn(pattern, "*?[\\"), strlen(prefix))) == 0)
			return true;
	}
	return false;
}
