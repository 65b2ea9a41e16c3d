#include "base/path.h"

#include <limits.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"

static void add_parts(char *out, struct span path)
{
	size_t len = strlen(out);
	struct span part;

	while (span_take_item(&path, '/', &part)) {
		if (span_is(part, "..")) {
			while (len > 0 && out[--len] != '/')
				;
		} else if (part.len > 0 && !span_is(part, ".")) {
			out[len++] = '/';
			memcpy(out + len, part.data, part.len);
			len += part.len;
		}
	}
	out[len] = '\0';
}

char *path_resolve(const char *base, const char *path)
{
	char *out = xalloc(strlen(base) + strlen(path) + 3);

	if (path[0] != '/')
		add_parts(out, span_of(base));
	add_parts(out, span_of(path));
	if (out[0] == '\0') {
		out[0] = '/';
		out[1] = '\0';
	}
	return out;
}

bool path_within(const char *path, const char *top)
{
	size_t len = strlen(top);

	return strncmp(path, top, len) == 0 && (len == 1 || path[len] == '\0' || path[len] == '/');
}

const char *path_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

char *path_parent(const char *path)
{
	return path_resolve(path, "..");
}

bool path_is_plain(struct span path)
{
	struct span part;

	if (path.len == 0 || span_has(path, '\0') || span_ends_with(path, "/"))
		return false;
	while (span_take_item(&path, '/', &part))
		if (part.len == 0 || span_is(part, ".") || span_is(part, ".."))
			return false;
	return true;
}

static int open_part(int parent_fd, struct span part, const struct path_maker *maker)
{
	const int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW;
	char name[NAME_MAX + 1];
	struct stat st;

	if (part.len > NAME_MAX)
		return -ENAMETOOLONG;
	if (span_is(part, ".."))
		return -ELOOP;
	memcpy(name, part.data, part.len);
	name[part.len] = '\0';

	int fd = fd_open(parent_fd, name, flags, 0);
	if (fd == -ENOENT && maker &&
	    (!maker->may_create || maker->may_create(parent_fd, maker->context))) {
		if (mkdirat(parent_fd, name, maker->mode) < 0 && errno != EEXIST)
			return last_errno();
		fd = fd_open(parent_fd, name, flags, 0);
	}
	if (fd == -ENOTDIR && fstatat(parent_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
	    S_ISLNK(st.st_mode))
		return -ELOOP;
	return fd;
}

int path_open_folder(int top_fd, struct span path, const struct path_maker *maker)
{
	AUTO_CLOSE int fd = -1;
	struct span part;

	while (span_take_item(&path, '/', &part)) {
		if (part.len == 0)
			continue;
		int next = open_part(fd < 0 ? top_fd : fd, part, maker);
		if (next < 0)
			return next;
		fd_close(&fd);
		fd = next;
	}
	return fd < 0 ? fd_open(top_fd, ".", O_PATH | O_DIRECTORY, 0) : TAKE_FD(fd);
}

int path_make_folders(const char *path, mode_t mode)
{
	AUTO_FREE char *copy = xstrdup(path);

	for (char *slash = copy; *slash && (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(copy, mode); /* a failure that matters shows at the last part */
		*slash = '/';
	}
	return mkdir(path, mode) < 0 && errno != EEXIST ? last_errno() : 0;
}

int path_open_parent(const char *path, const struct path_maker *maker)
{
	AUTO_CLOSE int root_fd = fd_open(AT_FDCWD, "/", O_PATH | O_DIRECTORY, 0);

	return path_open_folder(root_fd, (struct span){ path, (size_t)(path_name(path) - path) },
	                        maker);
}

char *path_make_real(const char *path)
{
	AUTO_FREE char *existing = xstrdup(path), *real = NULL;

	while (!(real = realpath(existing, NULL)) && existing[1] != '\0') {
		char *parent = path_parent(existing);

		free(existing);
		existing = parent;
	}
	const char *missing = path + strlen(existing);
	return path_resolve(real ? real : "/", missing + (*missing == '/'));
}
