#include "sandbox/lane.h"

#include "base/fd.h"
#include "base/linux.h"
#include "sandbox/internal.h"

/* Each costs a pipe and some descriptors. Further transfers go through the channel. */
#define LANES_MAX 16

static size_t lane_count;

/* Dropping a descriptor that came on a lane could hold up the loop, as a socket may linger. */
static bool refuse_descriptors(int fd, enum file_verb verb)
{
	if (verb == VERB_WRITE)
		return shutdown(fd, SHUT_RD) == 0;
	return setsockopt(fd, SOL_SOCKET, SO_PASSRIGHTS, &(int){ 0 }, sizeof(int)) == 0;
}

bool lane_open(struct lane *lane, struct sandbox *sandbox, enum file_verb verb, struct fds *fds)
{
	int ends[2];

	/* No socket reaches into a kernel of the sandbox's own, or into a pod. */
	if (sandbox->protections->runner || sandbox->protections->pod || lane_count == LANES_MAX ||
	    !channel_is_clear(sandbox->channel) ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return false;
	AUTO_CLOSE int ours = ends[0], theirs = ends[1];
	int copy = -1;

	if (!refuse_descriptors(ours, verb) ||
	    (verb == VERB_WRITE && (copy = fcntl(theirs, F_DUPFD_CLOEXEC, 0)) < 0))
		return false;
	setsockopt(verb == VERB_WRITE ? ours : theirs, SOL_SOCKET, SO_SNDBUF, &(int){ MIB },
	           sizeof(int));
	fds_push(fds, TAKE_FD(theirs));
	*lane = (struct lane){ true, TAKE_FD(ours), copy };
	lane_count++;
	return true;
}

void lane_done(struct lane *lane)
{
	static char dropped[64 * KIB];

	if (!TAKE(lane->is_open, false))
		return;
	/* What an agent leaves unread is the host's memory, outside the sandbox's limit. */
	while (lane->far_fd >= 0 && recv(lane->far_fd, dropped, sizeof(dropped), MSG_DONTWAIT) > 0)
		continue;
	fd_close(&lane->far_fd);
	fd_close(&lane->fd);
	lane_count--;
}
