#include "base/worker.h"

#include <pthread.h>
#include <sys/eventfd.h>

#include "base/alloc.h"
#include "base/loop.h"

struct worker {
	pthread_t thread;
	struct watch wakeup;
	pthread_mutex_t lock; /* guards all below */
	pthread_cond_t changed;
	struct list queued, finished;
	bool closing;
};

static void *work(void *argument)
{
	struct worker *worker = argument;

	pthread_mutex_lock(&worker->lock);
	while (!worker->closing || !list_empty(&worker->queued)) {
		if (list_empty(&worker->queued)) {
			pthread_cond_wait(&worker->changed, &worker->lock);
			continue;
		}
		struct job *job = CONTAINER_OF(list_shift(&worker->queued), struct job, link);

		pthread_mutex_unlock(&worker->lock);
		job->run(job);
		pthread_mutex_lock(&worker->lock);
		list_append(&worker->finished, &job->link);
		eventfd_write(worker->wakeup.fd, 1);
	}
	pthread_mutex_unlock(&worker->lock);
	return NULL;
}

static void report_finished(struct watch *watch, uint32_t events)
{
	struct worker *worker = CONTAINER_OF(watch, struct worker, wakeup);
	eventfd_t count;

	eventfd_read(watch->fd, &count);
	for (;;) {
		pthread_mutex_lock(&worker->lock);
		struct list *link =
			list_empty(&worker->finished) ? NULL : list_shift(&worker->finished);
		pthread_mutex_unlock(&worker->lock);
		if (!link)
			return;
		struct job *job = CONTAINER_OF(link, struct job, link);
		job->done(job);
	}
}

int worker_new(struct worker **out)
{
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	if (fd < 0)
		return last_errno();
	AUTO_FREE struct worker *worker = NEW(struct worker);
	pthread_mutex_init(&worker->lock, NULL);
	pthread_cond_init(&worker->changed, NULL);
	list_init(&worker->queued);
	list_init(&worker->finished);
	watch_start(&worker->wakeup, fd, EPOLLIN, report_finished);

	/* Signals are the loop's, so the thread is born with them blocked. */
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	int r = pthread_create(&worker->thread, NULL, work, worker);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (r != 0) {
		watch_close(&worker->wakeup);
		return -r;
	}
	*out = TAKE_PTR(worker);
	return 0;
}

void worker_submit(struct worker *worker, struct job *job)
{
	pthread_mutex_lock(&worker->lock);
	list_append(&worker->queued, &job->link);
	pthread_mutex_unlock(&worker->lock);
	pthread_cond_signal(&worker->changed);
}

void worker_free(struct worker *worker)
{
	if (!worker)
		return;
	pthread_mutex_lock(&worker->lock);
	worker->closing = true;
	pthread_mutex_unlock(&worker->lock);
	pthread_cond_signal(&worker->changed);
	pthread_join(worker->thread, NULL);
	report_finished(&worker->wakeup, EPOLLIN);
	watch_close(&worker->wakeup);
	free(worker);
}
