#include "driver/disk.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "driver/sparse.h"

#define DRAFT_PATH DISK_PATH ".new"
/* Every copy of the disk has as much of the journal as was ever used. */
#define JOURNAL_MOST_MIB 16
#define JOURNAL_LEAST_MIB 4
#define FSCK_REPAIRED 3

/* Runs a program of e2fsprogs, and returns its exit code. */
static int run_tool(struct vm *vm, char **argv, struct error *err)
{
	/* The tables of inodes are holes, which read as the zeros that they should hold. */
	static char *const envp[] = { "RESIZE2FS_FORCE_LAZY_ITABLE_INIT=1",
		                      "MKE2FS_CONFIG=/dev/null", NULL };
	static const char *const folders[] = { "/usr/sbin", "/sbin", "/usr/bin" };

	ARRAY_EACH(folder, folders) {
		AUTO_FREE char *program = xformat("%s/%s", *folder, argv[0]);

		if (access(program, X_OK) < 0)
			continue;
		char *name = TAKE(argv[0], program);
		int status = vm_run(vm, &(struct launch){ argv, envp }, err);
		argv[0] = name;
		return status < 0 ? status : WIFEXITED(status) ? WEXITSTATUS(status) : 255;
	}
	return error_set(err, -ENOENT, "a microVM's disk needs %s; install the package e2fsprogs",
	                 argv[0]);
}

/* All is done to a draft, so that being killed meanwhile loses nothing. */
static int begin_draft(uint64_t bytes, bool as_copy, struct error *err)
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, DRAFT_PATH, O_WRONLY | O_CREAT | O_EXCL, 0644);
	int r = fd < 0 ? fd : ftruncate(fd, (off_t)bytes) < 0 ? last_errno() : 0;

	if (r == 0 && as_copy) {
		AUTO_CLOSE int old_fd = fd_open(AT_FDCWD, DISK_PATH, O_RDONLY, 0);

		r = old_fd < 0 ? old_fd : sparse_copy(old_fd, fd);
	}
	return r < 0 ? error_sys(err, r, "cannot make the microVM's disk") : 0;
}

/* What takes the place of an older disk must outlast a power cut, as that one may have. */
static int adopt_draft(uint64_t bytes, bool replaces, struct error *err)
{
	AUTO_CLOSE int fd = open(DRAFT_PATH, O_WRONLY | O_CLOEXEC);

	if (fd < 0 || ftruncate(fd, (off_t)bytes) < 0 || (replaces && fsync(fd) < 0) ||
	    rename(DRAFT_PATH, DISK_PATH) < 0)
		return error_errno(err, "cannot finish the microVM's disk");
	return 0;
}

static int format(struct vm *vm, struct error *err)
{
	/* Nothing is reserved for growth or for root, and there are just two spare superblocks. */
	static char features[] = "none,has_journal,extent,huge_file,flex_bg,metadata_csum,64bit,"
				 "dir_nlink,extra_isize,sparse_super,sparse_super2,large_file,"
				 "filetype,dir_index,ext_attr,meta_bg";
	uint64_t journal_mib =
		MAX(MIN(vm->disk_bytes / MIB / 32, JOURNAL_MOST_MIB), JOURNAL_LEAST_MIB);
	AUTO_FREE char *journal = xformat("-Jsize=%" PRIu64, journal_mib);
	char *argv[] = { "mke2fs",
		         "-qF",
		         "-b4096",
		         "-I256",
		         "-i8192",
		         "-m0",
		         "-O",
		         features,
		         journal,
		         "-E",
		         "lazy_itable_init,lazy_journal_init,root_owner=0:0",
		         (DRAFT_PATH),
		         NULL };
	int r = begin_draft(vm->disk_bytes, false, err) ?: run_tool(vm, argv, err);

	if (r > 0)
		return error_set(err, -EIO, "cannot format a disk of %" PRIu64 " MiB",
		                 (uint64_t)(vm->disk_bytes / MIB));
	return r;
}

/* What the guest wrote is parsed here, within the same walls as the VMM. */
static int resize(struct vm *vm, uint64_t old_bytes, struct error *err)
{
	AUTO_FREE char *size = xformat("%" PRIu64 "K", (uint64_t)(vm->disk_bytes / KIB));
	int r = begin_draft(old_bytes, true, err)
	                ?: run_tool(vm, (char *[]){ "e2fsck", "-fy", DRAFT_PATH, NULL }, err);

	if (r > FSCK_REPAIRED)
		return error_set(err, -EIO, "the microVM's disk is damaged, and cannot be resized");
	if (r < 0)
		return r;
	vm_forget_console(vm);
	r = run_tool(vm, (char *[]){ "resize2fs", DRAFT_PATH, size, NULL }, err);
	if (r > 0)
		return error_set(err, -ENOSPC,
		                 "the sandbox's files cannot be moved to a disk of %" PRIu64
		                 " MiB; give --disk %" PRIu64 "M, as before",
		                 (uint64_t)(vm->disk_bytes / MIB), (uint64_t)(old_bytes / MIB));
	return r;
}

int disk_prepare(struct vm *vm, struct error *err)
{
	struct stat st;

	if (vm->disk_bytes == 0)
		return 0;
	unlink(DRAFT_PATH); /* of a driver that was killed */

	bool exists = stat(DISK_PATH, &st) == 0;
	if (!exists && errno != ENOENT)
		return error_errno(err, "cannot find the microVM's disk");
	if (exists && (uint64_t)st.st_size == vm->disk_bytes)
		return 0;
	int r = exists ? resize(vm, (uint64_t)st.st_size, err) : format(vm, err);
	if (r == 0)
		r = adopt_draft(vm->disk_bytes, exists, err);
	if (r < 0)
		unlink(DRAFT_PATH);
	else
		vm_forget_console(vm);
	return r;
}

int disk_check(const struct vm *vm, struct error *err)
{
	struct stat st;

	if (vm->disk_bytes && (stat(DISK_PATH, &st) < 0 || (uint64_t)st.st_size != vm->disk_bytes))
		return error_set(err, -ESTALE, "the disk is not the one that the guest had");
	return 0;
}
