/*
 * Changes as a person counts them. An item is one file, a rename, a repository's data, or a large
 * folder that came or went whole. Its first change stands for it.
 */
#pragma once

#include "review/printer.h"
#include "review/review.h"

/* After review_assess(). With `fold`, large folders are one item. */
void items_group(struct change_list *changes, bool fold);
/* The changes that belong to an item lie before this one. */
struct change *item_end(const struct change_list *changes, const struct change *item);
/* One of its changes that has a snag, or NULL. */
const struct change *item_snagged(const struct change_list *changes, const struct change *item);
enum care item_care(const struct change *item);
/* Such as "M src/main.c". On the heap. */
char *item_describe(const struct change_list *changes, const struct change *item);

static inline bool item_is_pending(const struct change *change)
{
	return change->item == change;
}

/* One line, with its count of changed lines and any warning. */
void item_print(struct review *review, struct printer *printer, const struct change *item);
/* Those that are wanted: at most `most` ordinary ones, and as many that need care. */
void items_print(struct review *review, struct printer *printer, size_t most);
size_t items_count(const struct change_list *changes);
