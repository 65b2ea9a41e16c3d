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
#define IMAGE_MODE 0444
#define DISK_MODE 0644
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

static bool is_regular(int dir_fd, const char *name)
{
	struct stat st;

	return fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(st.st_mode);
}

static int tidy_own(int machine_fd)
{
	AUTO_DIR DIR *own = dir_open(machine_fd, OWN);
	int r = own ? sys_result(fchmod(dirfd(own), 0755)) : 0;

	for (struct dirent *entry; r == 0 && own && (entry = dir_next(own));)
		r = strcmp(entry->d_name, DRIVER_DISK) == 0 && is_regular(dirfd(own), DRIVER_DISK)
		            ? sys_result(fchmodat(dirfd(own), DRIVER_DISK, DISK_MODE, 0))
		            : tree_remove(dirfd(own), entry->d_name);
	return r;
}

int machine_files_tidy(int files_fd, bool keeps_image)
{
	AUTO_CLOSE int fd = open_folder(files_fd, FILES_OF_MACHINE);

	if (fd < 0)
		return fd == -ENOENT ? 0 : fd;

	int r = keeps_image ? 0 : tree_remove(fd, IMAGE);
	if (r == 0)
		r = tree_remove(fd, FROM) ?: tree_remove(fd, DRIVER_NEXT);
	return r ?: tidy_own(fd);
}

int machine_files_prepare(int files_fd, bool restores, uid_t owner)
{
	int r = machine_files_tidy(files_fd, restores);
	AUTO_CLOSE int fd = r ?: make_folder(files_fd, FILES_OF_MACHINE);
	AUTO_CLOSE int own_fd = make_own(fd, owner);

	if (own_fd < 0)
		return own_fd;
	/* A new sandbox takes these folders before its ids are mapped, and so has no privilege. */
	if (fchmodat(files_fd, ".", 0711, 0) < 0)
		return last_errno();
	return restores ? sys_result(renameat(fd, IMAGE, fd, FROM)) : 0;
}

static int create_file(int dir_fd, const char *name, mode_t mode, uid_t owner)
{
	AUTO_CLOSE int fd = fd_open(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL, mode);

	return fd >= 0 && fchown(fd, owner, owner) < 0 ? last_errno() : TAKE_FD(fd);
}

/* Only its contents are taken: no owner, mode or attribute of the driver's choosing. */
static int copy_file(int from_dir_fd, const char *name, int to_dir_fd, mode_t mode, uid_t owner,
                     uint64_t *left_bytes)
{
	AUTO_CLOSE int from_fd = fd_open(from_dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);
	AUTO_CLOSE int to_fd = from_fd < 0 ? from_fd : create_file(to_dir_fd, name, mode, owner);

	return to_fd < 0 ? to_fd : tree_copy_contents(from_fd, to_fd, left_bytes);
}

static int write_note(int image_fd, const char *name, struct span contents, uid_t owner)
{
	AUTO_CLOSE int fd = create_file(image_fd, name, IMAGE_MODE, owner);

	return fd < 0 ? fd : fd_write_all(fd, contents);
}

/* The notes come first, so a file that would pass for one finds its name taken. */
static int copy_image(int own_fd, int machine_fd, const struct image_notes *notes,
                      uint64_t left_bytes, uid_t owner)
{
	AUTO_DIR DIR *saved = dir_open(own_fd, DRIVER_NEXT);
	AUTO_CLOSE int fd = saved ? make_folder(machine_fd, DRIVER_NEXT) : -EPROTO;
	size_t count = 0;

	if (fd < 0)
		return fd;

	int r = write_note(fd, KEY, span_of(notes->key), owner);
	if (r == 0)
		r = write_note(fd, ALIASES, notes->aliases, owner);
	for (struct dirent *entry; r == 0 && (entry = dir_next(saved));) {
		if (++count > IMAGE_FILES_MAX)
			return -E2BIG;
		r = copy_file(dirfd(saved), entry->d_name, fd, IMAGE_MODE, owner, &left_bytes);
	}
	return r;
}

/* The driver still runs, and could keep a whole walk going for ever. What stays is weighed. */
static void drop_saved(int own_fd)
{
	AUTO_DIR DIR *saved = dir_open(own_fd, DRIVER_NEXT);
	struct dirent *entry;

	for (size_t i = 0; i < IMAGE_FILES_MAX && (entry = dir_next(saved)); i++)
		unlinkat(dirfd(saved), entry->d_name, 0);
	unlinkat(own_fd, DRIVER_NEXT, AT_REMOVEDIR);
}

int machine_files_keep_image(int files_fd, const struct image_notes *notes, uint64_t most_bytes,
                             uid_t owner)
{
	AUTO_CLOSE int fd = open_folder(files_fd, FILES_OF_MACHINE);
	AUTO_CLOSE int own_fd = open_folder(fd, OWN);

	if (own_fd < 0)
		return own_fd;

	int r = tree_remove(fd, IMAGE) ?: tree_remove(fd, DRIVER_NEXT);
	if (r == 0)
		r = copy_image(own_fd, fd, notes, most_bytes, owner);
	if (r == 0)
		r = sys_result(renameat(fd, DRIVER_NEXT, fd, IMAGE));
	tree_remove(fd, DRIVER_NEXT);
	drop_saved(own_fd);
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
	uint64_t left_bytes = MIN(most_bytes, INT64_MAX) + DISK_SPARE_BYTES;
	int r = MIN(own_fd, 0);

	if (r == 0 && is_regular(source_own_fd, DRIVER_DISK))
		r = copy_file(source_own_fd, DRIVER_DISK, own_fd, DISK_MODE, owner, &left_bytes);
	return r == 0 && with_image ? link_image(source_fd, fd) : r;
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
