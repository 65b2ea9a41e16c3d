/*
 * The upper folder holds what the guest wrote, a whiteout for what it removed, and a mark on each
 * folder that hides the host's. It does not say what the guest saw, and the start of a run must not
 * walk the project to find out. So a file of the host counts as what the guest saw if its ctime,
 * which no program can set, is from before the run.
 */
#include "review/scan.h"

#include <sys/xattr.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/strv.h"
#include "review/care.h"

/* Each level holds two descriptors. */
#define DEPTH_MAX 200
#define PATH_LEN_MAX 4000

struct scan {
	struct review *review;
	uint64_t path_bytes;
	struct error *err;
};

/* The same folder on both sides. A side that has none has no descriptor. */
struct folder {
	const char *path;
	int depth, guest_fd, host_fd;
	bool hides_host;   /* what the guest's lacks is removed */
	bool host_changed; /* the host has added or removed entries */
	bool host_swapped; /* the host may have put another folder here */
};

struct entry {
	char *path;
	struct place guest, host;
	struct node base, next;
};

static int scan_folder(struct scan *scan, const struct folder *folder);

static int record(struct scan *scan, const struct entry *entry, enum snag snag)
{
	struct change_list *changes = &scan->review->changes;

	scan->path_bytes += strlen(entry->path);
	if (changes->count == CHANGES_MAX || scan->path_bytes > CHANGES_PATH_BYTES_MAX)
		return error_set(scan->err, -E2BIG,
		                 "a review holds at most %d changes, and 128M of their names",
		                 CHANGES_MAX);

	struct change *change = changes_add(changes, entry->path);
	change->base = entry->base;
	change->next = entry->next;
	change->found = snag;
	if (S_ISREG(entry->base.mode) && entry->next.mode)
		change->base.hash = node_hash(entry->host, &entry->base);
	return 0;
}

