/* Our children's stderr is a pipe, so that even a secret's command cannot break a line of the log.
 */
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "serve/server.h"

#define LINE_MAX_BYTES (4 * KIB)

static int real_fd = -1;
static struct watch children;
static struct buf unfinished;

static json_t *escaped(struct span text)
{
	AUTO_BUF struct buf plain = { 0 };

	text_add_escaped(&plain, text);
	return json_text(buf_span(&plain));
}

static void write_entry(const char *sandbox, const char *tenant, struct span text)
{
	AUTO_JSON json_t *entry =
		json_pack("{s:s, s:o, s:s*, s:s*}", "time", clock_format(clock_unix_ms()).text,
	                  "message", escaped(text), "sandbox", sandbox, "tenant", tenant);
	AUTO_BUF struct buf line = { 0 };

	json_add_ascii(&line, entry);
	buf_add_u8(&line, '\n');
	fd_write_all(real_fd, buf_span(&line));
}

static void sink(const char *sandbox, const char *tenant, const char *text)
{
	write_entry(sandbox, tenant, span_of(text));
}

static void on_children(struct watch *watch, uint32_t events)
{
	fd_read_into(watch->fd, &unfinished, 64 * KIB);

	struct span rest = buf_span(&unfinished), line;
	while (span_take_until(&rest, '\n', &line) || span_take(&rest, LINE_MAX_BYTES, &line)) {
		span_take_prefix(&line, "hutch: ");
		write_entry(NULL, NULL, line);
	}
	buf_consume(&unfinished, buf_len(&unfinished) - rest.len);
}

int json_log_begin(struct error *err)
{
	int ends[2];

	real_fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	if (real_fd < 0 || pipe2(ends, O_CLOEXEC) < 0)
		return error_errno(err, "cannot set up the log");
	dup2(ends[1], STDERR_FILENO);
	close(ends[1]);
	fd_set_nonblocking(ends[0]);
	watch_start(&children, ends[0], EPOLLIN, on_children);
	log_divert(sink);
	return real_fd;
}

void json_log_end(void)
{
	if (!watch_active(&children))
		return;
	on_children(&children, EPOLLIN);
	dup2(real_fd, STDERR_FILENO);
	watch_close(&children);
	buf_done(&unfinished);
}
