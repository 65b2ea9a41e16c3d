/*
 * Stands in for isolation_open_for_server(), by way of the linker. A machine is a socket with a
 * fake agent at the far end. Its files are real, and say what has become of it: its disk holds the
 * id of the machine that began it, and its memory the id of the one that last booted.
 */
#pragma once

#include "isolation/isolation.h"
#include "unit/fake_agent.h"

#define FAKE_MACHINES_MAX 64
#define FAKE_ID_SIZE 32

struct fake_machine {
	struct machine base;
	struct machine_spec spec; /* without what it points to */
	char id[FAKE_ID_SIZE], booted_as[FAKE_ID_SIZE];
	struct timer connecting, measuring, stopping, resting;
	struct fake_agent agent;
	bool is_running, is_still;
	size_t kernels_forked, flushes;
};

extern struct fake_level {
	/* For a test to set. */
	struct span greeting;
	bool answers; /* its agents say DONE to every request */
	bool cannot_save, cannot_restore, cannot_start;
	enum level lacks; /* this level and those above, unless it is `process` */
	const char *seed_key;

	struct fake_machine machines[FAKE_MACHINES_MAX], *last;
	size_t running, boots, restores;
	json_t *rules; /* the last that were set */
} level;

/* Machines that a fleet has left are kept until this. */
void fake_level_reset(void);
/* NULL unless it is running. */
struct fake_machine *fake_level_find(const char *id);
