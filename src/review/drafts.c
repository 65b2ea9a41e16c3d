#include "review/drafts.h"

#include <stdio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"

#define DRAFTS "drafts"
#define ACCESS_LIST "system.posix_acl_access"

static struct draft_name name_in_project(const struct review *review)
{
	struct draft_name name;

	snprintf(name.text, sizeof(name.text), ".hutch-apply-%s", review->id);
	return name;
}

struct draft_name draft_name(const struct review *review, const struct change *change)
{
	struct draft_name name;

	snprintf(name.text, sizeof(name.text), "%td", change - review->changes.items);
	return name;
}

void drafts_remove(const struct review *review)
{
	tree_remove(review->fd, DRAFTS);
	tree_remove(review->host.top_fd, name_in_project(review).text);
}

/* Born in the folder where it is to go, a file gets that folder's default ACL and security label.
 */
static int create_as_if_in(int folder_fd, struct place draft)
{
	AUTO_CLOSE int fd = fd_open(folder_fd, ".", O_TMPFILE | O_WRONLY, 0600);
	AUTO_FREE char *path = xformat("/proc/self/fd/%d", fd);

	if (fd < 0)
		return fd;
	if (linkat(AT_FDCWD, path, draft.dir_fd, draft.name, AT_SYMLINK_FOLLOW) < 0)
		return last_errno();
	return TAKE_FD(fd);
}

static int make_folder(int parent_fd, const char *name)
{
	if (mkdirat(parent_fd, name, 0700) < 0)
		return last_errno();
	return fd_open(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
}

static int open_folder(const struct review *review)
{
	AUTO_CLOSE int fd = make_folder(review->fd, DRAFTS);
	AUTO_CLOSE int probe_fd =
		fd < 0 ? fd : create_as_if_in(review->host.top_fd, (struct place){ fd, "probe" });

	/* If we may not write to the top of the project, there is no other place to try. */
	if (probe_fd >= 0 || probe_fd == -EACCES)
		return TAKE_FD(fd);
	return make_folder(review->host.top_fd, name_in_project(review).text);
}

int draft_take_owner(struct place entry, const struct stat *model, bool replaces_model)
{
	bool root = geteuid() == 0;

	if (!root && !replaces_model && !(model->st_mode & S_ISGID))
		return 0;
	if (fchownat(entry.dir_fd, entry.name, root ? model->st_uid : (uid_t)-1, model->st_gid,
	             AT_SYMLINK_NOFOLLOW) == 0)
		return 0;
	/* A group that we are not in, an id that is not mapped, a file system without owners. */
	return errno == EPERM || errno == EINVAL || errno == ENOTSUP ? 0 : last_errno();
}

/* Without it, the group would get the rights that were meant as the list's upper bound. */
static int copy_access_list(struct place from, int to_fd)
{
	AUTO_CLOSE int from_fd = node_open(from);
	char list[8 * KIB];
	ssize_t len = fgetxattr(from_fd, ACCESS_LIST, list, sizeof(list));

	if (len <= 0)
		return 0;
	return fsetxattr(to_fd, ACCESS_LIST, list, (size_t)len, 0) < 0 ? last_errno() : 0;
}

static int make_file(const struct change *change, struct place guest, struct place host,
                     struct place draft)
{
	AUTO_CLOSE int from_fd = node_open(guest), fd = -1;

	if (from_fd < 0)
		return from_fd;
	fd = create_as_if_in(host.dir_fd, draft);
	if (fd < 0)
		fd = fd_open(draft.dir_fd, draft.name, O_WRONLY | O_CREAT | O_EXCL, 0600);

	int r = fd < 0 ? fd : node_copy_contents(from_fd, fd, change->next.size);
	if (r == 0 && S_ISREG(change->host.mode))
		r = copy_access_list(host, fd);
	return r == 0 && fchmod(fd, node_permissions(&change->next)) < 0 ? last_errno() : r;
}

static int make_link(const struct change *change, struct place guest, struct place draft)
{
	AUTO_BUF struct buf target = { 0 };
	int r = node_read(guest, &change->next, &target);

	return r == 0 && symlinkat(buf_string(&target), draft.dir_fd, draft.name) < 0 ? last_errno()
	                                                                              : r;
}

static int make_draft(struct review *review, const struct change *change, struct place draft)
{
	const struct change *outermost = change;
	struct place guest, host;
	struct stat model;

	while (outermost->parent && !S_ISDIR(outermost->parent->host.mode))
		outermost = outermost->parent;

	bool replaces = outermost == change && change->host.mode;
	int r = finder_locate(&review->guest, change->path, &guest);
	if (r < 0 || (r = finder_locate(&review->host, outermost->path, &host)) < 0)
		return r;
	if (fstatat(host.dir_fd, replaces ? host.name : ".", &model, AT_SYMLINK_NOFOLLOW) < 0)
		return last_errno();
	r = S_ISLNK(change->next.mode) ? make_link(change, guest, draft)
	                               : make_file(change, guest, host, draft);
	return r < 0 ? r : draft_take_owner(draft, &model, replaces);
}

int drafts_make(struct review *review, struct error *err)
{
	AUTO_CLOSE int fd = open_folder(review);
	int r;

	if (fd < 0)
		return error_sys(err, fd, "cannot write to %s", review->project);
	CHANGES_EACH(change, &review->changes) {
		struct draft_name name = draft_name(review, change);

		if (change->chosen && change->next.mode && !S_ISDIR(change->next.mode) &&
		    (r = make_draft(review, change, (struct place){ fd, name.text })) < 0)
			return error_sys(err, r, "cannot copy %s", change->path);
	}
	r = tree_sync(fd);
	return r < 0 ? error_sys(err, r, "cannot write the new files to disk") : TAKE_FD(fd);
}
