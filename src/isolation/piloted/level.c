#include "isolation/piloted/level.h"

/* The pilot, its file servers and the driver. */
#define OUR_TASKS 32
#define PIDS_MOST (4 * MIB) /* that the kernel takes for a limit */
/* To runsc, each of a guest's tasks is a process and a thread, and some are two threads. */
#define TASKS_PER_GUEST_TASK 3
/*
 * An older one has a thread for each pair of a guest's process and a thread of its own that has run
 * it. A small limit gets room for all of those; a large one would use up the host's numbers.
 */
#define RUNSC_OWN_THREADS 32
#define PAIRS_MOST 3072
/* Of an image, the state of the devices; of a driver's folder, its logs and the like. */
#define SPARE_BYTES (128 * MIB)

static uint64_t sum(uint64_t a, uint64_t b)
{
	return a > UNLIMITED - b ? UNLIMITED : a + b;
}

int piloted_find_runner(const struct policy *policy, enum level level, struct host_runner *out,
                        struct error *err)
{
	if (policy->gpu || policy->devices.count > 0)
		return error_set(err, -ENOTSUP,
		                 "%s is not possible with --isolation %s, whose kernel has none of "
		                 "the host's devices; leave it out, or use --isolation process",
		                 policy->gpu ? "--gpu" : "--device", level_name(level));
	return runner_find(level, policy->emulate, policy->context->state, out, err);
}

void piloted_amend_protections(struct protections *protections, enum level level,
                               const struct host_runner *runner, bool has_disk)
{
	protections->level = level_name(level);
	protections->runner = runner->title;
	protections->is_emulated = runner->is_emulated;
	/* A socket's name in a folder of the host means nothing to another kernel. */
	protections->sockets_fenced = true;
	if (level != LEVEL_MICROVM)
		return;
	protections->limits[LIMIT_MEMORY] = (struct enforcement){ true, "the machine's memory" };
	protections->limits[LIMIT_PIDS] = (struct enforcement){ true, "the guest's cgroup" };
	if (has_disk)
		protections->limits[LIMIT_DISK] = (struct enforcement){ true, "the disk's size" };
}

static uint64_t runsc_tasks(uint64_t guests)
{
	uint64_t pairs = MIN(guests, PAIRS_MOST) * (guests + RUNSC_OWN_THREADS);

	return MAX(guests * TASKS_PER_GUEST_TASK, MIN(pairs, PAIRS_MOST));
}

static uint64_t outer_tasks(const struct host_runner *runner, const struct vm_size *size,
                            uint64_t tasks)
{
	if (tasks > UINT32_MAX)
		return tasks;
	tasks = runner->kind == RUNNER_RUNSC ? runsc_tasks(tasks) : size->cpus;
	return MIN(tasks + RUNNER_TASKS + OUR_TASKS, PIDS_MOST);
}

struct fitting piloted_fit(const struct host_runner *runner, const struct limits *limits,
                           bool has_disk, bool has_scratch)
{
	struct fitting fitting = { runner_size(runner, limits, has_disk), *limits };
	const struct vm_size *size = &fitting.size;
	uint64_t scratch = has_scratch ? MIN(limits->of[LIMIT_DISK], limits->of[LIMIT_MEMORY]) : 0;

	/* A microVM may have a second copy of its scratch files, in its own cache. */
	fitting.outer.of[LIMIT_MEMORY] =
		sum(size->outer_memory_bytes, runner->kind == RUNNER_RUNSC ? 0 : scratch);
	fitting.outer.of[LIMIT_PIDS] = outer_tasks(runner, size, limits->of[LIMIT_PIDS]);
	fitting.image_bytes = sum(size->memory_bytes, SPARE_BYTES);
	fitting.own_bytes = sum(sum(fitting.image_bytes, fitting.image_bytes), size->disk_bytes);
	fitting.image_key = runner_image_key(runner, size);
	return fitting;
}

void piloted_describe_boot(struct buf *out, const struct host_runner *runner,
                           const struct fitting *fitting, const struct limits *limits,
                           const struct plan *agent)
{
	runner_add_fields(runner, &fitting->size, out);
	orders_add_plan(out, agent);
	orders_add_limits(out, limits);
}

void piloted_describe_mount(struct buf *out, const struct view_entry *entry, bool is_fixed,
                            const char *volume)
{
	bool is_writable = entry->flags & VIEW_WRITABLE || entry->kind == VIEW_OVERLAY;

	orders_add_mount(out, entry->path, S_ISDIR(entry->mode) ? S_IFDIR : S_IFREG,
	                 (is_writable ? ORDER_MOUNT_WRITABLE : 0) |
	                         (is_fixed ? ORDER_MOUNT_FIXED : 0),
	                 volume);
}
