/*
 * A plan: what a recipe comes to once its variables and its base images are known. All that can be
 * wrong with a recipe is found here, before a step runs. Nothing here does I/O.
 */
#pragma once

#include "build/recipe/recipe.h"
#include "layers/store.h"

#define NO_STAGE SIZE_MAX

enum action_kind {
	ACTION_NONE,   /* it changes no file */
	ACTION_RUN,    /* `args` is the command */
	ACTION_COPY,   /* `args` are the sources */
	ACTION_FOLDER, /* makes `path`, if it is missing */
};

/* Pointers that do not apply are NULL. */
struct action {
	enum action_kind kind;
	const struct step *step;
	struct strv args, env;
	char *user; /* who runs the command, or owns the files */
	/* Absolute: the working folder, or the destination, which ends in / if it is a folder. */
	char *path;
	/* In an E2B recipe: who is acting, or NULL for the default; `path` may be from their home.
	 */
	char *actor;
	bool is_from_home;
	char *mode;         /* in octal */
	size_t from;        /* the stage that is copied from, or NO_STAGE for the context */
	const char *remark; /* for people */
};

struct stage {
	const struct step *step; /* its FROM, or the COPY that names an image */
	char *name;              /* may be NULL */
	size_t parent;           /* or NO_STAGE */
	char *image;             /* NULL if it has a parent, or starts from scratch */
	bool needed;             /* if not, nothing below is set */
	struct action *actions;
	size_t action_count;
	/* The settings at its end. The layers are only those of the image that it stems from. */
	struct template_record record;
	size_t layer_count; /* at most, once it is built */
	struct strv variables, shell;
};

/* A stage uses only those before it. A zeroed plan is empty. It borrows from its recipe. */
struct plan {
	struct stage *stages;
	size_t count, target;
	struct strv unused_args; /* the names of build arguments that no ARG declares */
};

struct plan_inputs {
	const struct strv *build_args; /* NAME=VALUE */
	const char *target;            /* a stage's name, or NULL for the last */
	/* The record need only last until the next call. */
	int (*find_image)(void *context, const char *name, const struct template_record **out,
	                  struct error *err);
	void *context;
};

/* Afterwards, even on failure, plan_done() is due. */
int plan_make(const struct recipe *recipe, const struct plan_inputs *inputs, struct plan *out,
              struct error *err);
void plan_done(struct plan *plan);
#define AUTO_PLAN CLEANUP(plan_done)
