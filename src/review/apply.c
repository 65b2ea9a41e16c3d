/*
 * First every new file is copied and synced, so a full disk stops us before the project is touched.
 * What follows are single calls, each of which leaves a path either old or new. The review keeps
 * the guest's side until those are on disk too. There is no journal: after a kill, review_assess()
 * sees which paths are new already.
 */
#include "review/apply.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "review/assess.h"
#include "review/care.h"
#include "review/choose.h"
#include "review/drafts.h"

#define SYNC_SINGLY_MAX 64

struct apply {
	struct review *review;
	int drafts_fd;
};

struct step {
	bool (*concerns)(const struct change *change);
	int (*perform)(struct apply *apply, struct change *change, struct place place);
	bool backwards; /* a folder's entries before the folder */
};

static bool is_file_or_link(const struct node *node)
{
	return node->mode && !S_ISDIR(node->mode);
}

/* Where a file becomes a folder or the reverse, the old must go first. */
static bool is_in_the_way(const struct change *change)
{
	if (!change->host.mode)
		return false;
	if (change->next.mode)
		return S_ISDIR(change->host.mode) != S_ISDIR(change->next.mode);
	while (change && !change->next.mode)
		change = change->parent;
	return change && change->chosen && is_file_or_link(&change->next);
}

static bool is_folder(const struct change *change)
{
	return S_ISDIR(change->next.mode);
}

static bool is_new_folder(const struct change *change)
{
	return is_folder(change) && !change->host.mode;
}

static bool is_file(const struct change *change)
{
	return is_file_or_link(&change->next);
}

static bool is_git_object(const struct change *change)
{
	return is_file(change) && git_is_object(change->path);
}

static bool is_removal(const struct change *change)
{
	return !change->next.mode;
}

static int remove_old(struct apply *apply, struct change *change, struct place place)
{
	if (change->host.mode &&
	    unlinkat(place.dir_fd, place.name, S_ISDIR(change->host.mode) ? AT_REMOVEDIR : 0) < 0)
		return last_errno();
	change->host.mode = 0;
	change->settled = !change->next.mode;
	return 0;
}

static int make_folder(struct apply *apply, struct change *change, struct place place)
{
	struct stat parent;

	if (fstat(place.dir_fd, &parent) < 0 ||
	    mkdirat(place.dir_fd, place.name, node_permissions(&change->next) | S_IRWXU) < 0)
		return last_errno();
	change->host.mode = S_IFDIR;
	return draft_take_owner(place, &parent, false);
}

static int put_file(struct apply *apply, struct change *change, struct place place)
{
	struct draft_name draft = draft_name(apply->review, change);
	int r = renameat2(apply->drafts_fd, draft.text, place.dir_fd, place.name,
	                  change->host.mode ? 0 : RENAME_NOREPLACE);

	/* Some file systems know no flags. */
	if (r < 0 && errno == EINVAL)
		r = renameat(apply->drafts_fd, draft.text, place.dir_fd, place.name);
	change->settled = r == 0;
	return r < 0 ? last_errno() : 0;
}

