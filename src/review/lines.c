/*
 * Myers's algorithm in linear space: search from both ends for a point on a shortest edit path, and
 * solve the two halves. The search spends from a budget that grows with the input. Once that is
 * gone, what is still unsolved counts as replaced, which is correct but not the shortest.
 */
#include "review/lines.h"

#include "base/alloc.h"

#define STEPS_AT_LEAST 2000000
#define STEPS_PER_LINE 200

struct range {
	struct line *first;
	long count;
};

struct search {
	long *reach[2]; /* forwards and backwards: how far along `old` each diagonal has come */
	long budget;
};

uint64_t hash_bytes(uint64_t hash, struct span bytes)
{
	for (size_t i = 0; i < bytes.len; i++)
		hash = (hash ^ hash >> 32 ^ ((uint8_t)bytes.data[i] + 1U)) * 0x9e3779b97f4a7c15;
	return hash;
}

static void split(struct span text, struct lines *out)
{
	struct span line;
	size_t count = 0;

	for (struct span rest = text; span_take_item(&rest, '\n', &line);)
		count++;
	*out = (struct lines){ .items = xresize(NULL, count + 1, sizeof(struct line)) };
	while (span_take_until(&text, '\n', &line)) {
		line.len++;
		out->items[out->count++] = (struct line){ line, hash_bytes(0, line) };
	}
	if (text.len > 0)
		out->items[out->count++] = (struct line){ text, hash_bytes(0, text) };
}

static bool alike(const struct line *a, const struct line *b)
{
	return a->hash == b->hash && span_equal(a->text, b->text);
}

static const struct line *nth(struct range range, long index, bool backwards)
{
	return &range.first[backwards ? range.count - 1 - index : index];
}

/* Takes diagonal k one edit further, and then along all equal lines. -1 if it leaves the grid. */
static long advance(struct search *search, struct range old, struct range new, long edits, long k,
                    bool backwards)
{
	long *reach = search->reach[backwards];
	long down = k < edits ? reach[k + 1] : -1, right = k > -edits ? reach[k - 1] : -1;
	long x = edits == 0 ? 0 : -1;

	if (down >= 0 && down - k <= new.count)
		x = down;
	if (right >= 0 && right < old.count)
		x = MAX(x, right + 1);
	search->budget--;
	while (x >= 0 && x < old.count &&
	       x - k < new.count &&alike(nth(old, x, backwards), nth(new, x - k, backwards))) {
		x++;
		search->budget--;
	}
	return reach[k] = x;
}

static bool find_middle(struct search *search, struct range old, struct range new, long *old_at,
                        long *new_at)
{
	long delta = old.count - new.count;

	for (long round = 0; search->budget > 0; round++) {
		long edits = round / 2, other_edits = (round + 1) / 2 - 1;
		bool backwards = round % 2, may_meet = backwards == (delta % 2 == 0);

		for (long k = -edits; k <= edits; k += 2) {
			long x = advance(search, old, new, edits, k, backwards);

			if (x < 0 || !may_meet || labs(delta - k) > other_edits)
				continue;
			long other = search->reach[!backwards][delta - k];
			if (other < 0 || x + other < old.count)
				continue;
			*old_at = backwards ? old.count - x : x;
			*new_at = backwards ? new.count - (x - k) : x - k;
			return true;
		}
	}
	return false;
}

static void mark(struct range range)
{
	for (long i = 0; i < range.count; i++)
		range.first[i].differs = true;
}

static struct range after(struct range range, long skipped)
{
	return (struct range){ range.first + skipped, range.count - skipped };
}

/* Each level halves the number of edits, which bounds the depth. */
static void solve(struct search *search, struct range old, struct range new)
{
	long old_at, new_at;

	while (old.count > 0 && new.count > 0 && alike(old.first, new.first)) {
		old = after(old, 1);
		new = after(new, 1);
	}
	while (old.count > 0 && new.count > 0 && alike(nth(old, 0, true), nth(new, 0, true))) {
		old.count--;
		new.count--;
	}
	if (old.count == 0 || new.count == 0 || !find_middle(search, old, new, &old_at, &new_at)) {
		mark(old);
		mark(new);
		return;
	}
	solve(search, (struct range){ old.first, old_at }, (struct range){ new.first, new_at });
	solve(search, after(old, old_at), after(new, new_at));
}

static void count_differing(struct lines *lines)
{
	for (size_t i = 0; i < lines->count; i++)
		lines->differing += lines->items[i].differs;
}

void lines_compare(struct span old_text, struct span new_text, struct lines *old, struct lines *new)
{
	split(old_text, old);
	split(new_text, new);

	size_t total = old->count + new->count, half = total / 2 + 2;
	AUTO_FREE long *room = xresize(NULL, 4 * half, sizeof(long));
	struct search search = { { room + half, room + 3 * half },
		                 STEPS_AT_LEAST + STEPS_PER_LINE * (long)total };

	solve(&search, (struct range){ old->items, (long)old->count },
	      (struct range){ new->items, (long)new->count });
	count_differing(old);
	count_differing(new);
}

void lines_done(struct lines *lines)
{
	free(TAKE_PTR(lines->items));
}
