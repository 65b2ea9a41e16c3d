#include "sandbox/seeding.h"

#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "base/worker.h"
#include "isolation/seeds.h"
#include "sandbox/call_memory.h"
#include "sandbox/snapshot_parts.h"
#include "sandbox/tenants.h"

#define LOOK_AGAIN_MS 50
/* For another server that is growing it, which may have been stopped. */
#define WAIT_FOR_OTHER_MS 120000
#define IDLE_FOR_MS 3600000
#define BARREN_FOR_MS 600000
#define COLLECT_EVERY_MS 3600000

struct seeds {
	struct list all; /* the one that was asked for last is last */
	size_t count, chores;
	const struct state *state;
	int files_fd, shelf_fd; /* -1 until they are needed */
	struct worker *worker;
	struct job collection;
	struct timer collection_due;
	bool is_collecting, collects_again;
	size_t distrusted;
};

struct seed {
	struct list link; /* until it is retired */
	struct fleet *fleet;
	struct seed_name name;
	enum {
		SEED_AWAITED,
		SEED_READY,
		SEED_BARREN, /* it could not be kept, and is not tried again for a while */
	} state;
	char files_id[sizeof("seed-") + SANDBOX_ID_SIZE];
	size_t holds; /* being listed is one */
	int claim_fd;
	uint64_t patient_until_ms;
	struct timer timer;
	struct strv modules;
	struct sandbox_waiter grown;
	bool has_started_up;
	struct files_job removal;
};

static void collect(struct job *job)
{
	seeds_collect(CONTAINER_OF(job, struct seeds, collection)->state->path);
}

static void collect_soon(struct seeds *seeds);

static void on_collected(struct job *job)
{
	struct seeds *seeds = CONTAINER_OF(job, struct seeds, collection);

	seeds->is_collecting = false;
	if (seeds->collects_again)
		collect_soon(seeds);
}

static void collect_soon(struct seeds *seeds)
{
	seeds->collects_again = seeds->is_collecting;
	if (faccessat(seeds->state->fd, SEEDS_FOLDER, F_OK, 0) < 0 || seeds->is_collecting ||
	    (!seeds->worker && worker_new(&seeds->worker) < 0))
		return;
	seeds->is_collecting = true;
	seeds->collection = (struct job){ .run = collect, .done = on_collected };
	worker_submit(seeds->worker, &seeds->collection);
}

static void on_collection_due(struct timer *timer)
{
	collect_soon(CONTAINER_OF(timer, struct seeds, collection_due));
	timer_start(timer, COLLECT_EVERY_MS, on_collection_due);
}

static void on_removed(struct files_job *job, const struct error *err)
{
	struct seed *seed = CONTAINER_OF(job, struct seed, removal);

	if (err)
		log_line("%s; the next start will try again", err->text);
	seed->fleet->seeds->chores--;
	strv_done(&seed->modules);
	free(seed);
}

static void release(struct seed *seed)
{
	if (!seed || --seed->holds > 0)
		return;

	struct isolation *isolation = seed->fleet->isolation;
	seed->fleet->seeds->chores++;
	seed->removal = (struct files_job){ FILES_REMOVE, seed->files_id, .done = on_removed };
	if (faccessat(seed->fleet->seeds->files_fd, seed->files_id, F_OK, 0) == 0)
		isolation->ops->tend_files(isolation, &seed->removal);
	else
		on_removed(&seed->removal, NULL);
}

static void retire(struct seed *seed)
{
	if (!seed->link.next)
		return;
	list_remove(&seed->link);
	timer_stop(&seed->timer);
	seed->fleet->seeds->count--;
	release(seed);
}

static void on_idle(struct timer *timer)
{
	retire(CONTAINER_OF(timer, struct seed, timer));
}

static struct sandbox *next_waiter(struct seed *seed)
{
	LIST_EACH(link, &seed->fleet->all) {
		struct sandbox *sandbox = CONTAINER_OF(link, struct sandbox, link);

		if (sandbox->awaited == AWAIT_SEED && task_first(sandbox)->seed == seed)
			return sandbox;
	}
	return NULL;
}

/* With `err`, those that wait fail as it did, and the next create tries again. */
static void settle(struct seed *seed, bool is_ready, const struct error *err)
{
	fd_close(&seed->claim_fd);
	seed->state = is_ready ? SEED_READY : SEED_BARREN;
	timer_start(&seed->timer, is_ready ? IDLE_FOR_MS : BARREN_FOR_MS, on_idle);
	for (struct sandbox *waiter; (waiter = next_waiter(seed));)
		task_go_on(waiter, AWAIT_SEED, err);
	collect_soon(seed->fleet->seeds);
	if (err)
		retire(seed);
}

