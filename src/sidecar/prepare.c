/* The first container. The key never leaves the pod; its fingerprint does, in the pod's status. */
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/limits.h"
#include "base/program.h"
#include "base/tree.h"
#include "base/tree_copy.h"
#include "sidecar/sidecar.h"

static int copy_programs(struct error *err)
{
	static const char *const names[] = { "hutch-init", "hutch-agent", "kernels" };
	AUTO_FREE char *libexec = NULL;

	if (program_find_libexec(&libexec, err) < 0)
		return err->code;

	AUTO_FREE char *guest = xformat("%s/guest", libexec);
	AUTO_CLOSE int from_fd = fd_open(AT_FDCWD, guest, O_RDONLY | O_DIRECTORY, 0);
	AUTO_CLOSE int to_fd = fd_open(AT_FDCWD, POD_PROGRAMS, O_RDONLY | O_DIRECTORY, 0);
	int r = MIN(MIN(from_fd, to_fd), 0);

	/* Kubernetes may run an init container again. */
	ARRAY_EACH(name, names)
		r = r ?: tree_remove(to_fd, *name) ?: tree_copy_as_own(from_fd, *name, to_fd);
	return r < 0 ? error_sys(err, r, "cannot copy %s to " POD_PROGRAMS, guest) : 0;
}

int prepare_pod(struct sha256_text *out, struct error *err)
{
	CLEANUP(pinned_done) struct pinned pinned = { 0 };
	AUTO_BUF struct buf key = { 0 };
	int r = copy_programs(err) ?: pinned_make_key(&key, err) ?: pinned_init(&pinned, buf_span(&key), err);

	if (r < 0)
		return r;

	AUTO_CLOSE int fd = fd_open(AT_FDCWD, KEY_FILE, O_WRONLY | O_CREAT | O_TRUNC, 0600);
	if ((r = fd < 0 ? fd : fd_write_all(fd, buf_span(&key))) < 0)
		return error_sys(err, r, "cannot write " KEY_FILE);
	*out = pinned.fingerprint;
	return 0;
}
