#include "importer/progress.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"

#define REDRAW_MS 100
#define LOG_MS 5000
#define ERASE_LINE "\r\033[K"

void progress_show(struct progress *progress, uint64_t done_bytes, uint64_t total_bytes)
{
	bool is_terminal = isatty(STDERR_FILENO);
	uint64_t now_ms = clock_monotonic_ms();
	AUTO_BUF struct buf amount = { 0 }, line = { 0 };

	progress->last_ms = progress->last_ms ?: now_ms;
	if (progress->is_quiet || now_ms - progress->last_ms < (is_terminal ? REDRAW_MS : LOG_MS))
		return;
	progress->last_ms = now_ms;
	buf_format(&amount, "%.1f", (double)done_bytes / MIB);
	if (total_bytes > 0)
		buf_format(&amount, " of %.1f", (double)total_bytes / MIB);
	if (!is_terminal) {
		log_line("importing %s: %s MiB", progress->subject, buf_string(&amount));
		return;
	}
	/* Short, since a line that wraps cannot be redrawn. */
	buf_add(&line, SPAN(ERASE_LINE "hutch: importing "));
	text_add_escaped(&line, span_head(span_of(progress->subject), 36));
	buf_format(&line, ": %s MiB", buf_string(&amount));
	fd_write_all(STDERR_FILENO, buf_span(&line));
	progress->is_drawn = true;
}

void progress_clear(struct progress *progress)
{
	if (TAKE(progress->is_drawn, false))
		fd_write_all(STDERR_FILENO, SPAN(ERASE_LINE));
}
