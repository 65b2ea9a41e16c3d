/* What the template's container uses, from its cgroup of either version. gVisor shows none. */
#include "base/fd.h"
#include "base/loop.h"
#include "sidecar/sidecar.h"

#define LOOK_EVERY_MS 100
/* A sandbox that grows this many times while over its disk limit is given up on. */
#define OFFENCES_MAX 5
/* And so is one that stays over its pids limit for this long. */
#define OVER_FOR_MS 5000

struct source {
	const char *file, *key;
	uint64_t per_unit;
};

static int folder_fd = -1;
static struct limits limits;
static unsigned offences;
static uint64_t last_within_ms;
static struct measures measures = { .stuck = LIMIT_COUNT };
static struct timer tick;
static void (*on_changed)(void);

static uint64_t read_either(struct source modern, struct source legacy)
{
	const struct source sources[] = { modern, legacy };
	uint64_t number;

	ARRAY_EACH(source, sources) {
		if (file_read_number(folder_fd, source->file, source->key ?: "", &number))
			return number / (source->per_unit ?: 1);
	}
	return 0;
}

static bool note_hits(void)
{
	uint64_t kills = read_either((struct source){ "memory.events", "oom_kill" },
	                             (struct source){ "memory/memory.oom_control", "oom_kill" });
	uint64_t tasks = read_either((struct source){ "pids.current" },
	                             (struct source){ "pids/pids.current" });
	/* Kubernetes has no such limit for one pod, so nothing refuses a fork. The agent is one. */
	bool is_over = tasks > 0 && tasks - 1 > limits.of[LIMIT_PIDS];

	if (!is_over)
		last_within_ms = clock_monotonic_ms();
	else if (clock_monotonic_ms() - last_within_ms > OVER_FOR_MS)
		measures.stuck = LIMIT_PIDS;
	if (is_over) {
		measures.hits[LIMIT_PIDS]++;
		workload_cull();
	}
	return TAKE(measures.hits[LIMIT_MEMORY], kills) != kills || is_over;
}

static void on_tick(struct timer *timer)
{
	timer_start(timer, LOOK_EVERY_MS, on_tick);
	if (note_hits())
		on_changed();
}

static void on_struck(struct timer *timer)
{
	timer_start(timer, LOOK_EVERY_MS, on_tick);
	on_changed();
}

struct measures usage_measure(void)
{
	/* The other servers must not blame their next command for it. */
	if (note_hits())
		timer_start(&tick, 0, on_struck);
	measures.cpu_ms = read_either((struct source){ "cpu.stat", "usage_usec", 1000 },
	                              (struct source){ "cpuacct/cpuacct.usage", NULL, 1000000 });
	measures.memory_bytes = read_either((struct source){ "memory.stat", "anon" },
	                                    (struct source){ "memory/memory.stat", "total_rss" });
	measures.cache_bytes = read_either((struct source){ "memory.stat", "file" },
	                                   (struct source){ "memory/memory.stat", "total_cache" });
	measures.peak_memory = MAX(measures.peak_memory, measures.memory_bytes);
	return measures;
}

static void on_weighed(uint64_t bytes, bool has_grown, bool was_wanted)
{
	measures.disk_bytes = bytes;
	measures.disk_full = bytes >= limits.of[LIMIT_DISK];
	offences = measures.disk_full ? offences + has_grown : 0;
	/* Commands that only delete may still run. */
	if (measures.disk_full && has_grown) {
		measures.hits[LIMIT_DISK]++;
		workload_cull();
	}
	if (offences >= OFFENCES_MAX)
		measures.stuck = LIMIT_DISK;
	if (was_wanted || (measures.disk_full && has_grown))
		on_changed();
}

void usage_look_closely(void)
{
	if (!disk_weigh_now())
		on_changed();
}

void usage_begin(int cgroup_fd)
{
	folder_fd = cgroup_fd;
}

int usage_watch(const struct limits *given, void (*tell)(void), struct error *err)
{
	limits = *given;
	last_within_ms = clock_monotonic_ms();
	on_changed = tell;
	timer_start(&tick, LOOK_EVERY_MS, on_tick);
	return disk_watch(limits.of[LIMIT_DISK], on_weighed, err);
}
