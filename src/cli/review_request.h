/* The command line of `hutch diff`, `apply` and `discard`: switches, a review, and paths in it. */
#pragma once

#include "cli/options.h"
#include "review/printer.h"
#include "review/review.h"

struct review_switch {
	const char *name, *help;
	bool *value;
};

struct review_syntax {
	const char *command, *summary;
	const struct review_switch *switches; /* ended by one with no name */
};

struct review_request {
	struct invocation invocation;
	struct reviews all;
	struct strv words;
	size_t words_before_dashes; /* SIZE_MAX without a "--" */
	/* After review_request_pick(): */
	struct review *review; /* NULL if none was named, and the current folder has none */
	size_t first_path;     /* among the words */
};

/* Returns 1 if it has printed the help instead. Afterwards review_request_done() is always due. */
int review_request_parse(struct review_request *out, const struct review_syntax *syntax,
                         char **args, struct error *err);
int review_request_pick(struct review_request *request, struct error *err);
/* Marks the changes within its paths as wanted, or all. As for choose_path(). */
int review_request_select(struct review_request *request, bool named_only, struct error *err);
void review_request_done(struct review_request *request);
#define AUTO_REVIEW_REQUEST CLEANUP(review_request_done)

static inline bool review_request_has_paths(const struct review_request *request)
{
	return request->first_path < request->words.count;
}

/* As a table. */
void reviews_print(struct review *const *reviews, size_t count, struct printer *printer);
