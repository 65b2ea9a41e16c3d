#include "project/git_config.h"

#include <ctype.h>

#include "base/alloc.h"

#define SETTINGS_MAX 10000

/* The next byte, with CRLF as one line break, and the end as another. */
static char take(struct span *in)
{
	uint8_t byte;

	if (span_take_prefix(in, "\r\n") || !span_take_u8(in, &byte))
		return '\n';
	return (char)byte;
}

static char peek(struct span in)
{
	return take(&in);
}

static bool is_blank(char byte)
{
	return byte == ' ' || byte == '\t' || byte == '\r';
}

static void skip_blanks(struct span *in)
{
	while (is_blank(peek(*in)))
		take(in);
}

static void skip_line(struct span *in)
{
	while (take(in) != '\n')
		;
}

static char *take_word(struct span *in, const char *also)
{
	AUTO_BUF struct buf word = { 0 };

	while (isalnum((unsigned char)peek(*in)) || strchr(also, peek(*in)))
		buf_add_u8(&word, (uint8_t)tolower((unsigned char)take(in)));
	return span_dup(buf_span(&word));
}

/* What follows "[". */
static bool take_header(struct span *in, struct git_setting *out)
{
	AUTO_BUF struct buf subsection = { 0 };

	free(TAKE(out->section, take_word(in, "-.")));
	free(TAKE_PTR(out->subsection));

	/* The old form, [section.subsection]. It can even be combined with the new. */
	char *dot = strchr(out->section, '.');
	bool quoted = is_blank(peek(*in));
	if (dot) {
		*dot = '\0';
		buf_format(&subsection, "%s%s", dot + 1, quoted ? "." : "");
	}
	skip_blanks(in);
	if (quoted && take(in) != '"')
		return false;
	for (char byte; quoted && (byte = take(in)) != '"';) {
		if (byte == '\\')
			byte = take(in);
		if (byte == '\n')
			return false;
		buf_add_u8(&subsection, (uint8_t)byte);
	}
	if (dot || quoted)
		out->subsection = span_dup(buf_span(&subsection));
	return take(in) == ']' && *out->section;
}

static bool take_escape(struct span *in, struct buf *value)
{
	static const char written[] = "tbn\\\"", meant[] = "\t\b\n\\\"";
	char byte = take(in);
	const char *found = strchr(written, byte);

	if (found)
		buf_add_u8(value, (uint8_t)meant[found - written]);
	return found || byte == '\n';
}

/* What follows "=", up to and including the end of the line. */
static bool take_value(struct span *in, char **out)
{
	AUTO_BUF struct buf value = { 0 };
	size_t kept = 0; /* without the blanks at the end */
	bool quoted = false;

	for (char byte; (byte = take(in)) != '\n';) {
		if (!quoted && (byte == '#' || byte == ';')) {
			skip_line(in);
			break;
		}
		if (!quoted && is_blank(byte)) {
			if (buf_len(&value) > 0)
				buf_add_u8(&value, (uint8_t)byte);
			continue;
		}
		if (byte == '"')
			quoted = !quoted;
		else if (byte != '\\')
			buf_add_u8(&value, (uint8_t)byte);
		else if (!take_escape(in, &value))
			return false;
		kept = buf_len(&value);
	}
	*out = span_dup(span_head(buf_span(&value), kept));
	return !quoted;
}

static void setting_done(struct git_setting *setting)
{
	free(setting->section);
	free(setting->subsection);
	free(setting->key);
	free(setting->value);
}

static bool take_setting(struct span *in, struct span line, const struct git_setting *section,
                         struct git_config *config)
{
	struct git_setting setting = {
		.section = xstrdup(section->section ?: ""),
		.subsection = section->subsection ? xstrdup(section->subsection) : NULL,
		.key = take_word(in, "-"),
		.header = section->header,
	};

	skip_blanks(in);
	char next = take(in);
	if (config->count == SETTINGS_MAX || !section->section ||
	    !isalpha((unsigned char)*setting.key) ||
	    (next != '\n' && (next != '=' || !take_value(in, &setting.value)))) {
		setting_done(&setting);
		return false;
	}
	setting.text = span_head(line, line.len - in->len);
	APPEND(config->items, config->count) = setting;
	return true;
}

bool git_config_parse(struct span text, struct git_config *out)
{
	CLEANUP(setting_done) struct git_setting section = { 0 };
	bool fine = !span_has(text, '\0');

	span_take_prefix(&text, "\xef\xbb\xbf");
	while (fine && text.len > 0) {
		struct span line = text;

		skip_blanks(&text);
		if (strchr("\n#;", peek(text))) {
			skip_line(&text);
		} else if (span_take_prefix(&text, "[")) {
			fine = take_header(&text, &section);
			if (peek(text) == '\n')
				take(&text);
			section.header = span_head(line, line.len - text.len);
		} else {
			fine = take_setting(&text, line, &section, out);
		}
	}
	return fine;
}

void git_config_done(struct git_config *config)
{
	for (size_t i = 0; i < config->count; i++)
		setting_done(&config->items[i]);
	free(config->items);
	*config = (struct git_config){ 0 };
}

bool git_setting_is(const struct git_setting *setting, const char *name)
{
	struct span rest = span_of(name);

	return span_take_prefix(&rest, setting->section) &&
	       span_take_prefix(&rest, setting->subsection ? ".*." : ".") &&
	       span_is(rest, setting->key);
}

char *git_setting_name(const struct git_setting *setting)
{
	return xformat("%s.%s%s%s", setting->section, setting->subsection ?: "",
	               setting->subsection ? "." : "", setting->key);
}

static bool same(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool same_section(const struct git_setting *a, const struct git_setting *b)
{
	return same(a->subsection, b->subsection) && same(a->section, b->section);
}

bool git_setting_same_name(const struct git_setting *a, const struct git_setting *b)
{
	return same_section(a, b) && same(a->key, b->key);
}

const char *git_config_get(const struct git_config *config, const char *name)
{
	for (size_t i = config->count; i-- > 0;)
		if (git_setting_is(&config->items[i], name))
			return config->items[i].value;
	return NULL;
}

bool git_config_has(const struct git_config *config, const struct git_setting *setting)
{
	for (size_t i = 0; i < config->count; i++)
		if (git_setting_same_name(&config->items[i], setting) &&
		    same(config->items[i].value, setting->value))
			return true;
	return false;
}

static void add_text(struct buf *out, const char *text, bool quoted)
{
	buf_add(out, span_of(quoted ? "\"" : ""));
	for (; *text; text++) {
		if (strchr("\\\"\n", *text))
			buf_add_u8(out, '\\');
		buf_add_u8(out, *text == '\n' ? 'n' : (uint8_t)*text);
	}
	buf_add(out, span_of(quoted ? "\"" : ""));
}

void git_setting_add(struct buf *out, const struct git_setting *setting,
                     const struct git_setting *previous)
{
	if (!previous || !same_section(setting, previous)) {
		buf_format(out, "[%s%s", setting->section, setting->subsection ? " " : "");
		if (setting->subsection)
			add_text(out, setting->subsection, true);
		buf_add(out, SPAN("]\n"));
	}
	buf_format(out, "\t%s%s", setting->key, setting->value ? " = " : "");
	if (setting->value)
		add_text(out, setting->value, strpbrk(setting->value, " \t\r#;"));
	buf_add_u8(out, '\n');
}
