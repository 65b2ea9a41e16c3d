#include "isolation/process/monitor.h"

#include <sys/vfs.h>

#include "base/fd.h"
#include "confine/procs.h"

#define TICK_SLOW_MS 250
#define TICK_CPU_MS 50
#define TICK_FAST_MS 10
/* About the most that a program can touch. The watchdog looks again before it could be over. */
#define BYTES_PER_MS (8 * MIB)
#define STUCK_AFTER_MS 2000
/* A command and its supervisor are gone by the time that their failure is looked into. */
#define JUST_EXITED 2

struct sample {
	uint64_t tasks, cpu_ms, memory, largest_bytes;
	pid_t largest;
};

struct limits monitor_kernel_limits(const struct limits *limits)
{
	struct limits padded = *limits;

	if (padded.of[LIMIT_PIDS] != UNLIMITED)
		padded.of[LIMIT_PIDS]++;
	return padded;
}

static bool is_soft(const struct monitor *monitor, enum limit limit)
{
	return monitor->soft & CONTROLLER(limit);
}

struct rlimits monitor_rlimits(const struct monitor *monitor)
{
	/* No rlimit on memory: they count reservations, of which V8, Go and the JVM make many. */
	return (struct rlimits){
		.processes = is_soft(monitor, LIMIT_PIDS)
		                     ? monitor_kernel_limits(&monitor->limits).of[LIMIT_PIDS]
		                     : UNLIMITED,
		.file_bytes = monitor->scratch_is_disk ? UNLIMITED : monitor->limits.of[LIMIT_DISK],
		.open_files = UNLIMITED,
		.open_files_max = UNLIMITED,
	};
}

unsigned monitor_wanted_controllers(const struct limits *limits)
{
	unsigned wanted = 0;

	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (limits->of[limit] != UNLIMITED)
			wanted |= CONTROLLER(limit);
	return wanted & CONTROLLERS_ALL;
}

void monitor_describe(const struct cgroup_home *home, struct protections *out)
{
	const struct enforcement by_cgroup = { true,
		                               home->version == 2 ? "cgroup v2" : "cgroup v1" };

	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		out->limits[limit] = home->controllers & CONTROLLER(limit)
		                             ? by_cgroup
		                             : (struct enforcement){ false, "watchdog" };
	if (!out->limits[LIMIT_PIDS].hard)
		out->limits[LIMIT_PIDS].means = "rlimit and watchdog";
	out->limits[LIMIT_TIMEOUT] = (struct enforcement){ true, "timer" };
}

void monitor_init(struct monitor *monitor, const struct limits *limits,
                  const struct cgroup_home *home, const struct cgroup *cgroup)
{
	*monitor = (struct monitor){
		.limits = *limits,
		.cgroup = cgroup,
		.soft = monitor_wanted_controllers(limits) & ~home->controllers,
		.handles = HANDLES_NONE,
		.usage.stuck = LIMIT_COUNT,
	};
}

void monitor_done(struct monitor *monitor)
{
	timer_stop(&monitor->tick);
	freezer_done(&monitor->freezer);
	handles_done(&monitor->handles);
}

static struct sample take_sample(const struct monitor *monitor, bool exact)
{
	AUTO_PROCS struct proc_list all;
	struct sample sample = { 0 };
	struct statfs scratch;

	procs_list(monitor->handles.proc_fd, &all);
	for (size_t i = 0; i < all.count; i++) {
		const struct proc proc = all.items[i];
		uint64_t bytes = exact ? procs_held_bytes(monitor->handles.proc_fd, &proc)
		                       : proc.resident_bytes;

		sample.tasks += proc.threads;
		sample.cpu_ms += proc.cpu_ms;
		sample.memory += bytes;
		if ((proc.pid != all.first || monitor->first_is_guest) &&
		    bytes > sample.largest_bytes) {
			sample.largest = proc.pid;
			sample.largest_bytes = bytes;
		}
	}
	if (fstatfs(monitor->handles.scratch_fd, &scratch) == 0)
		sample.memory += (scratch.f_blocks - scratch.f_bfree) * (uint64_t)scratch.f_bsize;
	return sample;
}

