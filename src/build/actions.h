/* One action of a plan: taken from the cache, or run in a sandbox. For builder.c. */
#pragma once

#include "build/builder.h"
#include "build/parcel.h"
#include "build/recipe/plan.h"

/* A root file system so far. Whoever adds a layer keeps it open. */
struct stack {
	struct strv ids, paths;
};

struct task {
	const struct build_request *request;
	const struct template_store *store;
	const struct action *action;
	const struct stack *stack;
	/* A COPY has one of these. */
	const struct stack *source;
	const struct survey *survey;
};

/* Opens the layer that the action adds. */
int task_perform(const struct task *task, struct layer *out, struct error *err);
