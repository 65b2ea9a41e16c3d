#include "review/printer.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"

#define PENDING_MAX (64 * KIB)

void printer_init(struct printer *printer, int fd)
{
	const char *no_colour = getenv("NO_COLOR"), *terminal = getenv("TERM");

	*printer = (struct printer){ .fd = fd, .escapes = isatty(fd) };
	printer->colours = printer->escapes && !(no_colour && *no_colour) && terminal &&
	                   strcmp(terminal, "dumb") != 0;
}

static void add(struct printer *printer, struct span text)
{
	struct span piece;

	if (!printer->escapes) {
		buf_add(&printer->pending, text);
		return;
	}
	while (span_take_until(&text, '\t', &piece)) {
		text_add_escaped(&printer->pending, piece);
		buf_add_u8(&printer->pending, '\t');
	}
	text_add_escaped(&printer->pending, text);
}

void printer_line(struct printer *printer, enum tone tone, struct span head, struct span tail)
{
	static const char *const codes[] = {
		[TONE_HEADING] = "1", [TONE_HUNK] = "36",      [TONE_OLD] = "31",
		[TONE_NEW] = "32",    [TONE_WARNING] = "1;33",
	};
	bool coloured = printer->colours && tone != TONE_PLAIN;

	if (coloured)
		buf_format(&printer->pending, "\033[%sm", codes[tone]);
	add(printer, head);
	add(printer, tail);
	buf_add(&printer->pending, coloured ? SPAN("\033[m\n") : SPAN("\n"));
	if (printer->fd >= 0 && buf_len(&printer->pending) > PENDING_MAX)
		printer_flush(printer);
}

void printer_format(struct printer *printer, enum tone tone, const char *format, ...)
{
	AUTO_FREE char *text = NULL;
	va_list args;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		abort();
	va_end(args);
	printer_line(printer, tone, span_of(text), SPAN(""));
}

int printer_flush(struct printer *printer)
{
	if (printer->failure == 0)
		printer->failure = fd_write_all(printer->fd, buf_span(&printer->pending));
	buf_done(&printer->pending);
	return printer->failure;
}

char *printer_quote(const char *prefix, const char *path)
{
	AUTO_BUF struct buf shown = { 0 }, quoted = { 0 };

	text_add_escaped(&shown, span_of(path));
	if (span_is(buf_span(&shown), path) && !strpbrk(path, " \"\\"))
		return xformat("%s%s", prefix, path);
	for (const uint8_t *at = (const uint8_t *)path; *at; at++) {
		if (*at < ' ' || *at > '~')
			buf_format(&quoted, "\\%03o", *at);
		else
			buf_format(&quoted, *at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
	}
	return xformat("\"%s%s\"", prefix, buf_string(&quoted));
}
