#include "review/node.h"

#include <limits.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "review/lines.h"

#define SECOND_NS 1000000000ULL
#define CHUNK (64 * KIB)

static uint64_t nanoseconds(struct timespec time)
{
	return (uint64_t)time.tv_sec * SECOND_NS + (uint64_t)time.tv_nsec;
}

int node_stat(struct place place, struct node *out)
{
	struct stat st;

	*out = (struct node){ 0 };
	if (fstatat(place.dir_fd, place.name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? 0 : last_errno();
	*out = (struct node){ .mode = st.st_mode,
		              .size = (uint64_t)st.st_size,
		              .inode = st.st_ino,
		              .links = st.st_nlink,
		              .mtime_ns = nanoseconds(st.st_mtim),
		              .ctime_ns = nanoseconds(st.st_ctim) };
	return 0;
}

mode_t node_permissions(const struct node *node)
{
	return (mode_t)(node->mode & 0777) | S_IRUSR | (S_ISDIR(node->mode) ? S_IXUSR : 0);
}

bool node_same_kind(const struct node *a, const struct node *b)
{
	return (a->mode & S_IFMT) == (b->mode & S_IFMT);
}

bool node_changed_since(const struct node *node, uint64_t unix_ns)
{
	/* Some file systems round their times down, by as much as two seconds. */
	uint64_t doubt_ns = node->ctime_ns % SECOND_NS == 0 ? 2 * SECOND_NS : 0;

	return node->mode && node->ctime_ns + doubt_ns > unix_ns;
}

int node_open(struct place place)
{
	AUTO_CLOSE int fd =
		fd_open(place.dir_fd, place.name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);
	struct stat st;

	if (fd < 0)
		return fd;
	return fstat(fd, &st) == 0 && S_ISREG(st.st_mode) ? TAKE_FD(fd) : -EINVAL;
}

int node_read(struct place place, const struct node *node, struct buf *out)
{
	if (S_ISLNK(node->mode)) {
		ssize_t len =
			readlinkat(place.dir_fd, place.name, buf_reserve(out, PATH_MAX), PATH_MAX);

		if (len < 0)
			return last_errno();
		buf_commit(out, (size_t)len);
		return 0;
	}
	if (!S_ISREG(node->mode) || node->size > NODE_READ_MAX)
		return S_ISREG(node->mode) ? -EFBIG : -EINVAL;

	AUTO_CLOSE int fd = node_open(place);
	return fd < 0 ? fd : fd_read_all(fd, out, NODE_READ_MAX);
}

uint64_t node_hash(struct place place, const struct node *node)
{
	AUTO_BUF struct buf contents = { 0 };

	return node_read(place, node, &contents) < 0 ? 0 : hash_bytes(0, buf_span(&contents)) | 1;
}

/* Skips a hole, so that a sparse file of any size costs only what it holds. */
static uint64_t next_data(int fd, uint64_t offset, uint64_t size)
{
	off_t found = lseek(fd, (off_t)offset, SEEK_DATA);

	return found >= 0 ? (uint64_t)found : errno == ENXIO ? size : offset;
}

static bool files_equal(struct place a_place, struct place b_place, uint64_t size)
{
	AUTO_CLOSE int a_fd = node_open(a_place), b_fd = node_open(b_place);
	char a[CHUNK], b[CHUNK];

	for (uint64_t at = 0; a_fd >= 0 && b_fd >= 0; at += CHUNK) {
		uint64_t a_at = next_data(a_fd, at, size), b_at = next_data(b_fd, at, size);

		at = MIN(a_at, b_at);
		if (at >= size)
			return true;
		ssize_t len = (ssize_t)MIN(CHUNK, size - at);
		if (pread(a_fd, a, CHUNK, (off_t)at) != len ||
		    pread(b_fd, b, CHUNK, (off_t)at) != len || memcmp(a, b, (size_t)len) != 0)
			return false;
	}
	return false;
}

bool node_equal(struct place a_place, const struct node *a, struct place b_place,
                const struct node *b)
{
	AUTO_BUF struct buf a_target = { 0 }, b_target = { 0 };

	if (!node_same_kind(a, b) || node_permissions(a) != node_permissions(b))
		return false;
	if (!a->mode || S_ISDIR(a->mode))
		return true;
	if (S_ISREG(a->mode))
		return a->size == b->size && files_equal(a_place, b_place, a->size);
	return node_read(a_place, a, &a_target) == 0 && node_read(b_place, b, &b_target) == 0 &&
	       span_equal(buf_span(&a_target), buf_span(&b_target));
}

int node_copy_contents(int from_fd, int to_fd, uint64_t size)
{
	char chunk[CHUNK];

	for (uint64_t at = 0; (at = next_data(from_fd, at, size)) < size;) {
		off_t hole = lseek(from_fd, (off_t)at, SEEK_HOLE);
		uint64_t end = hole > (off_t)at ? (uint64_t)hole : size;
		ssize_t len = pread(from_fd, chunk, MIN(CHUNK, end - at), (off_t)at);

		if (len <= 0 || lseek(to_fd, (off_t)at, SEEK_SET) < 0)
			return len == 0 ? -ENODATA : last_errno();
		int r = fd_write_all(to_fd, (struct span){ chunk, (size_t)len });
		if (r < 0)
			return r;
		at += (uint64_t)len;
	}
	return ftruncate(to_fd, (off_t)size) < 0 ? last_errno() : 0;
}

int finder_locate(struct finder *finder, const char *path, struct place *out)
{
	const char *name = path_name(path);
	struct span folder = span_head(span_of(path), (size_t)(name - path));

	*out = (struct place){ -1, name };
	if (!finder->folder || !span_is(folder, finder->folder)) {
		int fd = path_open_folder(finder->top_fd, folder, NULL);

		finder_done(finder);
		if (fd < 0)
			return fd;
		finder->folder = span_dup(folder);
		finder->folder_fd = fd;
	}
	out->dir_fd = finder->folder_fd;
	return 0;
}

int finder_stat(struct finder *finder, const char *path, struct place *place, struct node *out)
{
	int r = finder_locate(finder, path, place);

	*out = (struct node){ 0 };
	return r < 0 ? r : node_stat(*place, out);
}

void finder_done(struct finder *finder)
{
	if (finder->folder)
		fd_close(&finder->folder_fd);
	free(TAKE_PTR(finder->folder));
}
