#include "client/progress.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"

#define SHOW_AFTER_MS 400
#define EVERY_MS 100

static char what[200];
static uint64_t began_ms, shown_ms, done_bytes, total_bytes;
static bool is_shown;

void progress_begin(const char *format, ...)
{
	va_list args;

	if (!isatty(STDERR_FILENO))
		return;
	va_start(args, format);
	vsnprintf(what, sizeof(what), format, args);
	va_end(args);
	began_ms = began_ms ?: clock_monotonic_ms();
}

void progress_count(uint64_t bytes, uint64_t total)
{
	done_bytes = bytes;
	total_bytes = total;
}

void progress_tick(void)
{
	uint64_t now_ms = clock_monotonic_ms();
	struct winsize size = { 0 };
	AUTO_BUF struct buf line = { 0 };

	if (!*what || now_ms - began_ms < SHOW_AFTER_MS || now_ms - shown_ms < EVERY_MS)
		return;
	buf_format(&line, "\r%4.0f s  ", (double)(now_ms - began_ms) / 1000);
	if (done_bytes)
		buf_format(&line, "%.1fM  ", (double)done_bytes / MIB);
	if (done_bytes && total_bytes)
		buf_format(&line, "%3.0f%%  ", 100.0 * (double)done_bytes / (double)total_bytes);
	text_add_escaped(&line, span_of(what));
	ioctl(STDERR_FILENO, TIOCGWINSZ, &size);

	struct span shown = span_head(buf_span(&line), size.ws_col ?: 80);
	fd_write_all(STDERR_FILENO, span_head(shown, shown.len - text_unfinished_tail(shown)));
	fd_write_all(STDERR_FILENO, SPAN("\033[K"));
	shown_ms = now_ms;
	is_shown = true;
}

void progress_hide(void)
{
	if (TAKE(is_shown, false))
		fd_write_all(STDERR_FILENO, SPAN("\r\033[K"));
}

void progress_end(void)
{
	progress_hide();
	*what = '\0';
	began_ms = done_bytes = total_bytes = 0;
}
