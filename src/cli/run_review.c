#include "cli/run_review.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "cli/review_actions.h"
#include "review/assess.h"
#include "review/care.h"
#include "review/choose.h"
#include "review/items.h"

#define REPORTED_MAX 1000

struct run_review {
	struct review *review;
};

int run_review_begin(struct invocation *invocation, struct run_review **out, struct error *err)
{
	struct policy *policy = &invocation->policy;
	struct review *review;

	if (!policy_needs_layer(policy))
		return 0;

	int r = review_create(invocation->state,
	                      policy->changes == CHANGES_REVIEWED ? invocation->cwd : NULL,
	                      policy->name, &review, err);
	if (r < 0)
		return r;
	review->home = invocation->home;
	policy->layer = review_layer_path(review);
	*out = NEW(struct run_review);
	(*out)->review = review;
	return 0;
}

static json_t *describe_change(const struct change_list *changes, const struct change *change)
{
	const struct change *source = change_source(change);
	const char *kind = source != change     ? "renamed"
	                   : !change->next.mode ? "deleted"
	                   : !change->base.mode ? "added"
	                                        : "modified";

	/* clang-format off */
	return json_pack("{s:o, s:s, s:o*, s:b, s:b}",
		"path", json_text(span_head(span_of(change->path),
			change->repository ? git_folder_len(change->path) : SIZE_MAX)),
		"kind", change->repository ? "git" : kind,
		"from", source != change ? json_text(span_of(source->path)) : NULL,
		"needs_care", item_care(change) != CARE_NONE,
		"conflict", item_snagged(changes, change) != NULL);
	/* clang-format on */
}

static json_t *describe_changes(const struct change_list *changes)
{
	json_t *list = json_array();

	CHANGES_EACH(change, changes) {
		if (item_is_pending(change) && json_array_size(list) < REPORTED_MAX)
			json_array_append_new(list, describe_change(changes, change));
	}
	return list;
}

static void print_summary(struct review *review)
{
	struct printer printer;

	printer_init(&printer, STDERR_FILENO);
	log_line("changes to %s:", review->project);
	items_print(review, &printer, SUMMARY_ITEMS_MAX);
	printer_flush(&printer);
}

/* Returns as review_apply_wanted() does. */
static int decide(struct review *review, enum decision *decision, struct error *err)
{
	AUTO_CLOSE int terminal_fd = review_open_terminal();

	choose_path(&review->changes, "", false);
	if (terminal_fd >= 0)
		return review_ask_and_act(review, terminal_fd, false, decision, err);
	print_summary(review);
	return 0;
}

static int conclude(struct review *review, json_t **report, struct error *err)
{
	enum decision decision = DECISION_KEEP;
	struct change_list *changes = &review->changes;
	int r = review_seal(review, err);

	if (r < 0) {
		*report = json_pack("{s:s, s:s}", "id", review->id, "state", "failed");
		return r;
	}
	review_explain_left_out(review);
	review_assess(review);
	items_group(changes, true);

	json_t *list = describe_changes(changes);
	size_t count = items_count(changes);
	if (count > 0)
		r = decide(review, &decision, err);
	review_explain_rest(review);

	size_t pending = items_count(changes);
	const char *state = count == 0                   ? "unchanged"
	                    : pending > 0                ? "kept"
	                    : decision == DECISION_APPLY ? "applied"
	                                                 : "discarded";
	*report = json_pack("{s:s?, s:s, s:I, s:I, s:o}", "id", pending > 0 ? review->id : NULL,
	                    "state", state, "count", (json_int_t)count, "pending",
	                    (json_int_t)pending, "changes", list);
	return r;
}

void run_review_conclude(struct run_review *run_review, struct run_result *result)
{
	struct error err;

	if (!run_review)
		return;

	struct review *review = run_review->review;
	int r = review->project ? conclude(review, &result->review, &err)
	                        : review_remove(review, &err);
	if (r < 0)
		log_line("%s", err.text);
	result->output_lost = result->output_lost || r != 0;
	review_free(review);
	free(run_review);
}
