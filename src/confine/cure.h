/* Why a host refuses to build the walls, and the narrowest change that would let it. */
#pragma once

#include "base/error.h"

/* What a sandbox needs of the host, in the order in which it is tried. */
enum need {
	NEED_NAMESPACES,   /* a user namespace can be created */
	NEED_CAPABILITIES, /* and its creator is privileged in it */
	NEED_MOUNTS,
	NEED_PROC,
	NEED_COUNT,
};

struct obstacle {
	enum need need; /* the first that is not met */
	char *cause, *cure;
};

void obstacle_done(struct obstacle *obstacle);
#define AUTO_OBSTACLE CLEANUP(obstacle_done)

/* Tries each need in a child process. False if all are met. */
bool obstacle_find(struct obstacle *out);
/* Adds the cure to a failed start's error. `at_creation` means that no namespace came to be. */
void cure_suggest(struct error *err, bool at_creation);
