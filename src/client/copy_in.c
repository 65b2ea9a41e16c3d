/* From the host into a sandbox. Links beneath a source are copied as links, and never followed. */
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "client/command.h"
#include "client/copy.h"

#define PROGRAMS_AT_ONCE 200

struct inward {
	struct copy *copy;
	struct strv chmod; /* the command that will make programs of some files */
};

static size_t read_source(char *data, size_t one, size_t size, void *fd)
{
	ssize_t len = TEMP_FAILURE_RETRY(read(*(int *)fd, data, size));

	return len < 0 ? CURL_READFUNC_ABORT : (size_t)len;
}

static int mark_programs(struct inward *inward, struct error *err)
{
	AUTO_STRV struct strv argv = TAKE(inward->chmod, (struct strv){ 0 });

	return argv.count ? command_run(&inward->copy->remote, argv.items, err) : 0;
}

/* The API has no modes. A size of -1 is not known. */
static int put_file(struct inward *inward, int fd, off_t size, mode_t mode, const char *target,
                    struct error *err)
{
	AUTO_TRANSFER struct transfer transfer;

	copy_begin_transfer(inward->copy, &transfer, "POST", target);
	transfer_add_header(&transfer, "Content-Type: application/octet-stream");
	curl_easy_setopt(transfer.easy, CURLOPT_UPLOAD, 1L);
	curl_easy_setopt(transfer.easy, CURLOPT_UPLOAD_BUFFERSIZE, (long)MIB);
	curl_easy_setopt(transfer.easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)size);
	curl_easy_setopt(transfer.easy, CURLOPT_READFUNCTION, read_source);
	curl_easy_setopt(transfer.easy, CURLOPT_READDATA, &fd);
	if (copy_run_transfer(inward->copy, &transfer, err) < 0)
		return err->code;
	if (!(mode & S_IXUSR))
		return 0;

	AUTO_JSON json_t *written = json_loads(buf_string(&transfer.answer), 0, NULL);
	if (inward->chmod.count == 0) {
		strv_add(&inward->chmod, "chmod");
		strv_add(&inward->chmod, "--");
		strv_add(&inward->chmod, "+x");
	}
	strv_add(&inward->chmod, json_get_string(json_array_get(written, 0), "path") ?: target);
	return inward->chmod.count < PROGRAMS_AT_ONCE ? 0 : mark_programs(inward, err);
}

static int put_link(struct inward *inward, int dir_fd, const char *name, char *target,
                    struct error *err)
{
	char text[PATH_MAX] = "";

	if (readlinkat(dir_fd, name, text, sizeof(text) - 1) < 0)
		return error_errno(err, "cannot read the link");
	return command_run(&inward->copy->remote,
	                   (char *[]){ "ln", "-sfn", "--", text, target, NULL }, err);
}

/* Gives its absolute path, on the heap. */
static int make_folder(struct inward *inward, const char *target, char **out, struct error *err)
{
	AUTO_JSON json_t *entry = NULL;
	int r = remote_ask(&inward->copy->remote, TO_SANDBOX, "POST",
	                   "/filesystem.Filesystem/MakeDir",
	                   json_pack("{s:o}", "path", json_text(span_of(target))), NULL, err);

	if ((r < 0 && r != -EEXIST) || copy_stat(inward->copy, target, &entry, err) < 0)
		return err->code;
	*out = xstrdup(json_get_string(entry, "path") ?: target);
	return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than COPY_DEPTH_MAX. */
static int put(struct inward *inward, int dir_fd, const char *name, char *target, unsigned depth,
               struct error *err)
{
	int no_follow = depth > 0 ? O_NOFOLLOW : 0;
	struct stat st;

	if (fstatat(dir_fd, name, &st, no_follow ? AT_SYMLINK_NOFOLLOW : 0) < 0)
		return error_errno(err, "cannot read it");
	if (S_ISLNK(st.st_mode))
		return put_link(inward, dir_fd, name, target, err);
	if (!S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode) && depth > 0) {
		copy_skip(target, "no file, folder or link");
		return 0;
	}

	AUTO_CLOSE int fd = fd_open(dir_fd, name, O_RDONLY | no_follow, 0);
	if (fd < 0)
		return error_sys(err, fd, "cannot read it");
	if (!S_ISDIR(st.st_mode)) {
		inward->copy->total_bytes =
			depth == 0 ? inward->copy->bytes + (uint64_t)st.st_size : 0;
		return put_file(inward, fd, st.st_size > 0 ? st.st_size : -1, st.st_mode, target,
		                err);
	}

	AUTO_FREE char *folder = NULL;
	AUTO_DIR DIR *entries = dir_open(fd, ".");
	if (!entries || depth == COPY_DEPTH_MAX)
		return error_sys(err, entries ? -ELOOP : last_errno(), "cannot list it");
	if (make_folder(inward, target, &folder, err) < 0)
		return err->code;
	for (struct dirent *entry; (entry = dir_next(entries));) {
		AUTO_FREE char *path = xformat("%s/%s", folder, entry->d_name);

		if (put(inward, fd, entry->d_name, path, depth + 1, err) < 0)
			copy_complain(inward->copy, path, err);
	}
	return 0;
}

int copy_in(struct copy *copy, const char *source, const char *target, struct error *err)
{
	struct inward inward = { copy };
	AUTO_FREE char *path = xstrdup(target);

	if (strcmp(source, "-") == 0)
		return put_file(&inward, STDIN_FILENO, -1, 0, target, err);
	return put(&inward, AT_FDCWD, source, path, 0, err) ?: mark_programs(&inward, err);
}