static void on_grown(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                     const struct error *err)
{
	struct seed *seed = CONTAINER_OF(waiter, struct seed, grown);

	if (err && seed->has_started_up && !seed->fleet->closing)
		log_line("sandboxes of the template %s will boot, as its memory cannot be kept: %s",
		         sandbox->info.template_name, err->text);
	settle(seed, !err, seed->has_started_up ? NULL : err);
	sandbox_kill(sandbox, NULL);
}

static int warm_up(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return step_check_up(sandbox, task, err)
	               ?: sandbox_warm_up(sandbox, &task->seed->modules, err);
}

static int prime(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return step_check_up(sandbox, task, err) ?: sandbox_prime_shell(sandbox, err);
}

static int save(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (step_check_up(sandbox, task, err) < 0)
		return err->code;
	task->seed->has_started_up = true;
	return step_save_memory(sandbox, task, err);
}

static int halt(struct sandbox *sandbox, struct task *task, struct error *err)
{
	sandbox->has_image = true;
	sandbox_halt(sandbox);
	return step_await_removal(sandbox, task, err);
}

static int sync_files(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return task->seed->name.is_shared
	               ? task_tend_files(sandbox,
	                                 (struct files_job){ FILES_SYNC, sandbox->info.id })
	               : 0;
}

static int keep(struct sandbox *sandbox, struct task *task, struct error *err)
{
	const struct seeds *seeds = sandbox->fleet->seeds;
	const struct seed *seed = task->seed;
	int r = seeds_link(seeds->files_fd, sandbox->info.id, seed->files_id);

	if (r < 0)
		return error_sys(err, r, "cannot link to its files");
	/* Another server may have been quicker after all. */
	if (seed->name.is_shared && seeds->shelf_fd >= 0 &&
	    (r = seeds_shelve(seeds->shelf_fd, seed->name.hash.text, seeds->files_fd,
	                      seed->files_id)) < 0 &&
	    r != -ENOTEMPTY)
		log_line("cannot keep a seed for later servers: %s", strerror(-r));
	return 0;
}

static int explain(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (sandbox->state == SANDBOX_STOPPING && sandbox->failure.code)
		task->failure = sandbox->failure;
	return 0;
}

/* Of the sandbox that asked, it has the template and the size, and nothing of its client's. */
static void grow(struct seed *seed, const struct sandbox *model)
{
	static task_step *const steps[] = { step_boot,        prime, warm_up,
		                            step_run_startup, save,  halt,
		                            sync_files,       keep,  NULL };
	static task_step *const after_failure[] = { explain, NULL };
	static const struct task_kind growing = { NULL, steps, after_failure };
	struct sandbox *sandbox = sandbox_new_like(model);

	sandbox->is_seed = true;
	if (model->protections->is_emulated)
		log_line("booting the template %s once, for its microVMs to start from; that may "
		         "take minutes",
		         model->info.template_name);
	seed->grown.done = on_grown;
	task_add(sandbox, &growing, &seed->grown)->seed = seed;
}

static bool fetch(const struct seed *seed)
{
	const struct seeds *seeds = seed->fleet->seeds;

	return seeds_fetch(seeds->shelf_fd, seed->name.hash.text, seeds->files_fd,
	                   seed->files_id) == 0;
}

static void on_look(struct timer *timer)
{
	static const struct error closing = { -ESHUTDOWN, "the server is shutting down" };
	struct seed *seed = CONTAINER_OF(timer, struct seed, timer);
	int shelf_fd = seed->name.is_shared ? seed->fleet->seeds->shelf_fd : -1;

	/* The claim comes first, or its holder could shelve the seed between the two. */
	if (shelf_fd >= 0)
		seed->claim_fd = seeds_claim(shelf_fd, seed->name.hash.text);
	if (seed->fleet->closing)
		settle(seed, false, &closing);
	else if (shelf_fd >= 0 && fetch(seed))
		settle(seed, true, NULL);
	else if (shelf_fd >= 0 && seed->claim_fd == -EWOULDBLOCK &&
	         clock_monotonic_ms() < seed->patient_until_ms)
		timer_start(timer, LOOK_AGAIN_MS, on_look);
	else
		grow(seed, next_waiter(seed));
}

static bool make_room(struct seeds *seeds)
{
	LIST_EACH(link, &seeds->all) {
		struct seed *seed = CONTAINER_OF(link, struct seed, link);

		if (seeds->count >= SEEDS_MAX && seed->state != SEED_AWAITED)
			retire(seed);
	}
	return seeds->count < SEEDS_MAX;
}

static void open_folders(struct fleet *fleet)
{
	struct seeds *seeds = fleet->seeds;
	AUTO_FREE char *files = state_layers_path(seeds->state);
	struct error err;

	if (seeds->files_fd < 0)
		seeds->files_fd = fd_open(AT_FDCWD, files, O_RDONLY | O_DIRECTORY, 0);
	if (seeds->shelf_fd < 0 &&
	    (seeds->shelf_fd =
	             seeds_open_shelf(seeds->state->path, fleet_tenant(fleet)->name, &err)) < 0)
		log_line("%s; seeds will not outlast this server", err.text);
}

