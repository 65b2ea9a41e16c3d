/* A thread that does slow work in the order given, and reports back on the event loop. */
#pragma once

#include "base/list.h"

struct worker;

/* Lives inside its owner, who must not touch what `run` uses until `done` is called. */
struct job {
	struct list link;
	void (*run)(struct job *job);  /* on the worker's thread */
	void (*done)(struct job *job); /* on the loop */
};

int worker_new(struct worker **out);
void worker_submit(struct worker *worker, struct job *job);
/* Finishes the jobs that are queued first. */
void worker_free(struct worker *worker);
