#include "isolation/seeds.h"

#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/tree.h"
#include "isolation/isolation.h"
#include "state/state.h"

#define LOCK_SUFFIX ".lock"
#define WORK_MARK ".work-"
#define DEPTH_MAX 4
#define FOLDER (O_RDONLY | O_DIRECTORY | O_NOFOLLOW)

int seeds_open_shelf(const char *state_path, const char *tenant, struct error *err)
{
	AUTO_CLOSE int fd = state_open_part(state_path, SEEDS_FOLDER, true, err);

	if (fd < 0)
		return fd;
	int r = mkdirat(fd, tenant, 0700) < 0 && errno != EEXIST ? last_errno()
	                                                         : fd_open(fd, tenant, FOLDER, 0);
	return r < 0 ? error_sys(err, r, "cannot use %s/" SEEDS_FOLDER "/%s", state_path, tenant)
	             : r;
}

/* A lock on what has been renamed or removed meanwhile is worth nothing. */
static int open_locked(int shelf_fd, const char *name, int flags, int how)
{
	AUTO_CLOSE int fd = fd_open(shelf_fd, name, flags, 0600);
	struct stat held, named;

	if (fd < 0)
		return fd;
	if (flock(fd, how | LOCK_NB) < 0 || fstat(fd, &held) < 0)
		return last_errno();
	if (fstatat(shelf_fd, name, &named, AT_SYMLINK_NOFOLLOW) < 0 || named.st_ino != held.st_ino)
		return -EWOULDBLOCK;
	return TAKE_FD(fd);
}

int seeds_claim(int shelf_fd, const char *name)
{
	AUTO_FREE char *lock = xformat("%s" LOCK_SUFFIX, name);

	return open_locked(shelf_fd, lock, O_RDONLY | O_CREAT | O_NOFOLLOW, LOCK_EX);
}

/* It gets the owner of its parent, which in a store is the only one that can remove it. */
static int make_folder(int parent_fd, const char *name)
{
	struct stat parent;

	if (fstat(parent_fd, &parent) < 0 || mkdirat(parent_fd, name, 0700) < 0)
		return last_errno();
	if (parent.st_uid != geteuid() &&
	    fchownat(parent_fd, name, parent.st_uid, parent.st_gid, AT_SYMLINK_NOFOLLOW) < 0)
		return last_errno();
	return fd_open(parent_fd, name, FOLDER, 0);
}

static int link_entry(int from_fd, int to_fd, const char *name, unsigned depth)
{
	struct stat st;

	if (fstatat(from_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return last_errno();
	if (S_ISREG(st.st_mode))
		return linkat(from_fd, name, to_fd, name, 0) < 0 ? last_errno() : 0;
	if (!S_ISDIR(st.st_mode) || depth == DEPTH_MAX)
		return -EINVAL;

	AUTO_DIR DIR *dir = dir_open(from_fd, name);
	AUTO_CLOSE int fd = dir ? make_folder(to_fd, name) : last_errno();
	int r = MIN(fd, 0);
	for (struct dirent *entry; r == 0 && dir && (entry = dir_next(dir));)
		r = link_entry(dirfd(dir), fd, entry->d_name, depth + 1);
	return r;
}

static int link_into(int source_fd, int files_fd, const char *id)
{
	AUTO_CLOSE int fd = source_fd < 0 ? source_fd : make_folder(files_fd, id);
	int r = fd < 0 ? fd : link_entry(source_fd, fd, FILES_OF_MACHINE, 0);

	if (r < 0 && fd >= 0)
		tree_remove(files_fd, id);
	return r;
}

int seeds_link(int files_fd, const char *source, const char *id)
{
	AUTO_CLOSE int fd = fd_open(files_fd, source, FOLDER, 0);

	return link_into(fd, files_fd, id);
}

int seeds_fetch(int shelf_fd, const char *name, int files_fd, const char *id)
{
	AUTO_CLOSE int fd = open_locked(shelf_fd, name, FOLDER, LOCK_SH);
	int r = fd == -EWOULDBLOCK ? -ENOENT : link_into(fd, files_fd, id);

	if (r == 0)
		futimens(fd, NULL);
	return r;
}

static char *name_for_work(const char *name)
{
	char unique[9];

	text_random(unique, sizeof(unique), ALPHABET_ID);
	return xformat("%.100s" WORK_MARK "%s", name, unique);
}

int seeds_shelve(int shelf_fd, const char *name, int files_fd, const char *id)
{
	AUTO_FREE char *work = name_for_work(name);
	AUTO_CLOSE int source_fd = fd_open(files_fd, id, FOLDER, 0);
	AUTO_CLOSE int made_fd = source_fd < 0 ? source_fd : make_folder(shelf_fd, work);
	AUTO_CLOSE int fd = made_fd < 0 ? made_fd : open_locked(shelf_fd, work, FOLDER, LOCK_SH);
	int r = fd < 0 ? fd : link_entry(source_fd, fd, FILES_OF_MACHINE, 0);

	return r < 0 || renameat(shelf_fd, work, shelf_fd, name) == 0 ? r : last_errno();
}

void seeds_withdraw(int shelf_fd, const char *name)
{
	AUTO_FREE char *work = name_for_work(name);

	renameat(shelf_fd, name, shelf_fd, work);
}

/* Unless someone is at work on it. Half a seed must never be found under its name. */
static void remove_entry(int shelf_fd, const char *name)
{
	AUTO_CLOSE int fd =
		open_locked(shelf_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, LOCK_EX);
	AUTO_FREE char *work = name_for_work(name);

	if (fd >= 0 && renameat(shelf_fd, name, shelf_fd, work) == 0)
		tree_remove(shelf_fd, work);
}

struct shelved {
	char *name;
	struct timespec used;
};

static int compare_recency(const void *a, const void *b)
{
	const struct timespec *first = &((const struct shelved *)a)->used;
	const struct timespec *second = &((const struct shelved *)b)->used;

	return first->tv_sec != second->tv_sec ? (first->tv_sec < second->tv_sec ? 1 : -1)
	                                       : (int)(second->tv_nsec - first->tv_nsec);
}

static void collect_shelf(int seeds_fd, const char *tenant)
{
	AUTO_DIR DIR *dir = dir_open(seeds_fd, tenant);
	int shelf_fd = dir ? dirfd(dir) : -1;
	AUTO_FREE struct shelved *seeds = NULL;
	time_t oldest = time(NULL) - (time_t)SEED_KEPT_DAYS * 86400;
	size_t count = 0;
	struct stat st;

	for (struct dirent *entry; (entry = dir_next(dir));) {
		if (strchr(entry->d_name, '.'))
			remove_entry(shelf_fd, entry->d_name);
		else if (fstatat(shelf_fd, entry->d_name, &st, AT_SYMLINK_NOFOLLOW) == 0)
			APPEND(seeds, count) =
				(struct shelved){ xstrdup(entry->d_name), st.st_mtim };
	}
	if (count > 1)
		qsort(seeds, count, sizeof(*seeds), compare_recency);
	for (size_t i = 0; i < count; i++) {
		if (i >= SEEDS_MAX || seeds[i].used.tv_sec < oldest)
			remove_entry(shelf_fd, seeds[i].name);
		free(seeds[i].name);
	}
}

void seeds_collect(const char *state_path)
{
	AUTO_FREE char *path = xformat("%s/" SEEDS_FOLDER, state_path);
	AUTO_DIR DIR *dir = dir_open(AT_FDCWD, path);

	for (struct dirent *entry; (entry = dir_next(dir));)
		collect_shelf(dirfd(dir), entry->d_name);
}
