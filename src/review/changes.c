#include "review/changes.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/path.h"
#include "base/text.h"

#define HEADER "changes "
#define TRAILER "end\n"

/* A line has these numbers, and then the path. */
static const size_t stored_numbers[] = {
	offsetof(struct change, rename),        offsetof(struct change, base.mode),
	offsetof(struct change, base.size),     offsetof(struct change, base.inode),
	offsetof(struct change, base.links),    offsetof(struct change, base.mtime_ns),
	offsetof(struct change, base.ctime_ns), offsetof(struct change, base.hash),
	offsetof(struct change, next.mode),     offsetof(struct change, next.size),
	offsetof(struct change, next.mtime_ns),
};

static uint64_t *number_at(struct change *change, size_t offset)
{
	return (uint64_t *)(void *)((char *)change + offset);
}

struct change *changes_add(struct change_list *changes, const char *path)
{
	if (changes->count == changes->room) {
		changes->room = MAX(2 * changes->room, 16);
		changes->items = xresize(changes->items, changes->room, sizeof(struct change));
	}
	changes->items[changes->count] = (struct change){ .path = xstrdup(path) };
	return &changes->items[changes->count++];
}

bool change_path_within(const char *path, const char *top)
{
	size_t len = strlen(top);

	return strncmp(path, top, len) == 0 && (len == 0 || path[len] == '\0' || path[len] == '/');
}

/* A slash comes before any other byte. */
static int rank(char byte)
{
	return byte == '\0' ? 0 : byte == '/' ? 1 : (uint8_t)byte + 1;
}

static int compare_paths(const void *left, const void *right)
{
	const char *a = ((const struct change *)left)->path;
	const char *b = ((const struct change *)right)->path;

	while (*a && *a == *b) {
		a++;
		b++;
	}
	return rank(*a) - rank(*b);
}

struct change *changes_find(const struct change_list *changes, const char *path)
{
	const struct change key = { .path = (char *)path };

	return changes->count
	               ? bsearch(&key, changes->items, changes->count, sizeof(key), compare_paths)
	               : NULL;
}

static void link_renames(struct change_list *changes)
{
	uint64_t most = 0;

	CHANGES_EACH(change, changes)
		most = MAX(most, change->rename);

	AUTO_FREE struct change **seen = xalloc((most + 1) * sizeof(struct change *));
	CHANGES_EACH(change, changes) {
		struct change *other = TAKE(seen[change->rename], change);

		if (change->rename && other && !other->partner &&
		    !other->next.mode != !change->next.mode) {
			other->partner = change;
			change->partner = other;
		}
	}
}

void changes_link(struct change_list *changes)
{
	if (changes->count == 0)
		return;
	qsort(changes->items, changes->count, sizeof(struct change), compare_paths);
	CHANGES_EACH_BACKWARDS(change, changes) {
		size_t len = strlen(change->path);

		change->end = change + 1;
		while (change->end < changes->items + changes->count &&
		       change_path_within(change->end->path, change->path)) {
			if (!strchr(change->end->path + len + 1, '/'))
				change->end->parent = change;
			change->end = change->end->end;
		}
	}
	link_renames(changes);
}

size_t changes_pending(const struct change_list *changes)
{
	size_t count = 0;

	CHANGES_EACH(change, changes)
		count += !change->settled;
	return count;
}

void changes_done(struct change_list *changes)
{
	CHANGES_EACH(change, changes)
		free(change->path);
	free(changes->items);
	*changes = (struct change_list){ 0 };
}

void changes_format(const struct change_list *changes, struct buf *out)
{
	buf_format(out, HEADER "%d %" PRIu64 "\n", changes->torn, changes->left_out);
	CHANGES_EACH(change, changes) {
		if (change->settled)
			continue;
		buf_format(out, "%d ", change->found);
		ARRAY_EACH(offset, stored_numbers)
			buf_format(out, "%" PRIu64 " ", *number_at(change, *offset));
		text_add_percent(out, span_of(change->path), "/");
		buf_add_u8(out, '\n');
	}
	buf_add(out, SPAN(TRAILER));
}

static bool take_number(struct span *text, char separator, uint64_t *out)
{
	struct span digits;

	return span_take_until(text, separator, &digits) && span_to_u64(digits, out);
}

static bool take_change(struct span *text, struct change_list *changes)
{
	AUTO_BUF struct buf path = { 0 };
	struct change change = { 0 };
	struct span encoded;
	uint64_t found;

	if (!take_number(text, ' ', &found) || found > SNAG_TOO_DEEP)
		return false;
	ARRAY_EACH(offset, stored_numbers) {
		if (!take_number(text, ' ', number_at(&change, *offset)))
			return false;
	}
	if (!span_take_until(text, '\n', &encoded) || !text_decode_percent(&path, encoded, false) ||
	    !path_is_plain(buf_span(&path)) || change.rename > CHANGES_MAX)
		return false;

	struct change *added = changes_add(changes, buf_string(&path));
	change.path = added->path;
	change.found = (enum snag)found;
	*added = change;
	return added == changes->items || compare_paths(added - 1, added) < 0;
}

bool changes_parse(struct span text, struct change_list *out)
{
	uint64_t torn;

	if (!span_take_prefix(&text, HEADER) || !take_number(&text, ' ', &torn) ||
	    !take_number(&text, '\n', &out->left_out))
		return false;
	out->torn = torn;
	while (!span_is(text, TRAILER))
		if (!take_change(&text, out))
			return false;
	changes_link(out);
	return true;
}