static int open_folder(struct place place)
{
	return fd_open(place.dir_fd, place.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
}

/* The overlay marks what it copied from the host, and the mark follows a rename. */
static bool was_copied_up(const struct entry *entry)
{
	AUTO_CLOSE int fd = S_ISDIR(entry->next.mode) ? open_folder(entry->guest)
	                    : entry->next.links == 1  ? node_open(entry->guest)
	                                              : -1;

	return fd >= 0 && fgetxattr(fd, "user.overlay.origin", NULL, 0) >= 0;
}

static enum snag find_snag(const struct scan *scan, const struct folder *folder,
                           const struct entry *entry)
{
	if (!entry->base.mode)
		return folder->host_changed && !folder->hides_host && was_copied_up(entry)
		               ? SNAG_HOST_REMOVED
		               : SNAG_NONE;
	/* What the host did in a removed folder shows on its entries. */
	if (S_ISDIR(entry->base.mode) && !S_ISDIR(entry->next.mode))
		return SNAG_NONE;
	return folder->host_swapped || node_changed_since(&entry->base, scan->review->started_ns)
	               ? SNAG_HOST_CHANGED
	               : SNAG_NONE;
}

static bool is_opaque(int fd)
{
	char value;

	return fgetxattr(fd, "user.overlay.opaque", &value, 1) == 1 && value == 'y';
}

/* The guest never saw through the overlay what is mounted on the host. */
static bool is_mount(int fd)
{
	struct statx st;

	return statx(fd, "", AT_EMPTY_PATH, 0, &st) == 0 &&
	       (st.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/* Sets *snag if what is beneath cannot be listed. */
static int descend(struct scan *scan, const struct folder *parent, const struct entry *entry,
                   enum snag *snag)
{
	AUTO_CLOSE int guest_fd = S_ISDIR(entry->next.mode) ? open_folder(entry->guest) : -1;
	AUTO_CLOSE int host_fd = S_ISDIR(entry->base.mode) ? open_folder(entry->host) : -1;
	bool changed = host_fd >= 0 && node_changed_since(&entry->base, scan->review->started_ns);
	const struct folder folder = {
		entry->path,
		parent->depth + 1,
		guest_fd,
		host_fd,
		.hides_host = parent->hides_host || guest_fd < 0 || is_opaque(guest_fd),
		.host_changed = changed,
		/* Renaming a folder moves its ctime alone; changing its entries moves both times.
		 */
		.host_swapped =
			parent->host_swapped || (changed && parent->host_changed &&
		                                 entry->base.ctime_ns != entry->base.mtime_ns),
	};

	if (S_ISDIR(entry->next.mode) && guest_fd < 0)
		return error_sys(scan->err, guest_fd, "cannot read the new %s", entry->path);
	if (S_ISDIR(entry->base.mode) && (host_fd < 0 || is_mount(host_fd)))
		*snag = SNAG_UNREADABLE;
	else if (folder.depth > DEPTH_MAX || strlen(entry->path) > PATH_LEN_MAX)
		*snag = SNAG_TOO_DEEP;
	else
		return scan_folder(scan, &folder);
	return 0;
}

/* Leaves it readable. A whiteout, or any other special file, counts as nothing. */
static int read_guest(struct scan *scan, struct entry *entry)
{
	struct node *next = &entry->next;
	int r = entry->guest.dir_fd < 0 ? 0 : node_stat(entry->guest, next);

	if (r < 0 || !next->mode || S_ISLNK(next->mode))
		return r;
	if (!S_ISREG(next->mode) && !S_ISDIR(next->mode)) {
		scan->review->changes.left_out += !S_ISCHR(next->mode);
		*next = (struct node){ 0 };
		return 0;
	}
	if ((next->mode & 0777) == node_permissions(next))
		return 0;
	r = fchmodat(entry->guest.dir_fd, entry->guest.name, node_permissions(next),
	             AT_SYMLINK_NOFOLLOW);
	return r < 0 ? last_errno() : 0;
}

static int scan_entry(struct scan *scan, const struct folder *folder, const char *name)
{
	AUTO_FREE char *path = xformat("%s%s%s", folder->path, *folder->path ? "/" : "", name);
	struct entry entry = { path, { folder->guest_fd, name }, { folder->host_fd, name } };
	int r = read_guest(scan, &entry);

	if (r < 0)
		return error_sys(scan->err, r, "cannot read the new %s", path);
	/* The lock of a git that was killed would only block the host's. */
	if (S_ISREG(entry.next.mode) && git_folder_len(folder->path) &&
	    span_ends_with(span_of(name), ".lock"))
		return 0;
	if (folder->host_fd >= 0 && node_stat(entry.host, &entry.base) < 0)
		return record(scan, &entry, SNAG_UNREADABLE);

	bool differs = !node_equal(entry.host, &entry.base, entry.guest, &entry.next);
	enum snag snag = differs ? find_snag(scan, folder, &entry) : SNAG_NONE;
	if (S_ISDIR(entry.base.mode) || S_ISDIR(entry.next.mode))
		r = descend(scan, folder, &entry, &snag);
	return r == 0 && (differs || snag) ? record(scan, &entry, snag) : r;
}

static int add_names(int fd, struct strv *names)
{
	AUTO_DIR DIR *dir = dir_open(fd, ".");

	if (!dir)
		return last_errno();
	for (struct dirent *entry; errno = 0, (entry = dir_next(dir));)
		strv_add(names, entry->d_name);
	return -errno;
}

static int scan_folder(struct scan *scan, const struct folder *folder)
{
	AUTO_STRV struct strv names = { 0 };
	int r = folder->guest_fd >= 0 ? add_names(folder->guest_fd, &names) : 0;

	if (r == 0 && folder->hides_host && folder->host_fd >= 0)
		r = add_names(folder->host_fd, &names);
	if (r < 0)
		return error_sys(scan->err, r, "cannot list ./%s", folder->path);
	strv_sort(&names);
	for (size_t i = 0; r == 0 && i < names.count; i++)
		if (i == 0 || strcmp(names.items[i - 1], names.items[i]) != 0)
			r = scan_entry(scan, folder, names.items[i]);
	return r;
}

int scan_layer(struct review *review, struct error *err)
{
	struct scan scan = { review, 0, err };
	struct folder top = { "", 0, review->guest.top_fd, review->host.top_fd };
	struct node project;
	int r = node_stat((struct place){ top.host_fd, "." }, &project);

	top.host_changed = r < 0 || node_changed_since(&project, review->started_ns);
	r = scan_folder(&scan, &top);
	if (r < 0)
		return r;
	renames_find(review);
	changes_link(&review->changes);
	return 0;
}
