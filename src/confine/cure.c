#include "confine/cure.h"

#include <unistd.h>

#include "base/fd.h"

void cure_suggest(struct error *err, bool at_creation)
{
	uint64_t value;

	if (err->code != -EPERM && err->code != -EACCES && err->code != -ENOSPC)
		return;
	if (at_creation && err->code == -EPERM)
		error_append(err, "; a container or the host's policy may forbid them");
	if (file_read_number(AT_FDCWD, "/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "",
	                     &value) &&
	    value == 1 && geteuid() != 0)
		error_append(err, "; AppArmor restricts user namespaces here, so hutch needs a "
		                  "profile that grants `userns`");
	else if (file_read_number(AT_FDCWD, "/proc/sys/user/max_user_namespaces", "", &value) &&
	         value == 0)
		error_append(err, "; the sysctl user.max_user_namespaces is 0, and must be raised");
}