static struct seed *seed_new(const struct sandbox *sandbox, const struct seed_name *name)
{
	const struct strv of_host = { (char *[]){ "numpy", "pandas", NULL }, 2 };
	const struct strv *modules =
		*sandbox->record_id ? &sandbox->template.record.warm_modules : &of_host;
	struct seed *seed = NEW(struct seed);
	char unique[SANDBOX_ID_SIZE];

	open_folders(sandbox->fleet);
	*seed = (struct seed){ .fleet = sandbox->fleet, .name = *name, .holds = 1, .claim_fd = -1 };
	seed->patient_until_ms =
		clock_monotonic_ms() + sandbox_allow_ms(sandbox, WAIT_FOR_OTHER_MS);
	text_random(unique, sizeof(unique), ALPHABET_ID);
	snprintf(seed->files_id, sizeof(seed->files_id), "seed-%s", unique);
	for (size_t i = 0; i < modules->count; i++)
		strv_add(&seed->modules, modules->items[i]);
	timer_start(&seed->timer, 0, on_look);
	seed->fleet->seeds->count++;
	return seed;
}

static struct seed *find(struct seeds *seeds, const struct seed_name *name)
{
	LIST_EACH(link, &seeds->all) {
		struct seed *seed = CONTAINER_OF(link, struct seed, link);

		if (strcmp(seed->name.hash.text, name->hash.text) == 0)
			return seed;
	}
	return NULL;
}

static bool wants_seed(const struct sandbox *sandbox, const struct task *task)
{
	const struct template_record *record = &sandbox->template.record;
	struct error err;

	if (!sandbox->protections->seed_key || sandbox->files != FILES_NEW ||
	    sandbox_check_template(sandbox, &err) < 0)
		return false;
	/* The server's start does not wait for a template's commands. */
	return !sandbox->is_trial || (!record->start_command && !record->ready_command);
}

int step_await_seed(struct sandbox *sandbox, struct task *task, struct error *err)
{
	struct seeds *seeds = sandbox->fleet->seeds;

	if (!wants_seed(sandbox, task))
		return 0;

	const struct seed_name name = seed_name_for(sandbox);
	struct seed *seed = find(seeds, &name);
	if (!seed && !make_room(seeds))
		return 0;
	task->seed = seed = seed ?: seed_new(sandbox, &name);
	seed->holds++;
	list_remove(&seed->link);
	list_append(&seeds->all, &seed->link);
	if (seed->state == SEED_READY)
		timer_start(&seed->timer, IDLE_FOR_MS, on_idle);
	return seed->state == SEED_AWAITED ? task_await(sandbox, AWAIT_SEED) : 0;
}

int step_copy_seed(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (!task->seed || task->seed->state != SEED_READY)
		return 0;
	sandbox->files = FILES_COPIED;
	sandbox->restores = true;
	sandbox->booted_with = sandbox_outfit(sandbox);
	return task_tend_files(
		sandbox, (struct files_job){ FILES_COPY, sandbox->info.id, task->seed->files_id,
	                                     sandbox_copy_budget(sandbox), .with_memory = true });
}

int step_release_seed(struct sandbox *sandbox, struct task *task, struct error *err)
{
	release(TAKE_PTR(task->seed));
	return 0;
}

void seed_distrust(struct task *task)
{
	struct seed *seed = task->seed;

	if (!seed || seed->state != SEED_READY || !seed->link.next)
		return;

	struct seeds *seeds = seed->fleet->seeds;
	if (seeds->shelf_fd >= 0)
		seeds_withdraw(seeds->shelf_fd, seed->name.hash.text);
	collect_soon(seeds);
	/* If the next fails too, growing one for each create would only double its time. */
	if (seeds->distrusted++ % 2 == 0) {
		retire(seed);
		return;
	}
	seed->state = SEED_BARREN;
	timer_start(&seed->timer, BARREN_FOR_MS, on_idle);
}

void fleet_open_seeds(struct fleet *fleet, const struct state *state)
{
	struct seeds *seeds = fleet->seeds = NEW(struct seeds);

	list_init(&seeds->all);
	seeds->state = state;
	seeds->files_fd = seeds->shelf_fd = -1;
	if (fleet_tenant(fleet)->is_operator)
		on_collection_due(&seeds->collection_due);
}

void fleet_close_seeds(struct fleet *fleet)
{
	struct seeds *seeds = fleet->seeds;

	if (!seeds)
		return;
	timer_stop(&seeds->collection_due);
	LIST_EACH(link, &seeds->all)
		retire(CONTAINER_OF(link, struct seed, link));
	while (seeds->chores > 0 || seeds->is_collecting)
		loop_run_once();
	if (seeds->worker)
		worker_free(seeds->worker);
	fd_close(&seeds->files_fd);
	fd_close(&seeds->shelf_fd);
	free(TAKE_PTR(fleet->seeds));
}
