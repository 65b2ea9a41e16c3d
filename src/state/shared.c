#include "state/shared.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/socket.h"
#include "state/state.h"

#define MARK "cluster"

static bool has(int fd, const char *name)
{
	return faccessat(fd, name, F_OK, 0) == 0;
}

int state_claim_kind(const char *path, bool for_cluster, struct error *err)
{
	int r = for_cluster ? path_make_folders(path, 0700) : 0;
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0);

	if (has(fd, MARK) == for_cluster)
		return 0;
	if (!for_cluster || has(fd, "format"))
		return error_set(
			err, -EEXIST,
			"the state folder %s is %s, and the level 'kubernetes' needs one of "
			"its own; set HUTCH_HOME to another folder",
			path, for_cluster ? "in use for this machine" : "a cluster's");
	if (r < 0 || (r = file_replace(fd, MARK, SPAN("1\n"))) < 0)
		return error_sys(err, r, "set HUTCH_HOME to a folder of your own; cannot use %s",
		                 path);
	return 0;
}

int keys_begin_change(int state_fd, int *fd, struct error *err)
{
	*fd = -1;
	if (!has(state_fd, MARK) || (*fd = socket_connect_at(state_fd, KEYS_SOCKET)) >= 0)
		return 0;
	return error_set(
		err, -ENOENT,
		"these keys are a cluster's, and are changed through a running server; start "
		"one, or use `kubectl exec deploy/hutch -- hutch key`");
}

int keys_commit(int fd, struct error *err)
{
	AUTO_BUF struct buf answer = { 0 };

	if (fd < 0)
		return 0;
	if (fcntl(fd, F_SETFL, 0) == 0 && socket_send(fd, SPAN("C"), NULL, 0) == 1)
		fd_read_all(fd, &answer, 4 * KIB);
	if (span_is(buf_span(&answer), KEYS_COMMITTED))
		return 0;
	return error_set(err, -EIO, "the cluster's keys may be as they were: %s",
	                 buf_len(&answer) > 0 ? buf_string(&answer) : "the server has gone");
}
