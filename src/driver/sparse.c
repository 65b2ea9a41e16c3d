#include "driver/sparse.h"

#include <linux/fs.h>
#include <sys/ioctl.h>

#include "base/alloc.h"
#include "base/fd.h"

int sparse_write(int fd, struct span bytes, off_t offset)
{
	return lseek(fd, offset, SEEK_SET) < 0 ? last_errno() : fd_write_all(fd, bytes);
}

/* The two may be on different mounts, between which the kernel does not always copy. */
int sparse_copy(int from_fd, int to_fd)
{
	AUTO_FREE char *bytes = xalloc(MIB);
	struct extent data = { 0 };
	int r;

	if (ioctl(to_fd, FICLONE, from_fd) == 0)
		return 0;
	while ((r = extent_next(from_fd, &data)) > 0) {
		for (off_t at = data.start; at < data.end;) {
			ssize_t len = pread(from_fd, bytes, MIN((size_t)(data.end - at), MIB), at);

			if (len <= 0)
				return len < 0 ? last_errno() : -EIO;
			if ((r = sparse_write(to_fd, (struct span){ bytes, (size_t)len }, at)) < 0)
				return r;
			at += len;
		}
	}
	return r;
}
