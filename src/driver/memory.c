#include "driver/memory.h"

#include <sys/stat.h>
#include <sys/uio.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "driver/sparse.h"

#define PAGE 4096
#define BATCH_PAGES ((size_t)512)

/* Of an entry of /proc/PID/pagemap. */
#define PAGE_PRESENT (1ULL << 63)
#define PAGE_SWAPPED (1ULL << 62)
#define PAGE_OF_FILE (1ULL << 61)

int memory_open(const struct vm *vm, struct error *err)
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, DRIVER_FROM "/" IMAGE_MEMORY, O_RDONLY, 0);
	struct stat st;

	if (fd < 0)
		return error_sys(err, fd, "cannot open the saved memory");
	if (fstat(fd, &st) < 0 || (uint64_t)st.st_size != vm->memory_bytes)
		return error_set(err, -ESTALE, "the saved memory has another size");
	return TAKE_FD(fd);
}

int memory_create(const struct vm *vm, int image_fd, int base_fd, struct error *err)
{
	AUTO_CLOSE int fd = fd_open(image_fd, IMAGE_MEMORY, O_RDWR | O_CREAT | O_EXCL, 0644);
	int r = fd < 0 ? fd : ftruncate(fd, (off_t)vm->memory_bytes) < 0 ? last_errno() : 0;

	if (r == 0 && base_fd >= 0)
		r = sparse_copy(base_fd, fd);
	return r < 0 ? error_sys(err, r, "cannot write the guest's memory") : TAKE_FD(fd);
}

static bool is_changed(uint64_t entry)
{
	return entry & (PAGE_PRESENT | PAGE_SWAPPED) && !(entry & PAGE_OF_FILE);
}

static bool is_blank(const char *page)
{
	return page[0] == 0 && memcmp(page, page + 1, PAGE - 1) == 0;
}

/* Blank pages become holes, where the file system can make them. */
static int write_pages(int fd, const char *pages, size_t count, off_t offset)
{
	for (size_t first = 0, end; first < count; first = end) {
		bool blank = is_blank(pages + first * PAGE);

		for (end = first + 1; end < count && is_blank(pages + end * PAGE) == blank;)
			end++;
		struct span run = { pages + first * PAGE, (end - first) * PAGE };
		off_t at = offset + (off_t)(first * PAGE);
		if (blank && fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at,
		                       (off_t)run.len) == 0)
			continue;
		int r = sparse_write(fd, run, at);
		if (r < 0)
			return r;
	}
	return 0;
}

static int add_run(pid_t pid, uintptr_t address, size_t count, int fd, off_t offset,
                   struct error *err)
{
	static char pages[BATCH_PAGES * PAGE];
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): it points into another process. */
	struct iovec here = { pages, count * PAGE }, there = { (void *)address, count * PAGE };
	ssize_t len = process_vm_readv(pid, &here, 1, &there, 1, 0);

	if (len < 0 && errno == EPERM)
		return error_set(err, -EPERM,
		                 "cannot read the guest's memory from its VMM; that needs "
		                 "`sudo sysctl kernel.yama.ptrace_scope=1`");
	if (len != (ssize_t)here.iov_len)
		return error_sys(err, len < 0 ? last_errno() : -EIO,
		                 "cannot read the guest's memory");
	int r = write_pages(fd, pages, count, offset);
	return r < 0 ? error_sys(err, r, "cannot write the guest's memory") : 0;
}

int memory_add_changes(const struct vm *vm, uintptr_t address, int fd, struct error *err)
{
	AUTO_FREE char *path = xformat("/proc/%d/pagemap", vm->pid);
	AUTO_CLOSE int map_fd = fd_open(AT_FDCWD, path, O_RDONLY, 0);
	uint64_t entries[BATCH_PAGES];

	if (map_fd < 0)
		return error_sys(err, map_fd, "cannot open %s", path);
	for (uint64_t done = 0; done < vm->memory_bytes; done += BATCH_PAGES * PAGE) {
		size_t count = MIN((vm->memory_bytes - done) / PAGE, BATCH_PAGES);
		size_t size = count * sizeof(*entries);

		if (pread(map_fd, entries, size,
		          (off_t)((address + done) / PAGE * sizeof(*entries))) != (ssize_t)size)
			return error_set(err, -EIO,
			                 "cannot tell which pages the guest has changed");
		for (size_t first = 0, end; first < count; first = end + 1) {
			uint64_t offset = done + first * PAGE;

			for (end = first; end < count && is_changed(entries[end]);)
				end++;
			int r = end == first ? 0
			                     : add_run(vm->pid, address + offset, end - first, fd,
			                               (off_t)offset, err);
			if (r < 0)
				return r;
		}
	}
	return 0;
}
