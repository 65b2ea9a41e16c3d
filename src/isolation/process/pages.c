#include "isolation/process/pages.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define HUGE_PAGE ((size_t)2 << 20)
#define ARENA_MIN ((size_t)256 << 10) /* what is smaller is a stack for frames, and soon freed */
#define GAP ((size_t)2 << 30)

static char *arenas, *arenas_end;

static void *map(void *hint, size_t size, int protection)
{
	void *start = mmap(hint, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return start == MAP_FAILED ? NULL : start;
}

static char *huge_page_of(char *address)
{
	return address - (uintptr_t)address % HUGE_PAGE;
}

void *hutch_place_arena(void *unused, size_t size)
{
	if (!arenas) {
		/* Other mappings fill a gap from its top. */
		char *gap = map(NULL, GAP, PROT_NONE);

		if (gap && munmap(gap, GAP) == 0)
			arenas = arenas_end = huge_page_of(gap + HUGE_PAGE);
	}
	char *start = map(size < ARENA_MIN ? NULL : arenas_end, size, PROT_READ | PROT_WRITE);

	if (start && start == arenas_end)
		arenas_end += size;
	return start;
}

void hutch_use_huge_pages(void)
{
	char *heap = huge_page_of(sbrk(0));

	for (char *page = arenas; page != huge_page_of(arenas_end); page += HUGE_PAGE)
		madvise(page, HUGE_PAGE, MADV_COLLAPSE);
	/* Until it is past the heap's start. */
	while ((uintptr_t)heap >= HUGE_PAGE &&
	       madvise(heap - HUGE_PAGE, HUGE_PAGE, MADV_COLLAPSE) == 0)
		heap -= HUGE_PAGE;
}
