#include "build/copy/unpack.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "build/copy/entry.h"
#include "confine/users.h"

struct unpacker {
	const struct unpack_options *options;
	FILE *in;
	struct error *err;
	bool dest_is_file;
	/* They get their modes and times last, as both would be in the way of what goes in them. */
	struct folder {
		char *path;
		struct entry entry;
	} * folders;
	size_t folder_count;
};

int unpack_set_owner(struct unpack_options *options, const char *text, struct error *err)
{
	AUTO_BUF struct buf passwd = { 0 }, group = { 0 };
	struct image_user user;
	uint64_t number;

	file_read(AT_FDCWD, "/etc/passwd", &passwd, USER_DATABASE_MAX);
	file_read(AT_FDCWD, "/etc/group", &group, USER_DATABASE_MAX);
	int r = image_user_resolve(text, buf_span(&passwd), buf_span(&group), &user, err);
	if (r < 0)
		return r;
	options->owner = OWNER_GIVEN;
	options->uid = user.account.uid;
	/* Here, unlike for a command, Docker takes a lone number for the group as well. */
	options->gid = span_to_u64(span_of(text), &number) ? (gid_t)number : user.groups[0];
	return 0;
}

/* What is written to /dev or /proc would be lost without a word. */
static bool is_in_image(const struct stat *folder)
{
	struct stat root;

	return stat("/", &root) == 0 && root.st_dev == folder->st_dev;
}

int unpack_folder(const struct unpack_options *options, const char *path, struct error *err)
{
	AUTO_FREE char *clean = path_resolve("/", path), *parent = path_parent(clean);
	struct stat st;

	if (stat(clean, &st) == 0)
		return S_ISDIR(st.st_mode) ? 0
		                           : error_set(err, -ENOTDIR, "%s is not a folder", clean);
	if (errno != ENOENT && errno != ENOTDIR)
		return error_errno(err, "cannot create %s", clean);

	int r = unpack_folder(options, parent, err);
	if (r < 0)
		return r;
	if (mkdir(clean, 0755) < 0 ||
	    (options->owner == OWNER_GIVEN && chown(clean, options->uid, options->gid) < 0))
		return error_errno(err, "cannot create %s", clean);
	return 0;
}

static int set_attributes(const struct unpacker *unpacker, const char *path,
                          const struct entry *entry)
{
	const struct unpack_options *options = unpacker->options;
	const struct timespec modified = { entry->modified_s, entry->modified_ns };
	uid_t uid = options->owner == OWNER_GIVEN ? options->uid : entry->uid;
	gid_t gid = options->owner == OWNER_GIVEN ? options->gid : entry->gid;

	/* First, since it clears the setuid bit. */
	if (options->owner != OWNER_UNCHANGED && lchown(path, uid, gid) < 0)
		return error_errno(unpacker->err, "cannot give %s to %u:%u", path, uid, gid);
	if (entry->kind != ENTRY_SYMLINK &&
	    chmod(path, options->mode < 0 ? entry->mode : (mode_t)options->mode) < 0)
		return error_errno(unpacker->err, "cannot set the mode of %s", path);
	if (utimensat(AT_FDCWD, path, (struct timespec[]){ modified, modified },
	              AT_SYMLINK_NOFOLLOW) < 0)
		return error_errno(unpacker->err, "cannot set the time of %s", path);
	return 0;
}

static int take(const struct unpacker *unpacker, void *data, size_t len)
{
	if (len > 0 && fread(data, len, 1, unpacker->in) != 1)
		return error_set(unpacker->err, -EIO, "the files to copy were cut short");
	return 0;
}

static int take_text(const struct unpacker *unpacker, uint64_t len, char out[PATH_MAX])
{
	if (len >= PATH_MAX)
		return error_set(unpacker->err, -ENAMETOOLONG, "a path to copy is too long");
	out[len] = '\0';
	return take(unpacker, out, len);
}

static int write_file(const struct unpacker *unpacker, const char *path, uint64_t size)
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL, 0600);
	static char chunk[256 * KIB];
	int r = MIN(fd, 0);

	for (size_t len; r == 0 && (len = MIN(size, sizeof(chunk))) > 0; size -= len) {
		if ((r = take(unpacker, chunk, len)) < 0)
			return r;
		r = fd_write_all(fd, (struct span){ chunk, len });
	}
	return r < 0 ? error_sys(unpacker->err, r, "cannot write %s", path) : 0;
}

