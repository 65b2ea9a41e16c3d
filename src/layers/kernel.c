#include "layers/kernel.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/kernel_folder.h"

static bool find_line(struct span lines, const char *key, char *out, size_t size)
{
	struct span line;

	while (span_take_item(&lines, '\n', &line)) {
		if (span_take_prefix(&line, key) && line.len > 0 && line.len < size) {
			snprintf(out, size, "%.*s", (int)line.len, line.data);
			return true;
		}
	}
	return false;
}

int guest_kernel_find(const char *state, struct guest_kernel *out, struct error *err)
{
	const char *named = getenv(GUEST_KERNEL_VARIABLE);
	bool is_named = named && *named;
	AUTO_FREE char *link =
		is_named ? xstrdup(named)
			 : xformat("%s/" GUEST_KERNEL_PART "/" GUEST_KERNEL_CURRENT, state);
	AUTO_BUF struct buf about = { 0 };
	uint64_t format;

	*out = (struct guest_kernel){ .path = realpath(link, NULL) };
	if (!out->path && errno == ENOENT && !is_named)
		return error_set(err, -ENOENT,
		                 "a microVM needs a guest kernel; run `hutch kernel prepare`");

	AUTO_CLOSE int fd = out->path ? fd_open(AT_FDCWD, out->path, O_PATH, 0) : last_errno();
	int r = fd < 0 ? fd : file_read(fd, GUEST_KERNEL_ABOUT, &about, 4 * KIB);
	if (r < 0)
		return error_sys(err, r, "%s is not a folder that `hutch kernel prepare` made%s",
		                 link, is_named ? " (" GUEST_KERNEL_VARIABLE " names it)" : "");
	if (!text_find_number(buf_span(&about), "format", &format) ||
	    format != GUEST_KERNEL_FORMAT ||
	    !find_line(buf_span(&about), "release ", out->release, sizeof(out->release)) ||
	    !find_line(buf_span(&about), "digest ", out->digest.text, sizeof(out->digest.text)))
		return error_set(err, -ESTALE,
		                 "the guest kernel in %s was prepared by another version of hutch; "
		                 "run `hutch kernel prepare` again",
		                 link);
	return 0;
}

void guest_kernel_done(struct guest_kernel *kernel)
{
	free(TAKE_PTR(kernel->path));
}
