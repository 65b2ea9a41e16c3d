/* Files with holes: a guest's memory, and its disk. */
#pragma once

#include <errno.h>
#include <unistd.h>

#include "base/span.h"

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

int sparse_write(int fd, struct span bytes, off_t offset);
/* Into a file that is as long, and has no data yet. */
int sparse_copy(int from_fd, int to_fd);
