/*
 * The builds of templates that a fleet's clients ask for. Each is a hutch-builder that dies with
 * the server. Only their results are stored; their states and logs last until the server ends.
 */
#pragma once

#include "sandbox/sandbox.h"

enum build_state {
	BUILD_WAITING, /* for its steps */
	BUILD_RUNNING,
	BUILD_READY,
	BUILD_FAILED,
};

struct build_line {
	uint64_t unix_ms;
	const char *level; /* "info", "warn" or "error" */
	char step[16];     /* "base", a number or "finalize" */
	char *message;
};

struct build_info {
	char id[RECORD_ID_SIZE];
	char *template_name;               /* without a tag */
	struct strv names;                 /* as they are to be stored */
	uint64_t cpu_millis, memory_bytes; /* 0 if the client has not chosen */
	enum build_state state;
	uint64_t created_ms, ended_ms;
	/* A build that has failed ends with the reason. */
	struct build_line *lines;
	size_t line_count;
};

/* Do not keep a build across a turn of the loop. */

/* Notes one, taking over the names. -EAGAIN past a quota. */
int build_new(struct fleet *fleet, struct strv *names, uint64_t cpu_millis, uint64_t memory_bytes,
              struct build_info **out, struct error *err);
/* `recipe` is as recipe_from_json() takes it. `login` is USER:PASSWORD for its registry, or NULL.
 */
int build_start(struct build_info *info, json_t *recipe, const char *login, struct error *err);
/* Newest first; start with NULL. */
struct build_info *fleet_next_build(const struct fleet *fleet, const struct build_info *previous);
/* Those of its steps, or NULL unless it is running. */
const struct limits *build_limits(const struct build_info *info);
/* Ends those that are running, and forgets them all, and their uploads. */
void fleet_end_builds(struct fleet *fleet);