/* As the kernel would: the largest process goes. */
static void keep_memory(struct monitor *monitor, struct sample sample)
{
	/* Resident sizes count shared pages many times over, so an excess is checked the slow way.
	 */
	if (sample.memory > monitor->limits.of[LIMIT_MEMORY])
		sample = take_sample(monitor, true);
	monitor->memory_now = sample.memory;
	monitor->usage.peak_memory = MAX(monitor->usage.peak_memory, sample.memory);
	if (sample.memory > monitor->limits.of[LIMIT_MEMORY] && sample.largest &&
	    procs_signal(monitor->handles.proc_fd, sample.largest, SIGKILL) == 0)
		monitor->usage.hits[LIMIT_MEMORY]++;
}

/* Guests that have used more than their share are stopped until the time has been earned. */
static void keep_cpus(struct monitor *monitor, const struct sample *sample)
{
	uint64_t now_ms = clock_monotonic_ms(), share = monitor->limits.of[LIMIT_CPUS];
	uint64_t earned_ms = (now_ms - monitor->sampled_ms) * share / 1000;
	uint64_t used_ms = sample->cpu_ms - MIN(monitor->cpu_ms, sample->cpu_ms);
	int64_t most_saved_ms = (int64_t)(2 * share * TICK_CPU_MS / 1000);

	monitor->sampled_ms = now_ms;
	monitor->cpu_ms = sample->cpu_ms;
	monitor->cpu_debt_ms =
		MAX(monitor->cpu_debt_ms + (int64_t)used_ms - (int64_t)earned_ms, -most_saved_ms);

	bool over = monitor->cpu_debt_ms > most_saved_ms;
	monitor->freezer.with_agent = monitor->first_is_guest;
	if (over)
		freezer_hold_back(&monitor->freezer, monitor->handles.proc_fd);
	else if (monitor->throttled)
		freezer_thaw(&monitor->freezer, monitor->handles.proc_fd);
	monitor->throttled = over;
}

static void note_pushing(struct monitor *monitor, enum limit limit, bool pushing)
{
	uint64_t now_ms = clock_monotonic_ms(), *since_ms = &monitor->pushing_since_ms[limit];

	if (!pushing) {
		*since_ms = 0;
		return;
	}
	monitor->usage.hits[limit]++;
	if (*since_ms == 0)
		*since_ms = now_ms;
	if (monitor->reports_stuck && now_ms - *since_ms >= STUCK_AFTER_MS)
		monitor->usage.stuck = limit;
}

static void look(struct monitor *monitor, uint64_t tasks_just_gone)
{
	uint64_t pids = monitor->limits.of[LIMIT_PIDS];
	struct sample sample = monitor->soft ? take_sample(monitor, false) : (struct sample){ 0 };
	struct cgroup_usage counted;
	struct statfs scratch;

	cgroup_read_usage(monitor->cgroup, &counted);
	if (is_soft(monitor, LIMIT_MEMORY)) {
		keep_memory(monitor, sample);
	} else {
		monitor->usage.hits[LIMIT_MEMORY] = counted.oom_kills;
		monitor->usage.peak_memory = counted.peak_memory;
	}
	if (is_soft(monitor, LIMIT_CPUS))
		keep_cpus(monitor, &sample);
	/* An rlimit keeps no count of its refusals, so being at the limit has to stand for one. */
	if (is_soft(monitor, LIMIT_PIDS))
		note_pushing(monitor, LIMIT_PIDS,
		             sample.tasks > 1 && sample.tasks + tasks_just_gone > pids);
	else
		note_pushing(monitor, LIMIT_PIDS,
		             counted.refused_forks > monitor->refused_forks ||
		                     counted.processes > pids);
	monitor->refused_forks = counted.refused_forks;
	/* The rlimit counts each user apart, and a guest's root can be any number of users. */
	if (is_soft(monitor, LIMIT_PIDS) && sample.tasks > 2 * (pids + 1))
		monitor->usage.stuck = LIMIT_PIDS;

	if (monitor->scratch_is_disk && fstatfs(monitor->handles.scratch_fd, &scratch) == 0) {
		monitor->usage.disk_full =
			scratch.f_blocks > 0 && (scratch.f_bavail == 0 || scratch.f_ffree == 0);
		/* Nothing refuses these writes, so there is no waiting for the guest to give up. */
		if (monitor->layer_is_full && monitor->layer_is_full(monitor)) {
			monitor->usage.disk_full = true;
			monitor->usage.stuck = LIMIT_DISK;
		}
		note_pushing(monitor, LIMIT_DISK, monitor->usage.disk_full);
	}
}

