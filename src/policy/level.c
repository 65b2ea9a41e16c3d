/* The names of the isolation levels. */
#include "policy/policy.h"

const char *level_name(enum level level)
{
	static const char *const names[] = { "landlock", "process", "gvisor", "microvm" };

	return names[level - LEVEL_LANDLOCK];
}

int level_parse(const char *name, bool for_run, enum level *out, struct error *err)
{
	for (int level = for_run ? LEVEL_LANDLOCK : LEVEL_PROCESS; level <= LEVEL_MICROVM;
	     level++) {
		if (strcmp(name, level_name(level)) == 0) {
			*out = level;
			return 0;
		}
	}
	return error_set(err, -ENOTSUP,
	                 "this version has no level '%s', only 'process', 'gvisor'%s", name,
	                 for_run ? ", 'microvm' and 'landlock'" : " and 'microvm' for a server");
}
