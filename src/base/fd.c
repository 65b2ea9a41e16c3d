#include "base/fd.h"

#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"

void fd_close(int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = saved;
}

int fd_open(int dir_fd, const char *path, int flags, mode_t mode)
{
	int fd = openat(dir_fd, path, flags | O_CLOEXEC | O_NOCTTY, mode);

	return fd < 0 ? last_errno() : fd;
}

int fd_set_nonblocking(int fd)
{
	int flags = fcntl(fd, F_GETFL);

	return flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0 ? last_errno() : 0;
}

int fd_write_all(int fd, struct span bytes)
{
	while (bytes.len > 0) {
		ssize_t written = write(fd, bytes.data, bytes.len);

		if (written >= 0)
			bytes = span_after(bytes, (size_t)written);
		else if (errno == EAGAIN)
			poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1);
		else if (errno != EINTR)
			return last_errno();
	}
	return 0;
}

ssize_t fd_read_into(int fd, struct buf *out, size_t most)
{
	ssize_t len = TEMP_FAILURE_RETRY(read(fd, buf_reserve(out, most), most));

	if (len < 0)
		return last_errno();
	buf_commit(out, (size_t)len);
	return len;
}

static void close_span(unsigned first, unsigned last)
{
	struct rlimit limit = { .rlim_max = 1 << 20 };

	if (first > last || close_range(first, last, 0) == 0)
		return;
	getrlimit(RLIMIT_NOFILE, &limit);
	for (unsigned fd = first; fd <= last && fd < limit.rlim_max; fd++)
		close((int)fd);
}

void fd_close_others(int first, const int *kept, size_t count)
{
	for (;;) {
		int next = INT_MAX;

		for (size_t i = 0; i < count; i++)
			if (kept[i] >= first)
				next = MIN(next, kept[i]);
		if (next > first)
			close_span((unsigned)first, (unsigned)next - 1);
		if (next == INT_MAX)
			return;
		first = next + 1;
	}
}

int file_read(int dir_fd, const char *path, struct buf *out, size_t most)
{
	AUTO_CLOSE int fd = fd_open(dir_fd, path, O_RDONLY | O_NONBLOCK, 0);
	struct stat st;

	if (fd < 0)
		return fd;
	if (fstat(fd, &st) < 0)
		return last_errno();
	if (!S_ISREG(st.st_mode))
		return S_ISDIR(st.st_mode) ? -EISDIR : -EINVAL;
	return fd_read_all(fd, out, most);
}

int memory_file_new(struct span contents)
{
	AUTO_CLOSE int fd = memfd_create("hutch", MFD_CLOEXEC);
	int r = fd < 0 ? last_errno() : fd_write_all(fd, contents);

	if (r == 0 && lseek(fd, 0, SEEK_SET) < 0)
		r = last_errno();
	return r < 0 ? r : TAKE_FD(fd);
}

int fd_read_all(int fd, struct buf *out, size_t most)
{
	for (size_t total = 0; total <= most;) {
		ssize_t len = fd_read_into(fd, out, MAX(total, 4096));

		if (len <= 0)
			return (int)len;
		total += (size_t)len;
	}
	return -EFBIG;
}

int file_write(int dir_fd, const char *path, const char *format, ...)
{
	AUTO_CLOSE int fd = fd_open(dir_fd, path, O_WRONLY | O_NOFOLLOW, 0);
	char text[512];
	va_list args;

	if (fd < 0)
		return fd;
	va_start(args, format);
	int len = vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (len < 0 || (size_t)len >= sizeof(text))
		return -ENAMETOOLONG;
	return write(fd, text, (size_t)len) < 0 ? last_errno() : 0;
}

int file_replace(int dir_fd, const char *name, struct span contents)
{
	AUTO_FREE char *draft = xformat("%s.%d.new", name, getpid());
	AUTO_CLOSE int fd = fd_open(dir_fd, draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0600);

	if (fd < 0)
		return fd;
	int r = fd_write_all(fd, contents);
	if (r == 0 && (fsync(fd) < 0 || renameat(dir_fd, draft, dir_fd, name) < 0))
		r = last_errno();
	if (r < 0)
		unlinkat(dir_fd, draft, 0);
	return r;
}

bool text_find_number(struct span lines, const char *key, uint64_t *out)
{
	struct span line, digits;

	while (span_take_item(&lines, '\n', &line)) {
		if (!span_take_prefix(&line, key) || (*key && span_trim(line).data == line.data))
			continue;
		line = span_trim(line);
		return span_take_item(&line, ' ', &digits) && span_to_u64(digits, out);
	}
	return false;
}

bool file_read_number(int dir_fd, const char *path, const char *key, uint64_t *out)
{
	AUTO_BUF struct buf text = { 0 };

	return file_read(dir_fd, path, &text, 64 * KIB) == 0 &&
	       text_find_number(buf_span(&text), key, out);
}

DIR *dir_open(int dir_fd, const char *path)
{
	int fd = fd_open(dir_fd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);

	if (!dir)
		fd_close(&fd);
	return dir;
}

struct dirent *dir_next(DIR *dir)
{
	struct dirent *entry;

	while (dir && (entry = readdir(dir)))
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			return entry;
	return NULL;
}

void dir_close(DIR **dir)
{
	if (*dir)
		closedir(*dir);
	*dir = NULL;
}
