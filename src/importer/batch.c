#include "importer/batch.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/program.h"
#include "importer/unpack/place.h"
#include "policy/quantity.h"

#define WORKERS_MAX 4
#define TICK_NS 100000000

struct running {
	struct batch *batch;
	struct worker_task task;
	struct worker_outcome *outcomes;
	struct unpack_amount left;
	size_t next, active;
};

static int start_job(struct running *running, size_t index, struct error *err)
{
	struct batch_job *job = &running->batch->jobs[index];
	int r = layer_draft_new(running->batch->store, &job->draft, err);

	if (r < 0)
		return r;

	AUTO_CLOSE int tree_fd = place_open_child(job->draft.fd, LAYER_TREE);
	if (tree_fd < 0)
		return error_sys(err, tree_fd, "cannot open %s", job->draft.path);
	struct worker_task task = running->task;
	task.blob = job->blob;
	task.tree_fd = tree_fd;
	task.order.most = running->left;
	if ((r = worker_start(&task, &running->outcomes[index], err)) < 0)
		return r;
	job->pid = r;
	running->active++;
	return 0;
}

static int end_job(struct running *running, size_t index, int status, struct error *err)
{
	struct batch *batch = running->batch;
	struct batch_job *job = &batch->jobs[index];
	const struct unpack_report *report = &running->outcomes[index].report;

	job->pid = 0;
	job->report = *report;
	running->active--;
	if (status != 0)
		return error_set(err, -EIO, "its download ended with %d",
		                 program_exit_code(status));
	if (report->err.code == -EFBIG || report->used.bytes > running->left.bytes)
		return error_set(err, -EFBIG,
		                 "the image unpacks to more than %s; %s raises the limit",
		                 limit_format(LIMIT_DISK, batch->most.bytes).text,
		                 batch->is_for_client ? "the server's --disk" : "--max-size");
	if (report->err.code == -EMFILE || report->used.entries > running->left.entries)
		return error_set(err, -EFBIG,
		                 "the image has more than %" PRIu64
		                 " files; --max-files raises the limit",
		                 batch->most.entries);
	running->left.bytes -= report->used.bytes;
	running->left.entries -= report->used.entries;
	*err = report->err;
	return MIN(err->code, 0);
}

static int reap(struct running *running, struct error *err)
{
	struct batch *batch = running->batch;
	uint64_t done = 0, total = 0;
	int status, r;

	for (size_t i = 0; i < batch->count; i++) {
		const struct batch_job *job = &batch->jobs[i];

		if (job->pid > 0 && waitpid(job->pid, &status, WNOHANG) > 0 &&
		    (r = end_job(running, i, status, err)) < 0) {
			batch->failed = job;
			return r;
		}
		done += running->outcomes[i].fetched_bytes;
		total += job->blob && job->blob->size != BLOB_SIZE_UNKNOWN ? job->blob->size : 0;
	}
	progress_show(batch->progress, done, total);
	return 0;
}

static int run_jobs(struct running *running, const sigset_t *signals, struct error *err)
{
	const struct batch *batch = running->batch;
	int r = 0;

	while (r == 0 && (running->next < batch->count || running->active > 0)) {
		if (running->next < batch->count && running->active < WORKERS_MAX) {
			size_t index = running->next++;

			r = batch->jobs[index].blob ? start_job(running, index, err) : 0;
			continue;
		}
		int signal = sigtimedwait(signals, NULL, &(struct timespec){ .tv_nsec = TICK_NS });
		r = signal > 0 && signal != SIGCHLD ? error_set(err, -EINTR, "interrupted")
		                                    : reap(running, err);
	}
	return r;
}

/* Their unpackers die with them. */
static void stop_workers(struct batch *batch)
{
	for (size_t i = 0; i < batch->count; i++) {
		pid_t pid = TAKE(batch->jobs[i].pid, 0);

		if (pid > 0 && kill(pid, SIGKILL) == 0)
			TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
	}
}

static sigset_t awaited_signals(void)
{
	static const int stops[] = { SIGINT, SIGTERM, SIGHUP };
	struct sigaction action;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	ARRAY_EACH(stop, stops) {
		if (sigaction(*stop, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(&signals, *stop);
	}
	return signals;
}

int batch_run(struct batch *batch, struct error *err)
{
	const struct id_map map = id_map_outer(&batch->store->ids);
	const size_t shared_bytes = (batch->count + 1) * sizeof(struct worker_outcome);
	AUTO_FREE char *libexec = NULL;
	int r = program_find_libexec(&libexec, err);

	if (r < 0)
		return r;

	AUTO_FREE char *program = path_resolve(libexec, "hutch-unpacker");
	AUTO_CLOSE int namespace_fd = ids_open_new_namespace(&map, err);
	if (namespace_fd < 0) {
		error_append(err, "; templates need user namespaces: see `hutch doctor`");
		return namespace_fd;
	}
	struct running running = {
		batch,
		{ .source = batch->source,
		  .order = { .has_range = map.kind != IDS_SINGLE, .is_whole = batch->is_whole },
		  .program = program,
		  .namespace_fd = namespace_fd },
		mmap(NULL, shared_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
		batch->most,
	};
	if (running.outcomes == MAP_FAILED)
		return error_errno(err, "cannot share memory with the downloads");

	sigset_t signals = awaited_signals(), before;
	sigprocmask(SIG_BLOCK, &signals, &before);
	r = run_jobs(&running, &signals, err);
	stop_workers(batch);
	sigprocmask(SIG_SETMASK, &before, NULL);
	progress_clear(batch->progress);
	munmap(running.outcomes, shared_bytes);
	return r;
}
