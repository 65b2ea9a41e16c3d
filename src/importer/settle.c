/* The tree is hostile, and this is not confined to it, so the kernel never follows a link here. */
#include "importer/settle.h"

#include <stdio.h>
#include <sys/xattr.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/path.h"
#include "importer/lower.h"
#include "importer/unpack/place.h"

/* Those that links in lower layers call for. No entry lists them, so no other limit counts them. */
#define FOLDERS_MADE_MAX 1000

struct settling {
	int root_fd;
	struct lower_folder lower;
	/* Passes that move folders through links come first, until one has moved nothing. */
	bool is_last_pass, has_moved;
	struct place_rules through_links;
	struct error *err;
};

/* A folder of the new layer, during a pass. */
struct visit {
	int fd, depth;
	const char *path;
	bool hides_lower, has_looked;
	struct lower_folder lower;
};

static const struct lower_folder *lower_of(const struct settling *settling, struct visit *visit)
{
	if (!visit->hides_lower && !TAKE(visit->has_looked, true))
		lower_enter(&settling->lower, visit->path, false, &visit->lower);
	return &visit->lower;
}

static int move_contents(int from_parent_fd, const char *name, int to_fd, int depth)
{
	AUTO_DIR DIR *dir = dir_open(from_parent_fd, name);
	int r = 0;

	if (!dir || depth > PLACE_DEPTH_MAX)
		return dir ? -ENAMETOOLONG : last_errno();
	if (place_is_marked(dirfd(dir), XATTR_OPAQUE))
		r = place_mark(to_fd, XATTR_OPAQUE);
	for (struct dirent *entry; r == 0 && (entry = dir_next(dir));) {
		AUTO_CLOSE int twin_fd = place_open_child(to_fd, entry->d_name);

		r = twin_fd >= 0
		            ? move_contents(dirfd(dir), entry->d_name, twin_fd, depth + 1)
		            : sys_result(renameat(dirfd(dir), entry->d_name, to_fd, entry->d_name));
	}
	return r < 0 ? r : sys_result(unlinkat(from_parent_fd, name, AT_REMOVEDIR));
}

/* Returns 1 if the folder is gone. */
static int settle_implied(struct settling *settling, struct visit *parent, const char *name, int fd)
{
	struct stat st;
	int lower_fd = lower_find(lower_of(settling, parent), name, &st);

	if (settling->is_last_pass) {
		if (lower_fd >= 0 && S_ISDIR(st.st_mode)) {
			if (fchown(fd, st.st_uid, st.st_gid) < 0 ||
			    fchmod(fd, st.st_mode & 07777) < 0)
				return last_errno();
			place_restore_time(fd, &st);
		}
		return sys_result(fremovexattr(fd, XATTR_IMPLIED));
	}

	AUTO_FREE char *target = lower_fd >= 0 ? place_read_link(lower_fd, name) : NULL;
	if (!target)
		return 0;
	AUTO_FREE char *path = path_resolve(parent->path, target);
	AUTO_CLOSE int to_fd =
		place_open(settling->root_fd, span_of(path), &settling->through_links);
	if (settling->through_links.made > FOLDERS_MADE_MAX)
		return -EDQUOT;
	int r = to_fd < 0 ? to_fd : move_contents(parent->fd, name, to_fd, parent->depth);
	settling->has_moved = true;
	return r < 0 ? r : 1;
}

static int settle_link(const struct settling *settling, int dir_fd, const char *name)
{
	AUTO_FREE char *note = place_read_link(dir_fd, name);
	struct span target = span_of(note);
	struct stat st;

	if (!span_take_prefix(&target, LOWER_LINK_PREFIX))
		return 0;

	AUTO_FREE char *path = path_resolve("/", target.data), *folder_path = path_parent(path);
	AUTO_LOWER_FOLDER struct lower_folder folder;
	lower_enter(&settling->lower, folder_path, true, &folder);
	int fd = lower_find(&folder, path_name(path), &st);
	if (fd < 0 || S_ISDIR(st.st_mode))
		return -ENOLINK;
	if (unlinkat(dir_fd, name, 0) < 0 || linkat(fd, path_name(path), dir_fd, name, 0) < 0)
		return last_errno();
	return 0;
}

static int visit_folder(struct settling *settling, struct visit *visit);

