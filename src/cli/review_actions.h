/* What the end of a run and `hutch apply` share: asking the user, applying, and saying how it went.
 */
#pragma once

#include "review/review.h"

#define EXIT_NOT_ALL_APPLIED 1
#define SUMMARY_ITEMS_MAX 30

enum decision {
	DECISION_KEEP,
	DECISION_APPLY, /* the changes that are now wanted */
	DECISION_DISCARD,
};

/* The user's terminal, if we are in its foreground and it is both stdin and stderr. Else -1. */
int review_open_terminal(void);
/* Shows the wanted changes of an assessed review, and asks what is to become of them. */
enum decision review_ask(struct review *review, int terminal_fd);
/* Applies what is wanted. Returns how many items were refused, each of which it has named. */
int review_apply_wanted(struct review *review, bool force, struct error *err);
/* Both of those, or whatever else the user decides. */
int review_ask_and_act(struct review *review, int terminal_fd, bool force, enum decision *decision,
                       struct error *err);
/* Says what is left, if anything, and how to go on. */
void review_explain_rest(struct review *review);
void review_explain_left_out(const struct review *review);
