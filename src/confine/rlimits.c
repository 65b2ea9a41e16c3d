#include "confine/rlimits.h"

#include <sys/resource.h>

/* Queued signals are a budget of the host's user, which all sandboxes share. */
#define SIGNALS_MAX 4096

static int set_limit(__rlimit_resource_t resource, uint64_t value, bool hard)
{
	struct rlimit limit;

	if (value == UNLIMITED)
		return 0;
	if (getrlimit(resource, &limit) < 0)
		return last_errno();
	/* gVisor refuses to set some at all, and has those at nothing. */
	if (limit.rlim_max == 0)
		return 0;
	limit.rlim_cur = MIN(value, limit.rlim_max);
	if (hard)
		limit.rlim_max = limit.rlim_cur;
	return setrlimit(resource, &limit) < 0 ? last_errno() : 0;
}

int rlimits_apply(const struct rlimits *limits)
{
	/* One byte, not none: only that also keeps cores from the host's crash handler. */
	int r = set_limit(RLIMIT_CORE, 1, true);

	if (r == 0)
		r = set_limit(RLIMIT_SIGPENDING, SIGNALS_MAX, true);
	if (r == 0)
		r = set_limit(RLIMIT_NPROC, limits->processes, true);
	if (r == 0)
		r = set_limit(RLIMIT_FSIZE, limits->file_bytes, true);
	if (r == 0)
		r = set_limit(RLIMIT_NOFILE, limits->open_files_max, true);
	if (r == 0)
		r = set_limit(RLIMIT_NOFILE, limits->open_files, false);
	return r;
}
