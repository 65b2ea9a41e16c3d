/*
 * The questions at a terminal. What the guest printed can make a terminal send replies, and the
 * user may have typed for the guest. So input is thrown away before each question, and only a whole
 * line that is one of the answers counts.
 */
#include <termios.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "cli/review_actions.h"
#include "review/items.h"
#include "review/patch.h"

/* Time for replies that are on their way to arrive. */
#define SETTLE_US 100000

struct prompt {
	struct review *review;
	struct printer printer;
};

int review_open_terminal(void)
{
	if (!isatty(STDIN_FILENO) || !isatty(STDERR_FILENO))
		return -1;

	AUTO_CLOSE int fd = fd_open(AT_FDCWD, "/dev/tty", O_RDWR, 0);
	return fd >= 0 && tcgetpgrp(fd) == getpgrp() ? TAKE_FD(fd) : -1;
}

static bool read_line(int fd, struct buf *out)
{
	for (uint8_t byte; TEMP_FAILURE_RETRY(read(fd, &byte, 1)) == 1;) {
		if (byte == '\n' || byte == '\r')
			return true;
		if (buf_len(out) < KIB)
			buf_add_u8(out, byte);
	}
	return false;
}

/* `answers` are words with a space between. Returns the initial of one, or 0 if the input ends. */
static char ask(struct prompt *prompt, const char *question, const char *answers)
{
	struct printer *printer = &prompt->printer;

	for (;;) {
		struct span rest = span_of(answers), answer;
		AUTO_BUF struct buf line = { 0 };

		printer_flush(printer);
		tcdrain(printer->fd);
		if (tcflush(printer->fd, TCIFLUSH) < 0)
			return 0;
		buf_format(&printer->pending, "%s ", question);
		if (printer_flush(printer) < 0 || !read_line(printer->fd, &line))
			return 0;

		struct span typed = span_trim(buf_span(&line));
		while (span_take_item(&rest, ' ', &answer)) {
			AUTO_FREE char *start = span_dup(span_head(answer, typed.len));

			if (typed.len > 0 && span_is_nocase(typed, start))
				return answer.data[0];
		}
	}
}

static void want(struct change_list *changes, struct change *item, bool wanted)
{
	for (struct change *member = item, *end = item_end(changes, item); member < end; member++)
		if (member->item == item)
			member->wanted = wanted;
	if (item->partner && item->partner->item == item)
		item->partner->wanted = wanted;
}

static void show_item(struct prompt *prompt, const struct change *item)
{
	struct patch patch = { prompt->review, &prompt->printer };

	for (const struct change *member = item; member < item->end; member++)
		if (member->item == item && !member->repository)
			patch_add(&patch, member);
}

/* Goes through the items that are wanted. False if the input ends. */
static bool ask_each(struct prompt *prompt, bool delicate_only)
{
	struct change_list *changes = &prompt->review->changes;
	char answer = 'y';

	/* A folder follows its entries. */
	CHANGES_EACH(change, changes)
		change->wanted = change->wanted && change->item;
	CHANGES_EACH(item, changes) {
		bool delicate = item_care(item);

		if (!item_is_pending(item) || !item->wanted || (delicate_only && !delicate))
			continue;
		if (answer != 'q') {
			if (delicate || !S_ISDIR(item->next.mode ?: item->base.mode))
				show_item(prompt, item);
			item_print(prompt->review, &prompt->printer, item);
			while ((answer = ask(
					prompt,
					delicate
						? "This needs care. Apply it? [y]es, [n]o, [d]iff, "
						  "[q]uit asking:"
						: "Apply it? [y]es, [n]o, [d]iff, [q]uit asking:",
					"yes no diff quit")) == 'd')
				show_item(prompt, item);
		}
		if (!answer)
			return false;
		want(changes, item, answer == 'y');
	}
	return true;
}

static void show_diff_if_short(struct prompt *prompt)
{
	struct printer held = prompt->printer;

	held.fd = -1;
	held.pending = (struct buf){ 0 };
	patch_add_wanted(&(struct patch){ prompt->review, &held });
	if (buf_len(&held.pending) <= PATCH_HELD_MAX)
		buf_add(&prompt->printer.pending, buf_span(&held.pending));
	else
		printer_format(&prompt->printer, TONE_PLAIN, "The diff is long; d shows it.");
	buf_done(&held.pending);
}

static enum decision converse(struct prompt *prompt)
{
	struct review *review = prompt->review;
	AUTO_FREE char *project = printer_quote("", review->project);

	show_diff_if_short(prompt);
	for (;;) {
		printer_format(&prompt->printer, TONE_HEADING,
		               "Changes to %s (review %s):", project, review->id);
		items_print(review, &prompt->printer, SUMMARY_ITEMS_MAX);

		char answer =
			ask(prompt,
		            "Apply [a]ll, [s]ome or [n]one, see the [d]iff, or [k]eep for later?",
		            "all some none diff keep");
		if (answer == 'd')
			patch_add_wanted(&(struct patch){ review, &prompt->printer });
		else if (answer == 'a' || answer == 's')
			return ask_each(prompt, answer == 'a') ? DECISION_APPLY : DECISION_KEEP;
		else if (answer == 'n' &&
		         ask(prompt, "Discard them for good? [y]es, [n]o:", "yes no") == 'y')
			return DECISION_DISCARD;
		else
			return DECISION_KEEP;
	}
}

enum decision review_ask(struct review *review, int terminal_fd)
{
	struct prompt prompt = { review };

	printer_init(&prompt.printer, terminal_fd);
	/* The guest may have left the terminal writing invisibly, or in another alphabet. */
	if (prompt.printer.colours)
		buf_add(&prompt.printer.pending, SPAN("\033[m\033(B\017"));
	printer_format(&prompt.printer, TONE_PLAIN, "%s", "");
	printer_flush(&prompt.printer);
	usleep(SETTLE_US);

	enum decision decision = converse(&prompt);
	printer_flush(&prompt.printer);
	return decision;
}
