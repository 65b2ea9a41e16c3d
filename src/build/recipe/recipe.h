/* A recipe: the steps that make a template, as they were written. Nothing here does I/O. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

#define RECIPE_SIZE_MAX (1 * MIB)
#define RECIPE_STEPS_MAX 1000

enum step_kind {
	STEP_FROM,    /* an image or a stage, and perhaps this stage's name */
	STEP_ARG,     /* NAME or NAME=DEFAULT, each */
	STEP_ENV,     /* name, value, name, value... */
	STEP_LABEL,   /* the same */
	STEP_USER,    /* one word */
	STEP_WORKDIR, /* one word */
	STEP_SHELL,   /* a program and its arguments */
	STEP_RUN,     /* one command for the shell, or with `direct` a program and its arguments */
	STEP_COPY,    /* sources, then the destination */
	STEP_ADD,     /* the same */
	STEP_REMARK,  /* changes nothing; its one word says why */
};

struct step {
	enum step_kind kind;
	char *place; /* for messages, such as "Dockerfile:7" */
	char *text;  /* for people */
	struct strv args;
	bool direct;
	bool forced; /* it runs even if it is cached */
	/* Each may be NULL. */
	char *from, *owner, *mode; /* of a COPY */
	char *user;                /* of a RUN, in place of the current one */
	char *platform;            /* of a FROM */
};

/* A zeroed one is empty. */
struct recipe {
	struct step *steps;
	size_t count;
	char escape; /* with 0, words are taken as they are: no quotes, and no variables */
	char *start_command, *ready_command; /* may be NULL */
};

void recipe_done(struct recipe *recipe);
#define AUTO_RECIPE CLEANUP(recipe_done)
/* Adds a step, which takes over `place`. The result is short-lived, and NULL past the limit. */
struct step *recipe_add(struct recipe *recipe, char *place, struct span text, struct error *err);

/*
 * Reads a Dockerfile, which messages call `name`. What hutch cannot honour is refused, unless its
 * instruction is listed in `skipped`, in any case.
 */
int recipe_from_dockerfile(struct span text, const char *name, const struct strv *skipped,
                           struct recipe *out, struct error *err);
/* Reads the body of E2B's request to start a build. */
int recipe_from_json(struct span text, const char *name, struct recipe *out, struct error *err);
