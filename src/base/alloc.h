/*
 * Allocation that cannot fail. Every size that comes from outside is checked against a cap first,
 * so a failure means that the process itself is out of memory. It aborts, which ends its sandboxes.
 */
#pragma once

#include <stdlib.h>

#include "base/macros.h"

/* Zeroed. */
void *xalloc(size_t size) __attribute__((malloc, returns_nonnull));
void *xresize(void *old, size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xformat(const char *format, ...) PRINTF(1) __attribute__((returns_nonnull));

#define NEW(type) ((type *)xalloc(sizeof(type)))
/* Grows a heap array by one element, and names that element. */
#define APPEND(array, count)                                                                       \
	(*((array) = xresize((array), (count) + 1, sizeof(*(array))), &(array)[(count)++]))

static inline void free_at(void *pointer)
{
	free(*(void **)pointer);
}
#define AUTO_FREE CLEANUP(free_at)
