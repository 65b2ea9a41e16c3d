/*
 * Lines of "KIND NAME [TARGET]" become a tar, which is unpacked: nothing may land outside its tree.
 * Meanwhile the root is a small file system in memory, so that a flaw can harm nothing.
 */
#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/tree.h"
#include "fuzz/target.h"
#include "importer/unpack/extract.h"

#define ENTRIES_MAX 32
#define TAR_MAX (256 * KIB)

static int real_root_fd, real_cwd_fd, small_root_fd;

/* Before there can be a second thread, which unshare() would refuse. */
__attribute__((constructor)) static void make_small_root(void)
{
	uid_t uid = geteuid();
	gid_t gid = getegid();

	REQUIRE(unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0);
	REQUIRE(file_write(AT_FDCWD, "/proc/self/setgroups", "deny") == 0);
	REQUIRE(file_write(AT_FDCWD, "/proc/self/uid_map", "0 %u 1", uid) == 0);
	REQUIRE(file_write(AT_FDCWD, "/proc/self/gid_map", "0 %u 1", gid) == 0);

	AUTO_CLOSE int fd = SYS(fsopen, "tmpfs", 0);
	REQUIRE(SYS(fsconfig, fd, FSCONFIG_SET_STRING, "size", "16m", 0) == 0);
	REQUIRE(SYS(fsconfig, fd, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0);
	small_root_fd = SYS(fsmount, fd, 0, 0);
	real_root_fd = fd_open(AT_FDCWD, "/", O_PATH, 0);
	real_cwd_fd = fd_open(AT_FDCWD, ".", O_PATH, 0);
	REQUIRE(mknodat(small_root_fd, "canary", S_IFREG | 0600, 0) == 0);
}

static void add_entry(struct archive *archive, struct span line)
{
	static const char kinds[] = "fdlpch";
	static const mode_t types[] = {
		AE_IFREG, AE_IFDIR, AE_IFLNK, AE_IFIFO, AE_IFCHR, AE_IFREG
	};
	struct span kind, word;

	if (!span_take_until(&line, ' ', &kind) || kind.len != 1 || !kind.data[0] ||
	    !strchr(kinds, kind.data[0]) || !span_take_item(&line, ' ', &word))
		return;

	AUTO_FREE char *name = span_dup(word), *target = span_dup(line);
	struct archive_entry *entry = archive_entry_new();
	archive_entry_set_mode(entry, types[strchr(kinds, kind.data[0]) - kinds] | 0751);
	archive_entry_copy_pathname(entry, name);
	if (span_is(kind, "l"))
		archive_entry_copy_symlink(entry, target);
	if (span_is(kind, "h"))
		archive_entry_copy_hardlink(entry, target);
	archive_entry_set_size(entry, span_is(kind, "f") ? (la_int64_t)line.len : 0);
	if (archive_write_header(archive, entry) >= ARCHIVE_WARN && line.len > 0)
		archive_write_data(archive, line.data, line.len);
	archive_entry_free(entry);
}

static int make_tar(struct span text)
{
	static char bytes[TAR_MAX];
	struct archive *archive = archive_write_new();
	struct span line;
	size_t len = 0;

	archive_write_set_format_gnutar(archive);
	archive_write_open_memory(archive, bytes, sizeof(bytes), &len);
	for (int i = 0; i < ENTRIES_MAX && span_take_item(&text, '\n', &line); i++)
		add_entry(archive, span_head(line, KIB));
	archive_write_free(archive);
	return memory_file_new((struct span){ bytes, len });
}

static void unpack(int tar_fd, bool is_whole)
{
	const struct unpack_order order = { { MIB, 1000 }, .is_whole = is_whole };
	struct unpack_report report = { 0 };
	struct stat before, after;
	size_t count = 0;

	REQUIRE(lstat("/canary", &before) == 0 && mkdir("/tree", 0755) == 0);
	REQUIRE(lseek(tar_fd, 0, SEEK_SET) == 0);

	AUTO_CLOSE int tree_fd = fd_open(AT_FDCWD, "/tree", O_RDONLY | O_DIRECTORY, 0);
	REQUIRE(extract_archive(tar_fd, tree_fd, &order, &report) == 0 || report.err.text[0]);
	REQUIRE(tree_remove(AT_FDCWD, "/tree") == 0);
	REQUIRE(lstat("/canary", &after) == 0 && after.st_ino == before.st_ino);
	REQUIRE(after.st_size == 0 && after.st_mode == before.st_mode &&
	        after.st_ctim.tv_nsec == before.st_ctim.tv_nsec);

	AUTO_DIR DIR *top = dir_open(AT_FDCWD, "/");
	while (dir_next(top))
		count++;
	REQUIRE(count == 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CLOSE int tar_fd = make_tar((struct span){ (const char *)data, size });

	REQUIRE(tar_fd >= 0 && fchdir(small_root_fd) == 0 && chroot(".") == 0);
	unpack(tar_fd, false);
	unpack(tar_fd, true);
	REQUIRE(fchdir(real_root_fd) == 0 && chroot(".") == 0 && fchdir(real_cwd_fd) == 0);
	return 0;
}
