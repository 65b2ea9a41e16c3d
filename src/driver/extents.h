/* The parts of a sparse file that hold data. */
#pragma once

#include <errno.h>
#include <unistd.h>

#include "base/macros.h"

struct extent {
	off_t start, end;
};

/* Moves a zeroed extent to the first one, and then to each next. 1, 0 at the end, or -errno. */
static inline int extent_next(int fd, struct extent *extent)
{
	if ((extent->start = lseek(fd, extent->end, SEEK_DATA)) < 0)
		return errno == ENXIO ? 0 : last_errno();
	return (extent->end = lseek(fd, extent->start, SEEK_HOLE)) < 0 ? last_errno() : 1;
}
