/*
 * gVisor kills nothing when memory runs out: the host would, and its victim would be the whole
 * kernel. So we look often enough to end the largest process first. The cgroup outside has room for
 * what is touched in between.
 */
#include <signal.h>

#include "base/fd.h"
#include "base/loop.h"
#include "confine/procs.h"
#include "init/gvisor/gvisor.h"

#define TICK_SLOW_MS 250
#define TICK_FAST_MS 5
/* About the most that programs can touch here. */
#define BYTES_PER_MS (4 * MIB)
#define STUCK_AFTER_MS 2000
/* A command and its supervisor are gone by the time that their failure is looked into. */
#define JUST_EXITED 2

struct census {
	uint64_t tasks, cpu_ms, largest_bytes; /* the first two without us, or the agent's task */
	pid_t largest;
	bool has_victim;
};

static int proc_fd = -1;
static pid_t agent_pid, victim;
static struct limits limits;
static bool reports_stuck;
static struct measures measures = { .stuck = LIMIT_COUNT };
static uint64_t pushing_since_ms;
static struct timer memory_tick, pids_tick;

static struct census take_census(void)
{
	AUTO_DIR DIR *all = dir_open(proc_fd, ".");
	struct census census = { 0 };

	for (struct proc proc; procs_next(all, &proc);) {
		if (proc.pid == 1)
			continue;
		census.cpu_ms += proc.cpu_ms;
		if (proc.pid == agent_pid)
			continue;
		census.tasks += proc.threads;
		/* With its first thread gone, a process shows no memory, and may have it all. */
		if (proc.dead && proc.threads > 1 && proc.resident_bytes == 0)
			proc.resident_bytes = UNLIMITED;
		census.has_victim |= proc.pid == victim && proc.resident_bytes > 0;
		if (proc.resident_bytes > census.largest_bytes) {
			census.largest = proc.pid;
			census.largest_bytes = proc.resident_bytes;
		}
	}
	return census;
}

/* Here the first includes what is in a tmpfs. */
static void read_memory(void)
{
	AUTO_BUF struct buf text = { 0 };
	uint64_t held_kib = 0, cache_kib = 0;

	file_read(proc_fd, "meminfo", &text, 16 * KIB);
	text_find_number(buf_span(&text), "AnonPages:", &held_kib);
	text_find_number(buf_span(&text), "Mapped:", &cache_kib);
	measures.memory_bytes = held_kib * KIB;
	measures.cache_bytes = cache_kib * KIB;
	measures.peak_memory = MAX(measures.peak_memory, measures.memory_bytes);
}

static void end_largest(void)
{
	struct census census = take_census();

	/* The last one may not have let go of its memory yet, or may have just done so. */
	if (census.has_victim)
		return;
	read_memory();
	if (measures.memory_bytes <= limits.of[LIMIT_MEMORY] || !census.largest)
		return;
	victim = census.largest;
	measures.hits[LIMIT_MEMORY]++;
	kill(victim, SIGKILL);
	init_report_usage();
}

static void on_memory_tick(struct timer *timer)
{
	uint64_t limit = limits.of[LIMIT_MEMORY];

	read_memory();
	if (measures.memory_bytes > limit)
		end_largest();

	uint64_t safe_ms = (limit - MIN(measures.memory_bytes, limit)) / BYTES_PER_MS;
	timer_start(timer, MAX(MIN(safe_ms, TICK_SLOW_MS), TICK_FAST_MS), on_memory_tick);
}

/* An rlimit refuses the forks, but keeps no count, so being at the limit has to stand for one. */
static bool note_tasks(uint64_t tasks, uint64_t just_gone)
{
	uint64_t now_ms = clock_monotonic_ms(), most = limits.of[LIMIT_PIDS];

	if (most == UNLIMITED || tasks == 0 || tasks + just_gone < most) {
		pushing_since_ms = 0;
		return false;
	}
	measures.hits[LIMIT_PIDS]++;
	pushing_since_ms = pushing_since_ms ?: now_ms;
	/* It counts each user apart, and a guest's root can be any number of users. */
	if ((reports_stuck && now_ms - pushing_since_ms >= STUCK_AFTER_MS) ||
	    tasks > 2 * (most + 1))
		measures.stuck = LIMIT_PIDS;
	return true;
}

static void on_pids_tick(struct timer *timer)
{
	if (note_tasks(take_census().tasks, 0))
		init_report_usage();
	timer_start(timer, TICK_SLOW_MS, on_pids_tick);
}

void gvisor_limits_init(int own_proc_fd, pid_t agent, const struct limits *given, bool tells_stuck)
{
	proc_fd = own_proc_fd;
	agent_pid = agent;
	limits = *given;
	reports_stuck = tells_stuck;
}

void gvisor_limits_watch(bool on)
{
	timer_stop(&memory_tick);
	timer_stop(&pids_tick);
	pushing_since_ms = 0;
	if (on && limits.of[LIMIT_MEMORY] != UNLIMITED)
		timer_start(&memory_tick, TICK_FAST_MS, on_memory_tick);
	if (on && limits.of[LIMIT_PIDS] != UNLIMITED)
		timer_start(&pids_tick, TICK_SLOW_MS, on_pids_tick);
}

void gvisor_limits_measure(struct measures *out)
{
	if (agent_pid > 0) {
		struct census census = take_census();

		read_memory();
		note_tasks(census.tasks, JUST_EXITED);
		measures.cpu_ms = MAX(measures.cpu_ms, census.cpu_ms);
	}
	*out = measures;
}
