#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"

static log_sink *diverted;

void log_divert(log_sink *sink)
{
	diverted = sink;
}

void log_event(const char *sandbox, const char *tenant, const char *text)
{
	if (diverted)
		diverted(sandbox, tenant, text);
}

void log_line(const char *format, ...)
{
	AUTO_BUF struct buf line = { 0 };
	char text[2048];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (diverted) {
		diverted(NULL, NULL, text);
		return;
	}
	buf_add(&line, SPAN("hutch: "));
	text_add_escaped(&line, span_of(text));
	buf_add_u8(&line, '\n');
	fd_write_all(STDERR_FILENO, buf_span(&line));
}
