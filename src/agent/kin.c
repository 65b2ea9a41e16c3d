#include "agent/kin.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "confine/procs.h"

#define MARKS 1000
#define LOOK_AGAIN_US 2000

static int mark_of(DIR *all, pid_t pid)
{
	uint64_t mark = 0;
	char path[32];

	snprintf(path, sizeof(path), "%d/oom_score_adj", pid);
	return file_read_number(dirfd(all), path, "", &mark) && mark < MARKS ? (int)mark : 0;
}

static void find_taken(bool taken[MARKS])
{
	AUTO_DIR DIR *all = dir_open(AT_FDCWD, "/proc");
	struct proc proc;

	memset(taken, 0, MARKS * sizeof(*taken));
	while (procs_next(all, &proc))
		taken[mark_of(all, proc.pid)] = true;
}

int kin_new_mark(void)
{
	static bool taken[MARKS];
	static int last;

	if (prctl(PR_GET_CHILD_SUBREAPER, &(int){ 0 }, 0, 0, 0) == 0)
		return 0;
	for (int tries = 0; tries < 2 * MARKS; tries++) {
		last = (last + 1) % MARKS;
		if (last == 0)
			find_taken(taken);
		else if (!taken[last])
			return last;
	}
	return 0;
}

static bool kill_marked(int mark)
{
	AUTO_DIR DIR *all = dir_open(AT_FDCWD, "/proc");
	bool found = false;
	struct proc proc;

	while (procs_next(all, &proc))
		if (proc.pid != 1 && proc.pid != getpid() && !proc.dead &&
		    mark_of(all, proc.pid) == mark)
			found |= kill(proc.pid, SIGKILL) == 0;
	return found;
}

void kin_end(int mark)
{
	while (mark > 0 && kill_marked(mark))
		usleep(LOOK_AGAIN_US);
}
