#include "cli/review_request.h"

#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"
#include "review/choose.h"
#include "review/printer.h"

#define ID_PREFIX_MIN 4

static void print_help(const struct review_syntax *syntax)
{
	printf("Usage: hutch %s [FLAGS] [REVIEW] [--] [PATH...]\n\n%s\n\n"
	       "REVIEW is an id, its first %d or more characters, or the run's --name. Without "
	       "it,\n"
	       "the current folder's one review is meant. Without a PATH, all changes are.\n",
	       syntax->command, syntax->summary, ID_PREFIX_MIN);
	for (const struct review_switch *flag = syntax->switches; flag->name; flag++)
		printf("%s  %-15s %s\n", flag == syntax->switches ? "\n" : "", flag->name,
		       flag->help);
}

static int set_switch(const struct review_syntax *syntax, const char *word, struct error *err)
{
	const char *guess = NULL;

	for (const struct review_switch *flag = syntax->switches; flag->name; flag++) {
		if (strcmp(word, flag->name) == 0) {
			*flag->value = true;
			return 0;
		}
		if (text_distance(span_of(word), span_of(flag->name)) <= 2)
			guess = flag->name;
	}
	if (guess)
		return error_set(err, -EINVAL, "unknown flag %s; did you mean %s?", word, guess);
	return error_set(err, -EINVAL, "unknown flag %s; `hutch %s --help` lists them", word,
	                 syntax->command);
}

int review_request_parse(struct review_request *out, const struct review_syntax *syntax,
                         char **args, struct error *err)
{
	static const struct own_option no_options[] = { { 0 } };
	static const struct syntax no_policy = { .options = no_options };

	*out = (struct review_request){ .words_before_dashes = SIZE_MAX };

	int r = invocation_parse(&out->invocation, &no_policy, (char *[]){ NULL }, err);
	for (; r == 0 && *args; args++) {
		if (**args != '-' || out->words_before_dashes != SIZE_MAX) {
			strv_add(&out->words, *args);
		} else if (strcmp(*args, "--") == 0) {
			out->words_before_dashes = out->words.count;
		} else if (strcmp(*args, "--help") == 0 || strcmp(*args, "-h") == 0) {
			print_help(syntax);
			return 1;
		} else {
			r = set_switch(syntax, *args, err);
		}
	}
	return r < 0 ? r : reviews_list(out->invocation.state, &out->all, err);
}

void review_request_done(struct review_request *request)
{
	reviews_done(&request->all);
	strv_done(&request->words);
	invocation_done(&request->invocation);
}

void reviews_print(struct review *const *reviews, size_t count, struct printer *printer)
{
	printer_format(printer, TONE_HEADING, "%-8s  %-20s  %-7s  %-12s  %s", "ID", "STARTED",
	               "STATE", "NAME", "FOLDER");
	for (size_t i = 0; i < count; i++) {
		const struct review *review = reviews[i];
		AUTO_FREE char *project = printer_quote("", review->project ?: "?");

		printer_format(printer, TONE_PLAIN, "%-8s  %.19sZ  %-7s  %-12s  %s", review->id,
		               clock_format(review->started_ns / 1000000).text,
		               !review->project            ? "unknown"
		               : review_is_running(review) ? "running"
		                                           : "pending",
		               review->name ?: "-", project);
	}
}

static bool answers_to(const struct review *review, const char *word)
{
	return (review->name && strcmp(review->name, word) == 0) ||
	       (strlen(word) >= ID_PREFIX_MIN && strncmp(review->id, word, strlen(word)) == 0);
}

/* How well a review fits: the more, the nearer its project is to the current folder. */
static size_t fit(const struct review *review, const char *word, const char *cwd)
{
	bool here = review->project && path_within(cwd, review->project);

	if (word ? !answers_to(review, word) : !here)
		return 0;
	return here ? 1 + strlen(review->project) : 1;
}

/* Sets the request's review to the one that fits best, if any fits. */
static int find(struct review_request *request, const char *word, struct error *err)
{
	const struct reviews *all = &request->all;
	AUTO_FREE struct review **best = xalloc((all->count + 1) * sizeof(struct review *));
	size_t count = 0, best_fit = 1;
	struct printer printer;

	for (size_t i = 0; i < all->count; i++) {
		size_t its_fit = fit(all->items[i], word, request->invocation.cwd);

		if (its_fit > best_fit)
			count = 0;
		best_fit = MAX(best_fit, its_fit);
		if (its_fit == best_fit)
			best[count++] = all->items[i];
	}
	request->review = count == 1 ? best[0] : NULL;
	if (count <= 1)
		return 0;
	printer_init(&printer, STDERR_FILENO);
	reviews_print(best, count, &printer);
	printer_flush(&printer);
	return error_set(err, -EINVAL, "%zu reviews could be meant; give the id%s of one", count,
	                 word ? "" : " or name");
}

int review_request_pick(struct review_request *request, struct error *err)
{
	size_t before_dashes = request->words_before_dashes;
	const char *word = request->words.count && before_dashes ? request->words.items[0] : NULL;
	int r = word ? find(request, word, err) : 0;

	if (r < 0)
		return r;
	if (request->review && before_dashes == SIZE_MAX && access(word ?: "", F_OK) == 0)
		return error_set(err, -EINVAL,
		                 "%s is both a review and a path; write `%s --` for the review, or "
		                 "./%s for the path",
		                 word, word, word);
	request->first_path = request->review != NULL;
	if (!request->review && !(word && before_dashes != SIZE_MAX))
		r = find(request, NULL, err);
	if (r == 0 && !request->review && request->words.count > 0)
		return error_set(err, -ENOENT,
		                 "there is no review %s; `hutch diff --list` shows all",
		                 word && before_dashes != SIZE_MAX
		                         ? "by that name or id"
		                         : "by that name or id, or of this folder");
	return r;
}

int review_request_select(struct review_request *request, bool named_only, struct error *err)
{
	struct review *review = request->review;
	const char *cwd = request->invocation.cwd;

	if (!review_request_has_paths(request))
		choose_path(&review->changes, "", named_only);
	for (size_t i = request->first_path; i < request->words.count; i++) {
		const char *word = request->words.items[i];
		AUTO_FREE char *path = path_resolve(
			path_within(cwd, review->project) ? cwd : review->project, word);

		if (!*word || !path_within(path, review->project))
			return error_set(err, -EINVAL, "'%s' is no path in %s", word,
			                 review->project);

		const char *rest = path + strlen(review->project);
		if (!choose_path(&review->changes, rest + (*rest == '/'), named_only))
			return error_set(err, -ENOENT,
			                 "review %s has no change at %s; `hutch diff --stat` lists "
			                 "its changes, and `hutch diff --list` all reviews",
			                 review->id, word);
	}
	choose_wholes(&review->changes);
	return 0;
}
