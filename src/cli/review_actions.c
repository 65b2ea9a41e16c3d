#include "cli/review_actions.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/log.h"
#include "review/apply.h"
#include "review/assess.h"
#include "review/choose.h"
#include "review/items.h"

static const char *plural(size_t count)
{
	return count == 1 ? "" : "s";
}

static int explain_refusals(const struct review *review)
{
	const struct change_list *changes = &review->changes;
	bool any_yields = false;
	int count = 0;

	CHANGES_EACH(item, changes) {
		const struct change *snagged =
			item_is_pending(item) && item->wanted ? item_snagged(changes, item) : NULL;

		if (!snagged || count++ >= SUMMARY_ITEMS_MAX)
			continue;
		AUTO_FREE char *path = printer_quote("", snagged->path);
		log_line("not applied: %s: %s%s", path, snag_explain(snagged->snag),
		         item->repository ? "; git's data is applied whole or not at all" : "");
		any_yields = any_yields || snag_yields(snagged->snag);
	}
	if (count > SUMMARY_ITEMS_MAX)
		log_line("not applied: %d more", count - SUMMARY_ITEMS_MAX);
	if (any_yields)
		log_line("`hutch diff %s PATH` compares the two sides, and `hutch apply --force %s "
		         "PATH` takes the sandbox's",
		         review->id, review->id);
	return count;
}

int review_apply_wanted(struct review *review, bool force, struct error *err)
{
	struct change_list *changes = &review->changes;
	size_t applied = 0;

	choose_wholes(changes);
	choose_applicable(changes, force);

	int r = review_apply(review, err);
	if (r < 0)
		return r;
	CHANGES_EACH(change, changes)
		applied += item_is_pending(change) && change->settled;
	if (applied > 0)
		log_line("applied %zu change%s to %s", applied, plural(applied), review->project);
	items_group(changes, true);
	return explain_refusals(review);
}

int review_ask_and_act(struct review *review, int terminal_fd, bool force, enum decision *decision,
                       struct error *err)
{
	*decision = review_ask(review, terminal_fd);
	if (*decision == DECISION_KEEP)
		return 0;
	if (*decision == DECISION_DISCARD) {
		choose_to_drop(&review->changes);
		return review_save(review, err);
	}
	/* The user may have thought it over for hours. */
	review_assess(review);
	return review_apply_wanted(review, force, err);
}

void review_explain_rest(struct review *review)
{
	const char *id = review->id;

	items_group(&review->changes, true);

	size_t count = items_count(&review->changes);
	if (count > 0)
		log_line("%zu change%s kept for review: `hutch diff %s`, then `hutch apply %s` or "
		         "`hutch discard %s`",
		         count, count == 1 ? " is" : "s are", id, id, id);
}

void review_explain_left_out(const struct review *review)
{
	uint64_t count = review->changes.left_out;

	if (count > 0)
		log_line("left out of the review: %" PRIu64 " FIFO%s or socket%s", count,
		         plural(count), plural(count));
}
