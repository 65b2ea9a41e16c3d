#include "unit/fake_level.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/tree.h"
#include "isolation/egress/egress.h"

#define MEMORY FILES_OF_MACHINE "/memory"
#define DISK FILES_OF_MACHINE "/disk"

struct fake_level level;
static struct isolation isolation;
static int files_fd;

static struct fake_machine *fake_of(struct machine *machine)
{
	return CONTAINER_OF(machine, struct fake_machine, base);
}

static char *path_of(const char *id, const char *name)
{
	return xformat("%s/%s", id, name);
}

static void make_folders(const char *id)
{
	AUTO_FREE char *inner = path_of(id, FILES_OF_MACHINE);

	assert_int_equal(mkdirat(files_fd, id, 0700) | mkdirat(files_fd, inner, 0700), 0);
}

static void write_text(const char *id, const char *name, const char *text)
{
	AUTO_FREE char *path = path_of(id, name);

	unlinkat(files_fd, path, 0);
	AUTO_CLOSE int fd = fd_open(files_fd, path, O_WRONLY | O_CREAT, 0600);
	assert_int_equal(fd_write_all(fd, span_of(text)), 0);
}

static bool read_text(const char *id, const char *name, char out[FAKE_ID_SIZE])
{
	AUTO_FREE char *path = path_of(id, name);
	AUTO_BUF struct buf text = { 0 };
	bool is_there = file_read(files_fd, path, &text, KIB) >= 0;

	snprintf(out, FAKE_ID_SIZE, "%s", buf_string(&text));
	return is_there;
}

static int level_connect(struct machine *machine, struct error *err)
{
	struct fake_agent *agent = &fake_of(machine)->agent;

	fake_agent_done(agent);
	int fd = fake_agent_start(agent);
	agent->greeting = level.greeting;
	agent->answers = level.answers;
	return fd;
}

static void on_connecting(struct timer *timer)
{
	struct fake_machine *machine = CONTAINER_OF(timer, struct fake_machine, connecting);

	machine->spec.events->connected(machine->spec.owner, level_connect(&machine->base, NULL));
}

static void on_measuring(struct timer *timer)
{
	const struct machine_spec *spec =
		&CONTAINER_OF(timer, struct fake_machine, measuring)->spec;

	spec->events->measured(spec->owner, &(struct usage){ .stuck = LIMIT_COUNT });
}

static void let_go(struct fake_machine *machine)
{
	timer_stop(&machine->connecting);
	timer_stop(&machine->measuring);
	timer_stop(&machine->resting);
	fake_agent_done(&machine->agent);
}

static void end(struct fake_machine *machine)
{
	let_go(machine);
	machine->is_running = false;
	level.running--;
}

static void on_stopping(struct timer *timer)
{
	struct fake_machine *machine = CONTAINER_OF(timer, struct fake_machine, stopping);

	end(machine);
	machine->spec.events->stopped(machine->spec.owner, NULL);
	machine->spec.events->removed(machine->spec.owner);
}

static void restore_or_boot(struct fake_machine *machine)
{
	AUTO_FREE char *memory = path_of(machine->id, MEMORY);

	machine->base.is_restored = machine->spec.restores && !level.cannot_restore &&
	                            read_text(machine->id, MEMORY, machine->booted_as);
	unlinkat(files_fd, memory, 0);
	level.restores += machine->base.is_restored;
	if (machine->base.is_restored)
		return;
	level.boots++;
	machine->base.unrestored = machine->spec.restores ? "the test says so" : NULL;
	memcpy(machine->booted_as, machine->id, FAKE_ID_SIZE);
}

static int level_start(struct isolation *unused, const struct machine_spec *spec,
                       struct machine **out, struct error *err)
{
	struct fake_machine *machine = level.machines;

	if (level.cannot_start)
		return error_set(err, -EIO, "the test lets nothing start");
	while (machine->is_running)
		assert_true(++machine < level.machines + FAKE_MACHINES_MAX);
	*machine = (struct fake_machine){ { &isolation }, *spec, .is_running = true };
	snprintf(machine->id, sizeof(machine->id), "%s", spec->id);
	if (spec->files == FILES_NEW && spec->level != LEVEL_PROCESS) {
		make_folders(spec->id);
		write_text(spec->id, DISK, spec->id);
	}
	restore_or_boot(machine);
	level.running++;
	level.last = machine;
	timer_start(&machine->connecting, 0, on_connecting);
	*out = &machine->base;
	return 0;
}

static void level_stop(struct machine *machine)
{
	timer_stop(&fake_of(machine)->resting);
	timer_start(&fake_of(machine)->stopping, 0, on_stopping);
}

static void level_measure(struct machine *machine, bool closely)
{
	timer_start(&fake_of(machine)->measuring, 0, on_measuring);
}

static void level_fork_kernel(struct machine *machine, int kernel_fd)
{
	assert_int_equal(close(kernel_fd), 0);
	fake_of(machine)->kernels_forked++;
}

static void level_set_rules(struct machine *machine, json_t *rules)
{
	json_decref(TAKE(level.rules, json_incref(rules)));
}

static void level_gauge(struct machine *machine, struct gauges *out)
{
	*out = (struct gauges){ 0 };
}

static void on_stilled(struct timer *timer)
{
	struct fake_machine *machine = CONTAINER_OF(timer, struct fake_machine, resting);

	machine->flushes++;
	machine->spec.events->stilled(machine->spec.owner, true);
}

