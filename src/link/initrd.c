/* The archive is a cpio of the "newc" kind, which is what Linux unpacks. */
#include "link/initrd.h"

#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"

#define MEMBER_MAX (64 * MIB)
#define MODULES_MAX 256

static void pad(struct buf *archive)
{
	while (buf_len(archive) % 4)
		buf_add_u8(archive, 0);
}

static void add_member(struct buf *archive, const char *name, mode_t mode, struct span contents)
{
	const size_t name_size = strlen(name) + 1;
	/* Inode, mode, owner, group, links, time, size, four device numbers, name, checksum. */
	const size_t numbers[] = { 0, mode, 0, 0, 1, 0, contents.len, 0, 0, 0, 0, name_size, 0 };

	buf_add(archive, SPAN("070701"));
	ARRAY_EACH(number, numbers)
		buf_format(archive, "%08zx", *number);
	buf_add(archive, (struct span){ name, name_size });
	pad(archive);
	buf_add(archive, contents);
	pad(archive);
}

static int add_file(struct buf *archive, const char *name, const char *source, struct error *err)
{
	AUTO_BUF struct buf contents = { 0 };
	int r = file_read(AT_FDCWD, source, &contents, MEMBER_MAX);

	if (r < 0)
		return error_sys(err, r, "cannot read %s", source);
	add_member(archive, name, S_IFREG | 0500, buf_span(&contents));
	return 0;
}

static int add_modules(struct buf *archive, const char *kernel, struct error *err)
{
	AUTO_FREE char *folder = path_resolve(kernel, GUEST_KERNEL_MODULES);
	AUTO_DIR DIR *dir = dir_open(AT_FDCWD, folder);
	size_t count = 0;
	int r = dir ? 0 : error_errno(err, "cannot list %s", folder);

	add_member(archive, GUEST_KERNEL_MODULES, S_IFDIR | 0700, SPAN(""));
	for (struct dirent *entry; r == 0 && (entry = dir_next(dir));) {
		AUTO_FREE char *name = xformat(GUEST_KERNEL_MODULES "/%s", entry->d_name);
		AUTO_FREE char *source = path_resolve(kernel, name);

		r = ++count > MODULES_MAX ? error_set(err, -E2BIG, "%s has too many files", folder)
		                          : add_file(archive, name, source, err);
	}
	return r;
}

int initrd_assemble(const char *kernel, const char *init, struct error *err)
{
	AUTO_BUF struct buf archive = { 0 };
	int r = add_file(&archive, "init", init, err);

	if (r < 0 || (r = add_modules(&archive, kernel, err)) < 0)
		return r;
	add_member(&archive, "TRAILER!!!", 0, SPAN(""));
	r = memory_file_new(buf_span(&archive));
	return r < 0 ? error_sys(err, r, "cannot make the guest's initrd") : r;
}
