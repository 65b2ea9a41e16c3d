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
	STEP_RESET,   /* as USER, and the base's folder and start commands are forgotten */
	STEP_REMARK,  /* changes nothing; its one word says why */
};

struct step {
	enum step_kind kind;
	char *place; /* for messages, such as "Dockerfile:7" */
	char *text;  /* for people */
	struct strv args;
	bool direct;
	bool forced;             /* it runs even if it is cached */
	const char *if_it_fails; /* a warning, after which the build goes on; NULL if it must not */
	/* Each may be NULL. */
	char *from, *owner, *mode; /* of a COPY */
	char *files_hash;          /* the same: what a client calls its upload */
	char *user;                /* of a RUN, in place of the current one */
	char *platform;            /* of a FROM */
};

/* A zeroed one is empty. */
struct recipe {
	struct step *steps;
	size_t count;
	char escape; /* with 0, words are taken as they are: no quotes, and no variables */
	char *start_command, *ready_command; /* may be NULL */
	bool is_e2b;                         /* see recipe_adapt_to_e2b() */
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
/*
 * Gives such a recipe the meaning that it has at E2B. Steps start in their user's home, and own
 * what they copy; RUN has a login shell; ENV expands variables; and COPY reads an upload. A bare
 * image first gets `user` and the tools that the SDKs count on. Places become "base" and "step N".
 */
void recipe_adapt_to_e2b(struct recipe *recipe, bool is_bare_image);
