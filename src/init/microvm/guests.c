/*
 * All is read from the cgroup. A process's files in /proc will not do: reading one can wait for a
 * process that waits for a share, and so for us.
 */
#include "init/microvm/guests.h"

#include <sys/vfs.h>

#include "base/fd.h"
#include "base/loop.h"
#include "init/init.h"
#include "init/microvm/boot.h"
#include "init/microvm/files.h"

#define NAME "guests"
#define FOLDER CGROUP_ROOT "/" NAME
#define TICK_MS 250
#define STUCK_AFTER_MS 2000
#define FREEZE_POLL_MS 2
#define FREEZE_WITHIN_MS 20000
/* ext4 refuses a write before its last blocks are gone. */
#define DISK_SLACK_BYTES (256 * KIB)

static struct cgroup_home home;
static struct cgroup group;
static struct limits limits;
static bool reports_stuck;

static struct measures counted = { .stuck = LIMIT_COUNT };
static uint64_t refused_forks, pushing_since_ms;
static struct timer tick, freezing;
static uint64_t freeze_deadline_ms;

static void count_refused_forks(const struct cgroup_usage *usage)
{
	uint64_t now_ms = clock_monotonic_ms();
	bool is_pushing =
		usage->refused_forks > refused_forks || usage->processes > limits.of[LIMIT_PIDS];

	refused_forks = usage->refused_forks;
	counted.hits[LIMIT_PIDS] += is_pushing;
	pushing_since_ms = is_pushing ? pushing_since_ms ?: now_ms : 0;
	if (reports_stuck && is_pushing && now_ms - pushing_since_ms >= STUCK_AFTER_MS)
		counted.stuck = LIMIT_PIDS;
}

static void count_hits(void)
{
	struct cgroup_usage usage;

	cgroup_read_usage(&group, &usage);
	counted.hits[LIMIT_MEMORY] = usage.oom_kills;
	counted.peak_memory = usage.peak_memory;
	count_refused_forks(&usage);
}

static void weigh_disk(void)
{
	struct statfs disk;

	if (!files_have_disk() || statfs(FILES_DISK, &disk) < 0)
		return;
	counted.disk_bytes = (disk.f_blocks - disk.f_bfree) * (uint64_t)disk.f_bsize;
	counted.disk_full =
		disk.f_bavail * (uint64_t)disk.f_bsize < DISK_SLACK_BYTES || disk.f_ffree == 0;
	counted.hits[LIMIT_DISK] += counted.disk_full;
}

void guests_measure(struct measures *out)
{
	uint64_t cpu_us = 0;

	if (!group.home)
		return;
	count_hits();
	weigh_disk();
	file_read_number(AT_FDCWD, FOLDER "/cpu.stat", "usage_usec", &cpu_us);
	counted.cpu_ms = cpu_us / 1000;
	cgroup_read_memory(&group, &counted.memory_bytes, &counted.cache_bytes);
	*out = counted;
}

static void on_tick(struct timer *timer)
{
	struct measures before = counted;

	count_hits();
	if (memcmp(before.hits, counted.hits, sizeof(before.hits)) != 0)
		init_report_usage();
	timer_start(&tick, TICK_MS, on_tick);
}

/* A server asks when it wants to know, so that its idle guests can sleep. */
static void start_ticking(void)
{
	pushing_since_ms = 0;
	if (reports_stuck)
		timer_start(&tick, TICK_MS, on_tick);
}

int guests_make_room(struct span fields, struct cgroup_door *door, struct error *err)
{
	int fd = fd_open(AT_FDCWD, CGROUP_ROOT, O_PATH | O_DIRECTORY, 0);
	struct limits padded = limits = orders_read_limits(fields);

	*door = (struct cgroup_door){ .dir_fd = -1 };
	home = (struct cgroup_home){ 2, CONTROLLERS_ALL, 1, { { fd, CONTROLLERS_ALL } } };
	reports_stuck = field_number(fields, ORDER_FLAGS, 0) & ORDER_REPORTS_STUCK;
	/* The host keeps this limit. Here the controller makes any number of guests weigh as one
	 * process, so that they cannot starve the link. */
	padded.of[LIMIT_CPUS] = UNLIMITED;
	if (padded.of[LIMIT_PIDS] != UNLIMITED)
		padded.of[LIMIT_PIDS]++; /* the agent is not one of the guest's processes */
	if (cgroup_allow_children(&home, err) < 0 ||
	    cgroup_create(&home, NAME, &padded, &group, err) < 0)
		return err->code;
	start_ticking();
	return cgroup_door_open(&group, door, err);
}

static bool is_frozen(void)
{
	uint64_t frozen = 0;

	return file_read_number(AT_FDCWD, FOLDER "/cgroup.events", "frozen", &frozen) && frozen;
}

static void on_freezing(struct timer *timer)
{
	if (is_frozen())
		steps_go_on(NULL);
	else if (clock_monotonic_ms() < freeze_deadline_ms)
		timer_start(&freezing, FREEZE_POLL_MS, on_freezing);
	else
		steps_go_on(&(struct error){ -EBUSY, "the sandbox's processes would not stop" });
}

int guests_freeze(struct span fields, struct error *err)
{
	if (!group.home)
		return 0;
	int r = file_write(AT_FDCWD, FOLDER "/cgroup.freeze", "1");
	if (r < 0)
		return error_sys(err, r, "cannot stop the sandbox's processes");
	timer_stop(&tick);
	freeze_deadline_ms = clock_monotonic_ms() + FREEZE_WITHIN_MS;
	timer_start(&freezing, 0, on_freezing);
	return STEP_PENDING;
}

int guests_thaw(struct span fields, struct error *err)
{
	if (!group.home)
		return 0;
	int r = file_write(AT_FDCWD, FOLDER "/cgroup.freeze", "0");
	if (r < 0)
		return error_sys(err, r, "cannot wake the sandbox's processes");
	start_ticking();
	return 0;
}

int guests_kill_all_but(pid_t spared, struct error *err)
{
	AUTO_BUF struct buf members = { 0 };
	int r = file_read(AT_FDCWD, FOLDER "/cgroup.procs", &members, MIB);
	struct span line;
	uint64_t pid;

	for (struct span rest = buf_span(&members); span_take_item(&rest, '\n', &line);)
		if (span_to_u64(line, &pid) && pid > 0 && (pid_t)pid != spared)
			kill((pid_t)pid, SIGKILL);
	return r < 0 ? error_sys(err, r, "cannot list the sandbox's processes") : 0;
}