static int visit_child(struct settling *settling, struct visit *parent, const char *name,
                       const char *path)
{
	AUTO_CLOSE int fd = place_open_child(parent->fd, name);
	int r = parent->depth > PLACE_DEPTH_MAX ? -ENAMETOOLONG : MIN(fd, 0);

	if (r == 0 && place_is_marked(fd, XATTR_IMPLIED))
		r = settle_implied(settling, parent, name, fd);
	if (r != 0)
		return MIN(r, 0);
	/* Or a deep tree over many layers would use up the descriptors. */
	lower_folder_done(&parent->lower);
	parent->has_looked = false;

	struct visit visit = { fd, parent->depth + 1, path,
		               parent->hides_lower || place_is_marked(fd, XATTR_OPAQUE) };
	return visit_folder(settling, &visit);
}

static int visit_entry(struct settling *settling, struct visit *visit, const struct dirent *entry)
{
	const char *name = entry->d_name;
	struct stat st;
	int r = 0;

	if (entry->d_type == DT_REG || fstatat(visit->fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;

	AUTO_FREE char *path = path_resolve(visit->path, name);
	if (S_ISDIR(st.st_mode))
		r = visit_child(settling, visit, name, path);
	else if (settling->is_last_pass && S_ISLNK(st.st_mode))
		r = settle_link(settling, visit->fd, name);
	else if (settling->is_last_pass && place_is_whiteout(&st) &&
	         lower_of(settling, visit)->count == 0)
		r = sys_result(unlinkat(visit->fd, name, 0));
	if (r == 0 || settling->err->code < 0)
		return r;
	if (r == -ENOLINK)
		return error_set(
			settling->err, -EINVAL,
			"its entry '%.*s' is a hard link to something that is not a file of "
			"the image",
			SPAN_SHOWN(span_of(path)));
	return error_sys(settling->err, r, "cannot lay its entry '%.*s' over the lower layers",
	                 SPAN_SHOWN(span_of(path)));
}

static int visit_folder(struct settling *settling, struct visit *visit)
{
	AUTO_DIR DIR *dir = dir_open(visit->fd, ".");
	struct stat before;
	int r = 0;

	if (!dir || fstat(visit->fd, &before) < 0)
		return last_errno();
	for (struct dirent *entry; r == 0 && (entry = dir_next(dir));)
		r = visit_entry(settling, visit, entry);
	place_restore_time(visit->fd, &before);
	lower_folder_done(&visit->lower);
	return r;
}

static int hide_lower_roots(const struct settling *settling)
{
	int r = 0;

	for (size_t i = 0; i < settling->lower.count; i++) {
		AUTO_DIR DIR *dir = dir_open(settling->lower.fds[i], ".");

		if (!dir)
			return last_errno();
		for (struct dirent *entry; r == 0 && (entry = dir_next(dir));) {
			AUTO_CLOSE int fd = place_open_child(settling->root_fd, entry->d_name);

			if (fd >= 0)
				r = place_mark(fd, XATTR_OPAQUE);
			else if (fd == -ENOENT)
				r = place_make_whiteout(settling->root_fd, entry->d_name);
		}
	}
	return r < 0 ? r : sys_result(fremovexattr(settling->root_fd, XATTR_OPAQUE));
}

static int settle(void *context, struct error *err)
{
	struct settling *settling = context;
	bool is_opaque = place_is_marked(settling->root_fd, XATTR_OPAQUE);
	int r = 0;

	settling->err = err;
	for (int pass = 0; r == 0 && pass < PLACE_LINKS_MAX; pass++) {
		settling->is_last_pass = pass > 0 && !TAKE(settling->has_moved, false);
		r = visit_folder(settling, &(struct visit){ settling->root_fd, 0, "/", is_opaque });
		if (r == 0 && settling->is_last_pass &&
		    (!is_opaque || !(r = hide_lower_roots(settling))))
			return 0;
	}
	if (r == 0)
		return error_set(err, -EINVAL, "its entries lie beneath a loop of symbolic links");
	return err->code < 0 ? err->code : error_sys(err, r, "cannot lay it over the lower layers");
}

int settle_layer(const struct layer_draft *draft, const struct layer *lower, size_t count,
                 struct error *err)
{
	AUTO_CLOSE int root_fd = place_open_child(draft->fd, LAYER_TREE);
	struct settling settling = { root_fd, .through_links.mark_implied = true };
	int r = root_fd;

	while (r >= 0 && count > 0 && (r = place_open_child(AT_FDCWD, lower[--count].path)) >= 0)
		settling.lower.fds[settling.lower.count++] = r;
	r = r < 0 ? error_sys(err, r, "cannot open a layer in %s", draft->store->path)
	          : template_store_run_inside(draft->store, settle, &settling, err);
	lower_folder_done(&settling.lower);
	return r;
}