static void level_still(struct machine *machine)
{
	assert_false(TAKE(fake_of(machine)->is_still, true));
	timer_start(&fake_of(machine)->resting, 0, on_stilled);
}

static void on_saved(struct timer *timer)
{
	static const struct error full = { -ENOSPC, "the test's disk is full" };
	struct fake_machine *machine = CONTAINER_OF(timer, struct fake_machine, resting);

	if (!level.cannot_save)
		write_text(machine->id, MEMORY, machine->booted_as);
	machine->spec.events->saved(machine->spec.owner, level.cannot_save ? &full : NULL);
}

static void level_save(struct machine *machine)
{
	assert_false(TAKE(fake_of(machine)->is_still, true));
	timer_start(&fake_of(machine)->resting, 0, on_saved);
}

static void level_stir(struct machine *machine)
{
	fake_of(machine)->is_still = false;
}

struct tending {
	struct timer timer;
	struct files_job *job;
};

static void copy_files(const struct files_job *job)
{
	const struct fake_machine *source = fake_level_find(job->source);
	char text[FAKE_ID_SIZE];

	assert_true(!source || source->is_still);
	if (!read_text(job->source, DISK, text))
		return;
	make_folders(job->id);
	write_text(job->id, DISK, text);
	if (job->with_memory) {
		assert_true(read_text(job->source, MEMORY, text));
		write_text(job->id, MEMORY, text);
	}
}

static void on_tended(struct timer *timer)
{
	AUTO_FREE struct tending *tending = CONTAINER_OF(timer, struct tending, timer);

	if (tending->job->action == FILES_COPY)
		copy_files(tending->job);
	else if (tending->job->action == FILES_REMOVE)
		tree_remove(files_fd, tending->job->id);
	tending->job->done(tending->job, NULL);
}

static void level_tend_files(struct isolation *unused, struct files_job *job)
{
	struct tending *tending = NEW(struct tending);

	tending->job = job;
	timer_start(&tending->timer, 0, on_tended);
}

static int level_adopt(struct isolation *unused, const struct machine_spec *spec,
                       struct machine **out, struct error *err)
{
	struct fake_machine *machine = fake_level_find(spec->id);

	if (!machine)
		return error_set(err, -ESRCH, "its processes are gone");
	machine->spec = *spec;
	*out = &machine->base;
	return 0;
}

static void on_left(struct timer *timer)
{
	struct machine_spec *spec = &CONTAINER_OF(timer, struct fake_machine, stopping)->spec;

	spec->events->removed(TAKE_PTR(spec->owner));
}

static void level_leave(struct machine *machine)
{
	let_go(fake_of(machine));
	timer_start(&fake_of(machine)->stopping, 0, on_left);
}

static void level_prune(struct isolation *unused, bool (*is_wanted)(void *owner, const char *id),
                        void *owner)
{
	AUTO_DIR DIR *dir = dir_open(files_fd, ".");

	ARRAY_EACH(machine, level.machines)
		if (machine->is_running && !machine->spec.owner)
			end(machine);
	for (struct dirent *entry; (entry = dir_next(dir));)
		if (!is_wanted(owner, entry->d_name))
			tree_remove(files_fd, entry->d_name);
}

static int level_offer(struct isolation *unused, enum level wanted, const struct protections **out,
                       struct error *err)
{
	static struct protections offered[LEVEL_MICROVM + 1];

	if (level.lacks != LEVEL_PROCESS && wanted >= level.lacks)
		return error_set(err, -ENOTSUP, "install the test's runner");
	offered[wanted] = (struct protections){
		level_name(wanted),
		.keeps_memory = level_has_own_kernel(wanted),
		.seed_key = wanted == LEVEL_MICROVM ? level.seed_key : NULL,
	};
	*out = &offered[wanted];
	return 0;
}

static void level_close(struct isolation *unused)
{
	ARRAY_EACH(machine, level.machines)
		assert_false(machine->is_running && machine->spec.owner);
	strv_done(&isolation.python_argv);
	json_decref(TAKE_PTR(level.rules));
	fd_close(&files_fd);
}

__typeof__(isolation_open_for_server) level_open __asm__("__wrap_isolation_open_for_server");

int level_open(const struct policy *policy, const struct server_site *site, struct isolation **out,
               struct error *err)
{
	static const struct isolation_ops ops = {
		.start = level_start,
		.stop = level_stop,
		.measure = level_measure,
		.fork_kernel = level_fork_kernel,
		.close = level_close,
		.set_rules = level_set_rules,
		.still = level_still,
		.stir = level_stir,
		.connect = level_connect,
		.gauge = level_gauge,
		.tend_files = level_tend_files,
		.adopt = level_adopt,
		.prune = level_prune,
		.leave = level_leave,
		.offer = level_offer,
		.save = level_save,
	};

	isolation = (struct isolation){ &ops };
	strv_add(&isolation.python_argv, "/usr/bin/python3");
	files_fd = fd_open(AT_FDCWD, site->files, O_RDONLY | O_DIRECTORY, 0);
	*out = &isolation;
	return 0;
}

__typeof__(egress_overhear) level_overhear __asm__("__wrap_egress_overhear");

/* It has no gateway. */
void level_overhear(struct egress *egress, egress_audit_fn *hear, void *owner)
{
}

void fake_level_reset(void)
{
	level = (struct fake_level){ 0 };
}

struct fake_machine *fake_level_find(const char *id)
{
	ARRAY_EACH(machine, level.machines)
		if (machine->is_running && strcmp(machine->id, id) == 0)
			return machine;
	return NULL;
}
