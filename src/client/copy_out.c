/*
 * From a sandbox to the host. Every name is the guest's word, so each must be a single part, and is
 * opened from its folder without following a link. A file takes its name only once it is whole.
 */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "client/copy.h"

struct download {
	struct transfer transfer;
	int fd;
};

static int take(struct transfer *transfer, struct span bytes)
{
	return fd_write_all(CONTAINER_OF(transfer, struct download, transfer)->fd, bytes);
}

static int download(struct copy *copy, const char *source, int fd, struct error *err)
{
	struct download download = { .fd = fd };

	copy_begin_transfer(copy, &download.transfer, "GET", source);
	download.transfer.take = take;

	int r = copy_run_transfer(copy, &download.transfer, err);
	transfer_done(&download.transfer);
	return r;
}

static int get_file(struct copy *copy, const char *source, const json_t *entry, int dir_fd,
                    const char *name, struct error *err)
{
	bool is_program = json_integer_value(json_object_get(entry, "mode")) & S_IXUSR;
	char draft[] = ".hutch-cp-XXXXXXXX";

	text_random(strchr(draft, 'X'), sizeof("XXXXXXXX"), ALPHABET_ID);

	AUTO_CLOSE int fd =
		fd_open(dir_fd, draft, O_WRONLY | O_CREAT | O_EXCL, is_program ? 0777 : 0666);
	if (fd < 0)
		return error_sys(err, fd, "cannot write %s", name);

	/* A private file stays private. */
	struct stat st;
	if (fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(st.st_mode))
		fchmod(fd, st.st_mode & ACCESSPERMS);

	int r = download(copy, source, fd, err);
	if (r == 0 && renameat(dir_fd, draft, dir_fd, name) < 0)
		r = error_errno(err, "cannot write %s", name);
	if (r < 0)
		unlinkat(dir_fd, draft, 0);
	return r;
}

static int get_entry(struct copy *copy, const char *source, const json_t *entry, int dir_fd,
                     const char *name, unsigned depth, struct error *err);

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than COPY_DEPTH_MAX. */
static int get_folder(struct copy *copy, const char *source, int dir_fd, const char *name,
                      unsigned depth, struct error *err)
{
	AUTO_JSON json_t *listing = NULL;
	json_t *entry;
	size_t i;

	if (depth == COPY_DEPTH_MAX)
		return error_set(err, -ELOOP, "it is more than %d folders deep", COPY_DEPTH_MAX);
	if (remote_ask(&copy->remote, TO_SANDBOX, "POST", "/filesystem.Filesystem/ListDir",
	               json_pack("{s:o, s:i}", "path", json_text(span_of(source)), "depth", 1),
	               &listing, err) < 0)
		return err->code;
	if (mkdirat(dir_fd, name, 0777) < 0 && errno != EEXIST)
		return error_errno(err, "cannot create %s", name);

	AUTO_CLOSE int fd =
		fd_open(dir_fd, name, O_PATH | O_DIRECTORY | (depth ? O_NOFOLLOW : 0), 0);
	if (fd < 0)
		return error_sys(err, fd, "cannot write into %s", name);
	json_array_foreach(json_object_get(listing, "entries"), i, entry) {
		struct span part = json_span(json_object_get(entry, "name"));
		AUTO_FREE char *path = xformat("%s/%s", source, part.data ?: "");

		if (!part.data || !path_is_plain(part) || span_has(part, '/'))
			copy_skip(path, "not a file's name");
		else if (json_is_true(json_object_get(entry, "isSymlink")))
			copy_skip(path, "a link");
		else if (get_entry(copy, path, entry, fd, part.data, depth + 1, err) < 0)
			copy_complain(copy, path, err);
	}
	return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): as above. */
static int get_entry(struct copy *copy, const char *source, const json_t *entry, int dir_fd,
                     const char *name, unsigned depth, struct error *err)
{
	if (entry_is(entry, "DIRECTORY"))
		return get_folder(copy, source, dir_fd, name, depth, err);
	if (entry_is(entry, "FILE"))
		return get_file(copy, source, entry, dir_fd, name, err);
	if (depth == 0)
		return error_set(err, -EINVAL, "it is neither a file nor a folder");
	copy_skip(source, "neither a file nor a folder");
	return 0;
}

int copy_out(struct copy *copy, const char *source, const char *target, struct error *err)
{
	AUTO_JSON json_t *entry = NULL;
	uint64_t size = 0;
	struct stat st;

	if (copy_stat(copy, source, &entry, err) < 0)
		return err->code;
	span_to_u64(json_span(json_object_get(entry, "size")), &size);
	copy->total_bytes = entry_is(entry, "FILE") ? copy->bytes + size : 0;
	if (strcmp(target, "-") == 0)
		return download(copy, source, STDOUT_FILENO, err);
	/* Such as /dev/stdout, which must not be replaced. */
	if (lstat(target, &st) == 0 && !S_ISREG(st.st_mode) && entry_is(entry, "FILE")) {
		AUTO_CLOSE int device_fd = fd_open(AT_FDCWD, target, O_WRONLY | O_TRUNC, 0);

		return device_fd < 0 ? error_sys(err, device_fd, "cannot write %s", target)
		                     : download(copy, source, device_fd, err);
	}

	AUTO_FREE char *whole = path_resolve(client.invocation.cwd, target);
	AUTO_FREE char *parent = path_parent(whole);
	int r = path_make_folders(parent, 0777);
	AUTO_CLOSE int dir_fd = r < 0 ? r : fd_open(AT_FDCWD, parent, O_PATH | O_DIRECTORY, 0);
	if (dir_fd < 0)
		return error_sys(err, dir_fd, "cannot write into %s", parent);
	return get_entry(copy, source, entry, dir_fd, *path_name(whole) ? path_name(whole) : ".", 0,
	                 err);
}
