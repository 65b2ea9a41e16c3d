/* What the template's container uses, from its cgroup of either version. gVisor shows none. */
#include "base/fd.h"
#include "base/loop.h"
#include "sidecar/sidecar.h"

#define LOOK_EVERY_MS 250

struct source {
	const char *file, *key;
	uint64_t per_unit;
};

static int folder_fd = -1;
static uint64_t most_pids = UNLIMITED;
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
	bool is_over = tasks > 0 && tasks - 1 > most_pids && measures.stuck == LIMIT_COUNT;

	if (is_over) {
		measures.hits[LIMIT_PIDS]++;
		measures.stuck = LIMIT_PIDS;
	}
	return TAKE(measures.hits[LIMIT_MEMORY], kills) != kills || is_over;
}

struct measures usage_measure(void)
{
	if (note_hits() && on_changed)
		on_changed();
	measures.cpu_ms = read_either((struct source){ "cpu.stat", "usage_usec", 1000 },
	                              (struct source){ "cpuacct/cpuacct.usage", NULL, 1000000 });
	measures.memory_bytes = read_either((struct source){ "memory.stat", "anon" },
	                                    (struct source){ "memory/memory.stat", "total_rss" });
	measures.cache_bytes = read_either((struct source){ "memory.stat", "file" },
	                                   (struct source){ "memory/memory.stat", "total_cache" });
	measures.peak_memory = MAX(measures.peak_memory, measures.memory_bytes);
	return measures;
}

static void on_tick(struct timer *timer)
{
	timer_start(timer, LOOK_EVERY_MS, on_tick);
	if (note_hits())
		on_changed();
}

void usage_begin(int cgroup_fd)
{
	folder_fd = cgroup_fd;
}

void usage_watch(const struct limits *limits, void (*changed)(void))
{
	most_pids = limits->of[LIMIT_PIDS];
	on_changed = changed;
	timer_start(&tick, LOOK_EVERY_MS, on_tick);
}
