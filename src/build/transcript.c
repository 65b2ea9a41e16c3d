#include "build/transcript.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "build/recipe/words.h"

#define MARK "  | "
#define STEP_SHOWN_MAX 120

static size_t plain_len(struct span text)
{
	size_t len = 0;

	while (len < text.len && text.data[len] != '\n' && text.data[len] != '\r' &&
	       text.data[len] != '\t')
		len++;
	return len;
}

/* A carriage return, as a progress bar uses it, can write over only a line that is marked. */
static void show(struct transcript *transcript, struct span text)
{
	AUTO_BUF struct buf out = { 0 };
	struct span piece;

	while (span_take(&text, MAX(plain_len(text), 1), &piece)) {
		bool is_newline = span_is(piece, "\n");

		if (span_is(piece, "\r")) {
			transcript->after_return = transcript->in_line;
			continue;
		}
		if (TAKE(transcript->after_return, false) && !is_newline)
			buf_add(&out, SPAN("\r" MARK));
		if (!TAKE(transcript->in_line, !is_newline))
			buf_add(&out, SPAN(MARK));
		if (is_newline || span_is(piece, "\t"))
			buf_add(&out, piece);
		else
			text_add_escaped(&out, piece);
	}
	fd_write_all(STDERR_FILENO, buf_span(&out));
}

static void on_output(void *owner, struct span bytes)
{
	struct transcript *transcript = owner;

	buf_add(&transcript->unfinished, bytes);
	struct span all = buf_span(&transcript->unfinished);
	size_t len = all.len - text_unfinished_tail(all);

	show(transcript, span_head(all, len));
	buf_consume(&transcript->unfinished, len);
}

void transcript_flush(struct transcript *transcript)
{
	show(transcript, buf_span(&transcript->unfinished));
	buf_done(&transcript->unfinished);
	if (transcript->in_line)
		show(transcript, SPAN("\n"));
}

static void on_step(void *owner, const struct step *step, const char *note)
{
	struct span rest = span_of(step->text), word;
	AUTO_BUF struct buf line = { 0 };

	while (buf_len(&line) <= STEP_SHOWN_MAX && words_take_plain(&rest, &word))
		buf_format(&line, " %.*s", SPAN_SHOWN(word));
	transcript_flush(owner);
	log_line("%s:%s%s%s%s%s", step->place, buf_string(&line), rest.len > 0 ? " ..." : "",
	         note ? "  (" : "", note ?: "", note ? ")" : "");
}

static void on_warning(void *owner, const char *text)
{
	transcript_flush(owner);
	log_line("%s", text);
}

struct build_events transcript_events(struct transcript *transcript)
{
	return (struct build_events){ on_step, on_output, on_warning, transcript };
}
