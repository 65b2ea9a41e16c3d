#include "cli/review_command.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "cli/review_actions.h"
#include "cli/review_request.h"
#include "review/assess.h"
#include "review/care.h"
#include "review/choose.h"
#include "review/drafts.h"
#include "review/items.h"
#include "review/patch.h"

static int exit_code(int r, const struct error *err)
{
	if (r < 0)
		log_line("%s", err->text);
	return r < 0 ? EXIT_HUTCH_FAILED : r > 0 ? EXIT_NOT_ALL_APPLIED : 0;
}

/* That is no failure: a run that changed nothing leaves none. */
static int say_none(const struct review_request *request)
{
	log_line("no changes are kept for %s%s", request->invocation.cwd,
	         request->all.count > (request->review != NULL)
	                 ? "; `hutch diff --list` shows those of other folders"
	                 : "");
	return 0;
}

/* Returns 1 if there are changes. */
static int load(struct review_request *request, bool to_change, struct error *err)
{
	struct review *review = request->review;
	int r = review ? review_load(review, to_change, err) : 0;

	if (r < 0)
		return r;
	if (!review || review->changes.count == 0)
		return say_none(request);
	review->home = request->invocation.home;
	review_assess(review);
	if (review->changes.torn)
		log_line("the machine went down during the run of review %s, so its files may be "
		         "cut "
		         "short or missing; check them, then apply them with --force",
		         review->id);
	return 1;
}

static int show(struct review_request *request, bool stat, struct patch patch, struct error *err)
{
	struct printer *printer = patch.printer;
	int r = review_request_pick(request, err);

	if (r < 0 || (r = load(request, false, err)) <= 0 ||
	    (r = review_request_select(request, false, err)) < 0)
		return r;
	patch.review = request->review;
	items_group(&patch.review->changes, false);
	if (stat)
		items_print(patch.review, printer, SIZE_MAX);
	else
		patch_add_wanted(&patch);
	if (patch.noted > 0 && !printer->escapes)
		log_line("the diff only mentions %zu binary or large file%s; `hutch apply` applies "
		         "those too",
		         patch.noted, patch.noted == 1 ? "" : "s");
	return 0;
}

int diff_main(char **args)
{
	static bool stat, list, as_text, with_git_data;
	static const struct review_switch switches[] = {
		{ "--stat", "One line for each change", &stat },
		{ "--text", "Show binary files line by line too", &as_text },
		{ "--git-data", "Show the changes in .git file by file too", &with_git_data },
		{ "--list", "List the reviews of all folders instead", &list },
		{ 0 },
	};
	static const struct review_syntax syntax = {
		"diff", "Shows the changes that `hutch run --review` has kept, as git would.",
		switches
	};
	AUTO_REVIEW_REQUEST struct review_request request;
	struct printer printer;
	struct error err;
	int r = review_request_parse(&request, &syntax, args, &err);

	if (r != 0)
		return exit_code(MIN(r, 0), &err);
	printer_init(&printer, STDOUT_FILENO);
	if (!list)
		r = show(&request, stat, (struct patch){ NULL, &printer, as_text, with_git_data },
		         &err);
	else if (request.words.count > 0)
		r = error_set(&err, -EINVAL, "--list takes no review or path");
	else if (request.all.count > 0)
		reviews_print(request.all.items, request.all.count, &printer);
	if (printer_flush(&printer) < 0 && r == 0)
		r = error_sys(&err, printer.failure, "cannot write the diff");
	return exit_code(r, &err);
}

