#include "project/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"

int regular_open(int folder_fd, const char *path)
{
	AUTO_CLOSE int fd = fd_open(folder_fd, path, O_PATH, 0);
	AUTO_FREE char *handle = xformat("/proc/self/fd/%d", fd);
	struct stat st;

	if (fd < 0)
		return fd;
	return fstat(fd, &st) < 0 || !S_ISREG(st.st_mode)
	               ? -EINVAL
	               : fd_open(AT_FDCWD, handle, O_RDONLY | O_NONBLOCK, 0);
}

int regular_read(int folder_fd, const char *path, struct buf *out, size_t most)
{
	AUTO_CLOSE int fd = regular_open(folder_fd, path);

	return fd < 0 ? fd : fd_read_all(fd, out, most);
}

bool entry_exists(const char *folder, const char *name)
{
	AUTO_FREE char *path = path_resolve(folder, name);

	return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}
