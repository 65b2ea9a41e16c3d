/*
 * Puts the warm Python's memory in huge pages. A fork and an exit pay by the page, while a write
 * still copies only a small one. Part of libhutch-join.so.
 */
#pragma once

#include <stddef.h>

/* Allocates Python's arenas side by side, where they would lie scattered between libraries. */
__attribute__((visibility("default"))) void *hutch_place_arena(void *unused, size_t size);

/* For those arenas and C's heap. It does nothing before Linux 6.1, or if no huge page is free. */
__attribute__((visibility("default"))) void hutch_use_huge_pages(void);