void monitor_refresh(struct monitor *monitor)
{
	look(monitor, monitor->scratch_is_disk ? 1 : JUST_EXITED);
	/* /proc counts in ticks, so after a shorter run it has nothing to tell. */
	if (monitor->scratch_is_disk && clock_monotonic_ms() - monitor->started_ms >= TICK_FAST_MS)
		monitor->usage.cpu_ms = take_sample(monitor, false).cpu_ms;
}

static void on_tick(struct timer *timer);

static void schedule(struct monitor *monitor)
{
	uint64_t delay_ms = is_soft(monitor, LIMIT_CPUS) ? TICK_CPU_MS : TICK_SLOW_MS;
	uint64_t limit = monitor->limits.of[LIMIT_MEMORY];

	if (is_soft(monitor, LIMIT_MEMORY))
		delay_ms = MIN(delay_ms, (limit - MIN(monitor->memory_now, limit)) / BYTES_PER_MS);
	if (monitor->soft || monitor->reports_stuck)
		timer_start(&monitor->tick, MAX(delay_ms, TICK_FAST_MS), on_tick);
}

static void on_tick(struct timer *timer)
{
	struct monitor *monitor = CONTAINER_OF(timer, struct monitor, tick);
	struct usage before = monitor->usage;

	look(monitor, 0);
	schedule(monitor);
	if (usage_new_hit(&before, &monitor->usage) != LIMIT_COUNT)
		monitor->changed(monitor);
}

int monitor_freeze(struct monitor *monitor, bool frozen)
{
	monitor->freezer.with_agent = monitor->first_is_guest;
	if (frozen)
		return freezer_freeze(&monitor->freezer, monitor->handles.proc_fd);
	freezer_thaw(&monitor->freezer, monitor->handles.proc_fd);
	/* It has not been pushing against anything meanwhile. */
	memset(monitor->pushing_since_ms, 0, sizeof(monitor->pushing_since_ms));
	return 0;
}

void monitor_start(struct monitor *monitor)
{
	monitor->started_ms = monitor->sampled_ms = clock_monotonic_ms();
	schedule(monitor);
}

struct freezer monitor_rest(struct monitor *monitor)
{
	timer_stop(&monitor->tick);
	monitor->throttled = false;
	return TAKE(monitor->freezer, (struct freezer){ 0 });
}

void monitor_resume(struct monitor *monitor)
{
	if (is_soft(monitor, LIMIT_CPUS))
		monitor->cpu_ms = take_sample(monitor, false).cpu_ms;
	memset(monitor->pushing_since_ms, 0, sizeof(monitor->pushing_since_ms));
	monitor_start(monitor);
}

void monitor_gauge(const struct monitor *monitor, struct gauges *out)
{
	struct sample sample = take_sample(monitor, false);

	*out = (struct gauges){ .cpu_ms = sample.cpu_ms, .memory_bytes = sample.memory };
	cgroup_read_memory(monitor->cgroup, &out->memory_bytes, &out->cache_bytes);
}
