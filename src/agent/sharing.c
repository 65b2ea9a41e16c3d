#include "agent/sharing.h"

#include <signal.h>
#include <sys/prctl.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/path.h"
#include "confine/landlock.h"

static int abi; /* 0 unless sharing */
static const char *callers_home, *guests_home;
static int terminal_fd = -1;

/* Only that level's filter turns this call into nothing. */
static bool is_walled(void)
{
	return prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0 && prctl(PR_GET_DUMPABLE, 0, 0, 0, 0) == 1 &&
	       kill(getppid(), 0) < 0 && errno == EPERM;
}

bool sharing_begin(int argc, char **argv)
{
	uint64_t number;

	if (argc != 5 || strcmp(argv[1], "sharing") != 0 ||
	    !span_to_u64(span_of(argv[2]), &number) || number == 0 || !is_walled())
		return false;
	abi = (int)number;
	callers_home = argv[3];
	guests_home = argv[4];
	if (fcntl(SHARING_TERMINAL_FD, F_SETFD, FD_CLOEXEC) == 0 && isatty(SHARING_TERMINAL_FD))
		terminal_fd = SHARING_TERMINAL_FD;
	return true;
}

bool sharing_is_on(void)
{
	return abi > 0;
}

int sharing_leave_agent(void)
{
	return sharing_is_on() ? landlock_stand_apart(abi) : 0;
}

int sharing_open_terminal(void)
{
	if (terminal_fd >= 0)
		return TAKE_FD(terminal_fd);
	return fd_open(AT_FDCWD, "/dev/ptmx", O_RDWR | O_NOCTTY, 0);
}

char *sharing_locate(const char *path)
{
	/* A shown folder in the caller's home is where it is on the host. */
	AUTO_CLOSE int shown_fd = fd_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0);

	if (!sharing_is_on() || shown_fd >= 0 || !path_within(path, callers_home))
		return xstrdup(path);
	return xformat("%s/%s", guests_home, path + strlen(callers_home));
}
