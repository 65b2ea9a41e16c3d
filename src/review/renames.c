/* The overlay records a rename as a removal and a new file. Equal contents tie the two together. */
#include "base/alloc.h"
#include "base/path.h"
#include "review/care.h"
#include "review/scan.h"

struct candidate {
	struct change *change;
	uint64_t size, hash;
	bool is_new;
};

static int compare_numbers(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int compare_contents(const struct candidate *a, const struct candidate *b)
{
	return compare_numbers(a->size, b->size) ?: compare_numbers(a->hash, b->hash);
}

/* Among equal files, the removed come first, and both kinds in the order of their paths. */
static int compare(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;

	return compare_contents(a, b)
	               ?: compare_numbers(a->is_new, b->is_new)
	               ?: strcmp(a->change->path, b->change->path);
}

/* How many from the first on look the same, and how many of those were removed. */
static size_t measure_run(const struct candidate *first, size_t most, size_t *removed)
{
	size_t count = 0;

	for (*removed = 0; count < most && compare_contents(first, first + count) == 0; count++)
		*removed += !first[count].is_new;
	return count;
}

static void hash(struct review *review, struct candidate *candidate)
{
	struct change *change = candidate->change;
	struct place place;

	if (finder_locate(candidate->is_new ? &review->guest : &review->host, change->path,
	                  &place) == 0)
		candidate->hash =
			node_hash(place, candidate->is_new ? &change->next : &change->base);
}

static void pair(struct review *review, struct change *from, struct change *to, uint64_t *last)
{
	struct node moved = from->base;
	struct place host, guest;

	moved.mode = to->next.mode;
	if (finder_locate(&review->host, from->path, &host) < 0 ||
	    finder_locate(&review->guest, to->path, &guest) < 0 ||
	    !node_equal(host, &moved, guest, &to->next))
		return;
	from->rename = to->rename = ++*last;
	/* That explains why it was copied from the host. */
	if (to->found == SNAG_HOST_REMOVED)
		to->found = SNAG_NONE;
}

void renames_find(struct review *review)
{
	AUTO_FREE struct candidate *all = xresize(NULL, review->changes.count + 1, sizeof(*all));
	size_t count = 0, run, removed;
	uint64_t last = 0;

	CHANGES_EACH(change, &review->changes) {
		const struct node *node = change->next.mode ? &change->next : &change->base;

		if (!(change->base.mode && change->next.mode) && S_ISREG(node->mode) &&
		    node->size > 0 && git_folder_len(change->path) == 0)
			all[count++] =
				(struct candidate){ change, node->size, 0, node == &change->next };
	}
	qsort(all, count, sizeof(*all), compare);
	/* Only a size that occurs on both sides is worth reading. */
	for (size_t at = 0; at < count; at += run) {
		run = measure_run(all + at, count - at, &removed);
		for (size_t i = 0; removed > 0 && removed < run && i < run; i++)
			hash(review, &all[at + i]);
	}
	qsort(all, count, sizeof(*all), compare);
	for (size_t at = 0; at < count; at += run) {
		run = measure_run(all + at, count - at, &removed);
		for (size_t i = 0; i < MIN(removed, run - removed); i++)
			pair(review, all[at + i].change, all[at + removed + i].change, &last);
	}
}