/* Names the items that need care, lie within the request's paths, and were not singled out. */
static int explain_held(struct review_request *request, struct error *err)
{
	struct review *review = request->review;
	int count = 0;

	CHANGES_EACH(change, &review->changes) {
		change->chosen = change->wanted;
		change->wanted = false;
	}
	review_request_select(request, false, err);
	CHANGES_EACH(item, &review->changes) {
		const struct change *delicate = item->care ? item : change_source(item);

		if (!item_is_pending(item) || !item->wanted || !delicate->care ||
		    delicate->chosen || count++ >= SUMMARY_ITEMS_MAX)
			continue;
		AUTO_FREE char *name = span_dup(span_head(
			span_of(delicate->path),
			delicate->repository ? git_folder_len(delicate->path) : SIZE_MAX));
		AUTO_FREE char *path = printer_quote("", name);
		log_line("held back: %s: %s", path, care_explain(delicate->care));
	}
	if (count > 0)
		log_line("to apply what is held back, name it: `hutch apply %s PATH`", review->id);
	return count;
}

static int apply_named(struct review_request *request, bool force, struct error *err)
{
	int r = review_request_select(request, true, err);

	if (r < 0 || (r = review_apply_wanted(request->review, force, err)) < 0)
		return r;
	return r + explain_held(request, err);
}

static int apply_by_asking(struct review_request *request, bool force, struct error *err)
{
	AUTO_CLOSE int terminal_fd = review_open_terminal();
	struct review *review = request->review;

	if (terminal_fd < 0)
		return error_set(err, -ENOTTY,
		                 "--interactive needs a terminal; name paths instead");

	int r = review_request_select(request, false, err);
	return r < 0 ? r
	             : review_ask_and_act(review, terminal_fd, force, &(enum decision){ 0 }, err);
}

int apply_main(char **args)
{
	static bool interactive, force;
	static const struct review_switch switches[] = {
		{ "--interactive", "Show the changes and ask, as at the end of a run",
		  &interactive },
		{ "--force", "At each PATH, overwrite what changed on the host meanwhile", &force },
		{ 0 },
	};
	static const struct review_syntax syntax = {
		"apply",
		"Writes the changes that `hutch run --review` has kept to the project. Hooks, "
		"settings\n"
		"and links that lead outside are applied only when named. Exits with 1 if some of "
		"the\n"
		"changes were not applied; those stay in the review.",
		switches,
	};
	AUTO_REVIEW_REQUEST struct review_request request;
	struct error err;
	int r = review_request_parse(&request, &syntax, args, &err);

	if (r != 0 || (r = review_request_pick(&request, &err)) < 0)
		return exit_code(MIN(r, 0), &err);
	if (force && !review_request_has_paths(&request))
		r = error_set(&err, -EINVAL, "--force needs the paths to overwrite; . means all");
	if (r < 0 || (r = load(&request, true, &err)) <= 0)
		return exit_code(r, &err);
	items_group(&request.review->changes, true);
	r = (interactive ? apply_by_asking : apply_named)(&request, force, &err);
	if (r >= 0)
		review_explain_rest(request.review);
	return exit_code(r, &err);
}

static int discard_paths(struct review_request *request, struct error *err)
{
	int r = load(request, true, err);

	if (r <= 0 || (r = review_request_select(request, false, err)) < 0)
		return r;
	drafts_remove(request->review);
	choose_to_drop(&request->review->changes);
	r = review_save(request->review, err);
	if (r == 0)
		review_explain_rest(request->review);
	return r;
}

int discard_main(char **args)
{
	static const struct review_switch switches[] = { { 0 } };
	static const struct review_syntax syntax = {
		"discard", "Drops the changes that `hutch run --review` has kept, for good.",
		switches
	};
	AUTO_REVIEW_REQUEST struct review_request request;
	struct error err;
	int r = review_request_parse(&request, &syntax, args, &err);

	if (r != 0 || (r = review_request_pick(&request, &err)) < 0)
		return exit_code(MIN(r, 0), &err);
	if (!request.review)
		return say_none(&request);
	if (review_request_has_paths(&request))
		r = discard_paths(&request, &err);
	else if ((r = review_lock(request.review, &err)) == 0 &&
	         (r = review_remove(request.review, &err)) == 0)
		log_line("discarded review %s", request.review->id);
	return exit_code(r, &err);
}