static int make_room(const struct unpacker *unpacker, const char *path)
{
	AUTO_FREE char *parent = path_parent(path);
	struct stat st;

	if (stat(parent, &st) == 0 && !is_in_image(&st))
		return error_set(unpacker->err, -EXDEV,
		                 "%s is the sandbox's own, not the template's", parent);
	if (unlink(path) < 0 && errno != ENOENT)
		return error_errno(unpacker->err, "cannot replace %s", path);
	return 0;
}

static int add_leaf(const struct unpacker *unpacker, const char *path, const struct entry *entry)
{
	char target[PATH_MAX];
	int r = make_room(unpacker, path);

	if (r < 0)
		return r;
	if (entry->kind == ENTRY_FILE || entry->kind == ENTRY_SOURCE_FILE) {
		r = write_file(unpacker, path, entry->size);
	} else if ((r = take_text(unpacker, entry->size, target)) == 0) {
		AUTO_FREE char *first = path_resolve(unpacker->options->dest, target);

		if ((entry->kind == ENTRY_SYMLINK     ? symlink(target, path)
		     : entry->kind == ENTRY_HARD_LINK ? link(first, path)
		                                      : mkfifo(path, 0600)) < 0)
			r = error_errno(unpacker->err, "cannot create %s", path);
	}
	return r < 0 ? r : set_attributes(unpacker, path, entry);
}

/* The destination itself, and a link to a folder, stay as they are. */
static int add_folder(struct unpacker *unpacker, const char *path, const struct entry *entry)
{
	struct stat st;
	bool existed = lstat(path, &st) == 0;
	int r = unpack_folder(unpacker->options, path, unpacker->err);

	if (r == 0 &&
	    (!existed || (entry->kind == ENTRY_FOLDER && S_ISDIR(st.st_mode) && is_in_image(&st))))
		APPEND(unpacker->folders, unpacker->folder_count) =
			(struct folder){ xstrdup(path), *entry };
	return r;
}

static int add_source_file(struct unpacker *unpacker, const char *path, const struct entry *entry)
{
	const char *dest = unpacker->options->dest;
	struct stat st;

	if (!span_ends_with(span_of(dest), "/") && !(stat(dest, &st) == 0 && S_ISDIR(st.st_mode))) {
		if (TAKE(unpacker->dest_is_file, true))
			return error_set(unpacker->err, -ENOTDIR,
			                 "several files go to %s; end it in / to make it a folder",
			                 dest);
		path = dest;
	}

	struct entry leaf = *entry;
	if (leaf.kind == ENTRY_SOURCE_LINK)
		leaf.kind = ENTRY_SYMLINK;

	AUTO_FREE char *real = leaf.kind == ENTRY_SYMLINK ? xstrdup(path) : path_make_real(path);
	AUTO_FREE char *parent = path_parent(real);
	int r = unpack_folder(unpacker->options, parent, unpacker->err);
	return r < 0 ? r : add_leaf(unpacker, real, &leaf);
}

static int add_entries(struct unpacker *unpacker)
{
	char name[PATH_MAX];
	struct entry entry;
	int r;

	while ((r = take(unpacker, &entry, sizeof(entry))) == 0 && entry.kind != ENTRY_END &&
	       (r = take_text(unpacker, entry.path_len, name)) == 0) {
		AUTO_FREE char *path = path_resolve(unpacker->options->dest, name);

		if (entry.kind == ENTRY_SOURCE_FOLDER || entry.kind == ENTRY_FOLDER)
			r = add_folder(unpacker, path, &entry);
		else if (entry.kind == ENTRY_SOURCE_FILE || entry.kind == ENTRY_SOURCE_LINK)
			r = add_source_file(unpacker, path, &entry);
		else
			r = add_leaf(unpacker, path, &entry);
		if (r < 0)
			break;
	}
	return r;
}

int unpack(const struct unpack_options *options, FILE *in, struct error *err)
{
	struct unpacker unpacker = { options, in, err };
	int r = add_entries(&unpacker);

	for (size_t i = unpacker.folder_count; i-- > 0;) {
		if (r == 0)
			r = set_attributes(&unpacker, unpacker.folders[i].path,
			                   &unpacker.folders[i].entry);
		free(unpacker.folders[i].path);
	}
	free(unpacker.folders);
	return r;
}
