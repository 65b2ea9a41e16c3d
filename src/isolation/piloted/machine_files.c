#include "isolation/piloted/machine_files.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/linux.h"
#include "base/tree.h"
#include "base/tree_copy.h"
#include "channel/gateway.h"
#include "link/driving.h"

#define OWN "own"
#define IMAGE "image"
#define FROM "from"
#define KEY "key"
#define ALIASES "aliases"
#define IMAGE_FILES_MAX 16
/* No disk is smaller, whatever the limit. */
#define DISK_SPARE_BYTES (16 * MIB)

static int open_folder(int dir_fd, const char *name)
{
	return dir_fd < 0 ? dir_fd : fd_open(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
}

static int make_folder(int dir_fd, const char *name)
{
	if (dir_fd >= 0 && mkdirat(dir_fd, name, 0755) < 0 && errno != EEXIST)
		return last_errno();
	return open_folder(dir_fd, name);
}

static int make_own(int machine_fd, uid_t owner)
{
	AUTO_CLOSE int fd = make_folder(machine_fd, OWN);

	return fd >= 0 && fchown(fd, owner, owner) < 0 ? last_errno() : TAKE_FD(fd);
}

static int remove_tree(int dir_fd, const char *name)
{
	int r = tree_remove(dir_fd, name);

	return r == -ENOENT ? 0 : r;
}

static bool is_regular(int dir_fd, const char *name)
{
	struct stat st;

	return fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(st.st_mode);
}

static int tidy_own(int machine_fd)
{
	AUTO_DIR DIR *own = dir_open(machine_fd, OWN);
	int r = own ? sys_result(fchmod(dirfd(own), 0755)) : 0;

	for (struct dirent *entry; r == 0 && (entry = dir_next(own));)
		r = strcmp(entry->d_name, DRIVER_DISK) == 0 && is_regular(dirfd(own), DRIVER_DISK)
		            ? sys_result(fchmodat(dirfd(own), DRIVER_DISK, 0644, 0))
		            : tree_remove(dirfd(own), entry->d_name);
	return r;
}

int machine_files_tidy(int files_fd, bool keeps_image)
{
	AUTO_CLOSE int fd = open_folder(files_fd, FILES_OF_MACHINE);

	if (fd < 0)
		return fd == -ENOENT ? 0 : fd;
	return (keeps_image ? 0 : remove_tree(fd, IMAGE))
	               ?: remove_tree(fd, FROM)
	               ?: remove_tree(fd, DRIVER_NEXT)
	                          ?: tidy_own(fd);
}

int machine_files_prepare(int files_fd, bool restores, uid_t owner)
{
	int r = machine_files_tidy(files_fd, restores);
	AUTO_CLOSE int fd = r ?: make_folder(files_fd, FILES_OF_MACHINE);
	AUTO_CLOSE int own_fd = make_own(fd, owner);

	if (own_fd < 0)
		return own_fd;
	return restores ? sys_result(renameat(fd, IMAGE, fd, FROM)) : 0;
}

static int write_note(int image_fd, const char *name, struct span contents)
{
	AUTO_CLOSE int fd = remove_tree(image_fd, name)
	                            ?: fd_open(image_fd, name, O_WRONLY | O_CREAT | O_EXCL, 0444);

	return fd < 0 ? fd : fd_write_all(fd, contents);
}

/* The copy is ours alone, so what is found there stays as it is. */
static int seal_image(int machine_fd, const struct image_notes *notes, uid_t owner)
{
	AUTO_DIR DIR *dir = dir_open(machine_fd, DRIVER_NEXT);
	size_t count = 0;

	if (!dir)
		return -EPROTO;

	int fd = dirfd(dir);
	int r = write_note(fd, KEY, span_of(notes->key)) ?: write_note(fd, ALIASES, notes->aliases);
	for (struct dirent *entry; r == 0 && (entry = dir_next(dir));) {
		if (++count > IMAGE_FILES_MAX || !is_regular(fd, entry->d_name))
			return -EPROTO;
		if (fchownat(fd, entry->d_name, owner, owner, AT_SYMLINK_NOFOLLOW) < 0 ||
		    fchmodat(fd, entry->d_name, 0444, 0) < 0)
			return last_errno();
	}
	return r ?: sys_result(fchmod(fd, 0755));
}

int machine_files_keep_image(int files_fd, const struct image_notes *notes, uint64_t most_bytes,
                             uid_t owner)
{
	AUTO_CLOSE int fd = open_folder(files_fd, FILES_OF_MACHINE);
	AUTO_CLOSE int own_fd = open_folder(fd, OWN);

	if (own_fd < 0)
		return own_fd;

	int r = remove_tree(fd, IMAGE) ?: remove_tree(fd, DRIVER_NEXT);
	if (r == 0)
		r = tree_copy(own_fd, DRIVER_NEXT, fd, most_bytes) ?: seal_image(fd, notes, owner);
	if (r == 0)
		r = sys_result(renameat(fd, DRIVER_NEXT, fd, IMAGE));
	remove_tree(fd, DRIVER_NEXT);
	remove_tree(own_fd, DRIVER_NEXT);
	return r;
}

static int link_image(int from_fd, int to_fd)
{
	AUTO_DIR DIR *image = dir_open(from_fd, IMAGE);
	AUTO_CLOSE int fd = image ? make_folder(to_fd, IMAGE) : -ENOENT;

	/* The copy will then boot, and say why. */
	if (fd < 0)
		return image ? fd : 0;
	for (struct dirent *entry; (entry = dir_next(image));) {
		if (linkat(dirfd(image), entry->d_name, fd, entry->d_name, 0) == 0)
			continue;

		int r = errno == EMLINK ? tree_copy(dirfd(image), entry->d_name, fd, UNLIMITED)
		                        : last_errno();
		if (r < 0)
			return r;
	}
	return 0;
}

int machine_files_copy(int from_fd, int to_fd, bool with_image, uint64_t most_bytes, uid_t owner)
{
	AUTO_CLOSE int source_fd = open_folder(from_fd, FILES_OF_MACHINE);

	if (source_fd < 0)
		return source_fd == -ENOENT ? 0 : source_fd;

	AUTO_CLOSE int fd = make_folder(to_fd, FILES_OF_MACHINE);
	AUTO_CLOSE int own_fd = make_own(fd, owner);
	AUTO_CLOSE int source_own_fd = open_folder(source_fd, OWN);
	int r = MIN(own_fd, 0);

	if (r == 0 && is_regular(source_own_fd, DRIVER_DISK))
		r = tree_copy(source_own_fd, DRIVER_DISK, own_fd,
		              MIN(most_bytes, INT64_MAX) + DISK_SPARE_BYTES);
	if (r == 0 && with_image)
		r = link_image(source_fd, fd);
	/* The driver may have put something else there meanwhile. */
	return r ?: tidy_own(fd);
}

int machine_files_check_image(int files_fd, const char *key, struct buf *aliases)
{
	AUTO_BUF struct buf text = { 0 };
	int r = file_read(files_fd, FILES_OF_MACHINE "/" IMAGE "/" KEY, &text, KIB);

	if (r < 0 || !span_is(buf_span(&text), key))
		return r < 0 ? r : -ESTALE;
	return file_read(files_fd, FILES_OF_MACHINE "/" IMAGE "/" ALIASES, aliases,
	                 GATEWAY_ALIASES_BYTES);
}