static int set_folder_mode(struct apply *apply, struct change *change, struct place place)
{
	AUTO_CLOSE int fd =
		fd_open(place.dir_fd, place.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
	struct stat st;

	if (fd < 0)
		return fd;
	if (fstat(fd, &st) < 0 ||
	    fchmod(fd, (st.st_mode & (S_ISGID | S_ISVTX)) | node_permissions(&change->next)) < 0)
		return last_errno();
	change->settled = true;
	return 0;
}

/* Nothing refers to a git object before it is there, and a moved file is never in neither place. */
static const struct step steps[] = {
	{ is_in_the_way, remove_old, true }, { is_new_folder, make_folder },
	{ is_git_object, put_file },         { is_file, put_file },
	{ is_removal, remove_old, true },    { is_folder, set_folder_mode, true },
};

/* The guest may have opened up a read-only folder of the user's, and closed it again. */
static int perform_in_read_only(struct apply *apply, const struct step *step, struct change *change,
                                struct place place)
{
	AUTO_CLOSE int fd = fd_open(place.dir_fd, ".", O_RDONLY | O_DIRECTORY, 0);
	struct stat st;

	if (fd < 0 || fstat(fd, &st) < 0 || (st.st_mode & S_IWUSR) ||
	    fchmod(fd, (st.st_mode & ALLPERMS) | S_IWUSR) < 0)
		return -EACCES;

	int r = step->perform(apply, change, place);
	return fchmod(fd, st.st_mode & ALLPERMS) < 0 && r == 0 ? last_errno() : r;
}

static int perform(struct apply *apply, const struct step *step, struct change *change)
{
	struct place place;
	struct node now;
	int r = finder_stat(&apply->review->host, change->path, &place, &now);

	if (r == 0 && !assess_is_unchanged(&change->host, &now))
		r = -EEXIST;
	if (r == 0 && (r = step->perform(apply, change, place)) == -EACCES)
		r = perform_in_read_only(apply, step, change, place);
	change->snag = r == -EEXIST                                   ? SNAG_HOST_CHANGED
	               : r == -ENOTEMPTY                              ? SNAG_NOT_EMPTY
	               : r == -ENOENT || r == -ENOTDIR || r == -ELOOP ? SNAG_NO_FOLDER
	                                                              : SNAG_NONE;
	if (!change->snag)
		return r;
	change->chosen = false;
	/* Going on would leave a repository mixed, or remove a file whose new name is missing. */
	if (change->repository || change->partner)
		choose_applicable(&apply->review->changes, false);
	return 0;
}

/* Copying took time. A repository must not be begun if it cannot be finished. */
static void look_again(struct review *review)
{
	struct place place;
	struct node now;

	finder_done(&review->host);
	CHANGES_EACH(change, &review->changes) {
		if (change->chosen && finder_stat(&review->host, change->path, &place, &now) == 0 &&
		    !assess_is_unchanged(&change->host, &now))
			change->snag = SNAG_HOST_CHANGED;
	}
	choose_applicable(&review->changes, false);
}

static int run_steps(struct apply *apply, struct error *err)
{
	struct change_list *changes = &apply->review->changes;

	ARRAY_EACH(step, steps) {
		for (size_t i = 0; i < changes->count; i++) {
			struct change *change =
				&changes->items[step->backwards ? changes->count - 1 - i : i];

			if (!change->chosen || change->settled || !step->concerns(change))
				continue;
			int r = perform(apply, step, change);
			if (r < 0)
				return error_sys(err, r, "cannot apply %s", change->path);
		}
		finder_done(&apply->review->host);
	}
	return 0;
}

static int sync_folder(int dir_fd, const char *name)
{
	AUTO_CLOSE int fd = fd_open(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);

	return fd < 0 ? fd : fsync(fd) < 0 ? last_errno() : 0;
}

/* Also for what an earlier apply did before it was killed. */
static int sync_project(struct review *review)
{
	struct place place;
	int r = 0;

	if (review->changes.count - changes_pending(&review->changes) > SYNC_SINGLY_MAX)
		return syncfs(review->host.top_fd) < 0 ? last_errno() : 0;
	CHANGES_EACH(change, &review->changes) {
		if (r < 0 || !change->settled ||
		    finder_locate(&review->host, change->path, &place) < 0)
			continue;
		r = sync_folder(place.dir_fd, ".");
		if (r == 0 && is_folder(change))
			r = sync_folder(place.dir_fd, place.name);
	}
	return r;
}

static int write_chosen(struct review *review, struct error *err)
{
	AUTO_CLOSE int drafts_fd = drafts_make(review, err);
	sigset_t all, before;

	if (drafts_fd < 0) {
		error_prefix(err, "nothing was applied");
		return drafts_fd;
	}
	look_again(review);
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	int r = run_steps(&(struct apply){ review, drafts_fd }, err);
	drafts_remove(review);
	sigprocmask(SIG_SETMASK, &before, NULL);
	if (r < 0)
		error_append(err, "; once that is mended, `hutch apply` does the rest");
	return r;
}

static bool any_chosen(const struct change_list *changes)
{
	CHANGES_EACH(change, changes) {
		if (change->chosen)
			return true;
	}
	return false;
}

int review_apply(struct review *review, struct error *err)
{
	drafts_remove(review);

	int r = any_chosen(&review->changes) ? write_chosen(review, err) : 0;
	if (r < 0) {
		drafts_remove(review);
		return r;
	}
	r = sync_project(review);
	return r < 0 ? error_sys(err, r, "cannot write %s to disk", review->project)
	             : review_save(review, err);
}
