/*
 * Preloaded into QEMU, to give it the guest's RAM in a way that it has no option for.
 *
 * QEMU leaves RAM out of a saved state only if it believes that it is a shared mapping of a file,
 * and it opens that file for writing. But an image is shared between sandboxes, so no VMM may write
 * to it. QEMU is therefore given a decoy, and what it gets when it maps that is a private mapping
 * of the image. The driver later saves the pages that have become QEMU's own.
 */
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "driver/ram.h"
#include "driver/sparse.h"

#define EXPORTED __attribute__((visibility("default")))
#define MAPPINGS_MOST 4096

static void *real_mmap(void *at, size_t len, int prot, int flags, int fd, off_t offset)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel returns it so. */
	return (void *)syscall(SYS_mmap, at, len, prot, flags, fd, offset);
}

static bool is_decoy(int fd)
{
	struct stat st, decoy;

	return fstat(fd, &st) == 0 && fstat(RAM_DECOY_FD, &decoy) == 0 &&
	       st.st_dev == decoy.st_dev && st.st_ino == decoy.st_ino;
}

static bool map_part(char *ram, int prot, struct extent part)
{
	return part.end == part.start ||
	       real_mmap(ram + part.start, (size_t)(part.end - part.start), prot,
	                 MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, RAM_IMAGE_FD,
	                 part.start) != MAP_FAILED;
}

/* Large holes are left out: a write to one would fill the host's cache with zeros first. */
static bool map_image(char *ram, size_t len, int prot)
{
	off_t large = (off_t)MAX(MIB, len / MAPPINGS_MOST), page = getpagesize();
	struct extent data = { 0 }, part = { 0 };
	int r;

	while ((r = extent_next(RAM_IMAGE_FD, &data)) > 0 && data.end <= (off_t)len) {
		if (data.start - part.end >= large) {
			if (!map_part(ram, prot, part))
				return false;
			part.start = data.start / page * page;
		}
		part.end = data.end;
	}
	return r == 0 && map_part(ram, prot, part);
}

EXPORTED void *mmap64(void *at, size_t len, int prot, int flags, int fd, off_t offset)
{
	if (!(flags & MAP_SHARED) || fd < 0 || !is_decoy(fd))
		return real_mmap(at, len, prot, flags, fd, offset);

	void *ram =
		real_mmap(at, len, prot,
	                  (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (ram == MAP_FAILED || !map_image(ram, len, prot) ||
	    pwrite(RAM_DECOY_FD, &ram, sizeof(ram), 0) < 0)
		return MAP_FAILED;
	return ram;
}

EXPORTED void *mmap(void *at, size_t len, int prot, int flags, int fd, off_t offset)
{
	return mmap64(at, len, prot, flags, fd, offset);
}
