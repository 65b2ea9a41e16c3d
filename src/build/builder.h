/* Makes a template from a recipe. */
#pragma once

#include "build/copy/pack.h"
#include "build/recipe/recipe.h"
#include "policy/policy.h"

/* What is passed to these comes from the recipe or a sandbox, and is not escaped. */
struct build_events {
	/* A step begins, or is found in the cache. `note` may be NULL. */
	void (*step)(void *owner, const struct step *step, const char *note);
	void (*output)(void *owner, struct span bytes);
	void (*warning)(void *owner, const char *text);
	void *owner;
};

/* What a server adds for its client, who is trusted no more than the client's sandboxes. */
struct build_client {
	const char *owner; /* as in a template_store */
	const char *id;    /* for the record */
	struct strv more_names;
	bool wants_image;                  /* the base may be pulled, if it is not stored */
	const char *login;                 /* for that: USER:PASSWORD, or NULL */
	json_t *uploads;                   /* the descriptor for each hash */
	uint64_t cpu_millis, memory_bytes; /* 0 keeps the base's */
	uint64_t layer_bytes;              /* for template_store_fit() */
};

struct build_request {
	const char *name;
	const char *source; /* for people */
	const struct recipe *recipe;
	const struct strv *build_args; /* NAME=VALUE */
	const char *target;            /* may be NULL */
	bool no_cache;
	struct pack_origin context;
	const struct policy *policy; /* for each step, and its context for the state folder */
	struct build_events events;
	const struct build_client *client; /* may be NULL */
};

/*
 * Runs the event loop, which must exist, and SIGPIPE must be ignored. The name changes only at the
 * very end, and all at once. -ECHILD means that a RUN step's command failed.
 */
int build_template(const struct build_request *request, struct error *err);
