/* A circular list whose links live inside its members. */
#pragma once

#include "base/macros.h"

struct list {
	struct list *prev, *next;
};

#define LIST_INIT(name)                                                                            \
	{                                                                                          \
		&(name), &(name)                                                                   \
	}

static inline void list_init(struct list *head)
{
	head->prev = head->next = head;
}

static inline bool list_empty(const struct list *head)
{
	return head->next == head;
}

static inline void list_append(struct list *head, struct list *link)
{
	link->prev = head->prev;
	link->next = head;
	head->prev->next = link;
	head->prev = link;
}

/* Harmless on a link that is zeroed, or was removed before. */
static inline void list_remove(struct list *link)
{
	if (!link->next)
		return;
	link->prev->next = link->next;
	link->next->prev = link->prev;
	link->prev = link->next = NULL;
}

/* Removes and returns the first link of a list that is not empty. */
static inline struct list *list_shift(struct list *head)
{
	struct list *link = head->next;

	head->next = link->next;
	link->next->prev = head;
	link->prev = link->next = NULL;
	return link;
}

/* The body may remove `link`, but no other member. */
#define LIST_EACH(link, head)                                                                      \
	for (struct list * (link) = (head)->next, *next_ = (link)->next; (link) != (head);         \
	     (link) = next_, next_ = (link)->next)
