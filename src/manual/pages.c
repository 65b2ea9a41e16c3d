#include <ctype.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "manual/help.h"
#include "manual/manual.h"

struct manual {
	const char *folder;
	struct buf extras;
};

static void add_line(struct buf *page, const char *before, struct span text, const char *after)
{
	buf_format(page, "%s\\&", before);
	for (uint8_t byte; span_take_u8(&text, &byte);) {
		if (byte == '-' || byte == '\\' || byte == '\'' || byte == '`')
			buf_add(page, span_of(byte == '-'    ? "\\-"
			                      : byte == '\\' ? "\\e"
			                      : byte == '`'  ? "\\(ga"
			                                     : "\\(aq"));
		else
			buf_add_u8(page, byte);
	}
	buf_format(page, "%s\n", after);
}

static void add_help(struct buf *page, struct span help)
{
	bool is_described = false, is_apart = false;

	for (struct help_line line; help_take_line(&help, &line);) {
		if (line.kind == LINE_TEXT && is_described && is_apart)
			buf_add(page, SPAN(".PP\n"));
		if (line.kind != LINE_USAGE && !TAKE(is_described, true))
			buf_add(page, SPAN(".SH DESCRIPTION\n"));
		else
			is_apart = line.kind == LINE_BLANK;

		if (line.kind == LINE_USAGE)
			add_line(page, "\\fB", line.text, "\\fR\n.br");
		else if (line.kind == LINE_HEADING)
			add_line(page, ".SS ", line.text, "");
		else if (line.kind == LINE_ENTRY)
			add_line(page, ".TP\n\\fB", line.term, "\\fR");
		if (line.kind == LINE_TEXT || line.kind == LINE_ENTRY || line.kind == LINE_MORE)
			add_line(page, "", line.text, "");
	}
}

/* In the file, a line "@NAME" begins what is added to that page. */
static void add_extras(struct buf *page, struct span extras, const char *name)
{
	bool is_ours = false;

	for (struct span line; span_take_item(&extras, '\n', &line);) {
		if (span_take_prefix(&line, "@"))
			is_ours = span_is(line, name);
		else if (is_ours && line.len > 0)
			buf_format(page, "%.*s\n", (int)line.len, line.data);
	}
}

/* Both words may be NULL. */
static int write_page(const struct manual *manual, const char *command, const char *verb,
                      struct span summary, struct buf *help, struct error *err)
{
	AUTO_FREE char *name = xformat("hutch%s%s%s%s", command ? "-" : "", command ?: "",
	                               verb ? "-" : "", verb ?: "");
	AUTO_FREE char *path = xformat("%s/%s.1", manual->folder, name), *title = xstrdup(name);
	AUTO_BUF struct buf page = { 0 };

	if (buf_len(help) == 0 && !hutch_says(command, verb, "--help", help))
		return error_set(err, -EIO, "cannot get the --help for %s", name);
	for (char *at = title; *at; at++)
		*at = (char)toupper(*at);
	buf_format(&page,
	           ".TH %s 1 \"\" \"hutch " HUTCH_VERSION
	           "\" \"hutch manual\"\n.nh\n.ad l\n.SH NAME\n%s \\- ",
	           title, name);
	add_line(&page, "", summary, "\n.SH SYNOPSIS");
	add_help(&page, buf_span(help));
	add_extras(&page, buf_span(&manual->extras), name);
	if (command)
		buf_add(&page, SPAN(".SH SEE ALSO\n.BR hutch (1)\n"));

	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
	int r = fd < 0 ? fd : fd_write_all(fd, buf_span(&page));
	return r < 0 ? error_sys(err, r, "cannot write %s", path) : 0;
}

/* And of those of its verbs that have a help of their own. */
static int write_pages_of(const struct manual *manual, const struct help_line *entry,
                          struct error *err)
{
	AUTO_FREE char *command = span_dup(entry->name);
	AUTO_BUF struct buf help = { 0 };
	int r = write_page(manual, command, NULL, entry->text, &help, err);
	struct span rest = buf_span(&help);

	for (struct help_line line; r == 0 && help_take_line(&rest, &line);) {
		AUTO_FREE char *verb = span_dup(line.name);
		AUTO_BUF struct buf own = { 0 };

		if (line.kind == LINE_ENTRY && *verb != '-' &&
		    hutch_says(command, verb, "--help", &own) &&
		    !span_equal(buf_span(&own), buf_span(&help)))
			r = write_page(manual, command, verb, line.text, &own, err);
	}
	return r;
}

int pages_write(const char *folder, const char *extras, struct error *err)
{
	struct manual manual = { folder };
	AUTO_BUF struct buf help = { 0 };
	int r = file_read(AT_FDCWD, extras, &manual.extras, MIB) ?: path_make_folders(folder, 0755);

	r = r < 0 ? error_sys(err, r, "cannot read %s, or make %s", extras, folder)
	          : write_page(&manual, NULL, NULL, SPAN("Run code that nobody has reviewed"),
	                       &help, err);

	struct span rest = buf_span(&help);
	for (struct help_line line; r == 0 && help_take_line(&rest, &line);)
		if (line.kind == LINE_ENTRY)
			r = write_pages_of(&manual, &line, err);
	buf_done(&manual.extras);
	return r;
}
