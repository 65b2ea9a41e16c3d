#include "isolation/landlock/support.h"

#include <linux/seccomp.h>
#include <stdlib.h>

#include "base/fd.h"
#include "base/linux.h"
#include "confine/landlock.h"

static void list_unenforced(struct landlock_support *out)
{
	const char **next = out->unenforced;

	*next++ = "git hooks, git config and editor settings under --rw can be changed";
	*next++ = "credentials in files that a git config includes can be read";
	*next++ = "the names, sizes, times and attributes of files that are not shown can be seen";
	*next++ = "the host's processes, with their command lines, and its /proc can be seen";
	*next++ = "ports and abstract sockets opened inside are on the host's loopback";
	*next++ = "processes outlive the run if all of hutch's own are killed at once";
	if (geteuid() == 0)
		*next++ =
			"the command has root's id, though no capability: it can read root's files "
			"in the system's folders and in /proc";
}

/* So that what is done for older kernels can be tested on a new one. */
static int lower_on_request(int abi)
{
	uint64_t wanted;

	if (!span_to_u64(span_of(getenv("HUTCH_LANDLOCK_ABI")), &wanted) || wanted == 0)
		return abi;
	return (int)MIN((uint64_t)abi, wanted);
}

static int explain_absence(int code, struct error *err)
{
	if (code == -EOPNOTSUPP)
		return error_set(err, code,
		                 "Landlock is turned off in this kernel; add landlock to its lsm= "
		                 "boot parameter");
	return error_sys(err, code,
	                 "Landlock needs Linux 5.15 or later, built with it, and a container whose "
	                 "seccomp profile allows the landlock_* calls; here they fail");
}

int landlock_probe(struct landlock_support *out, struct error *err)
{
	int abi = landlock_abi();
	uint64_t number = 0;

	*out = (struct landlock_support){ .abi = lower_on_request(MAX(abi, 0)) };
	list_unenforced(out);
	if (abi < 0)
		return explain_absence(abi, err);

	int r = SYS(seccomp, SECCOMP_GET_ACTION_AVAIL, 0, &(uint32_t){ SECCOMP_RET_USER_NOTIF });
	if (r < 0)
		return error_sys(err, r, "the landlock level needs seccomp notification");
	if (file_read_number(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", "", &number) &&
	    number > 1)
		return error_set(
			err, -EPERM,
			"the landlock level must read the arguments of the command's system "
			"calls; set kernel.yama.ptrace_scope to 1");
	/* With another pid namespace's numbers, the wrong processes would be taken for guests. */
	if (!file_read_number(AT_FDCWD, "/proc/self/status", "NSpid:", &number) ||
	    number != (uint64_t)getpid())
		return error_set(
			err, -ENOENT,
			"the landlock level needs the /proc of this pid namespace; mount it");
	return 0;
}
