/* The names of the isolation levels. */
#include "policy/policy.h"

const char *level_name(enum level level)
{
	static const char *const names[] = { "landlock", "process", "gvisor", "microvm",
		                             "kubernetes" };

	return names[level - LEVEL_LANDLOCK];
}

static bool find(const char *name, enum level first, enum level last, enum level *out)
{
	for (enum level level = first; level <= last; level++) {
		if (strcmp(name, level_name(level)) == 0) {
			*out = level;
			return true;
		}
	}
	return false;
}

int level_parse(const char *name, bool for_run, enum level *out, struct error *err)
{
	if (for_run ? find(name, LEVEL_LANDLOCK, LEVEL_MICROVM, out)
	            : find(name, LEVEL_PROCESS, LEVEL_KUBERNETES, out))
		return 0;
	if (strcmp(name, level_name(LEVEL_KUBERNETES)) == 0)
		return error_set(err, -ENOTSUP,
		                 "the level 'kubernetes' is for `hutch serve` alone");
	return error_set(
		err, -ENOTSUP,
		"this version has no level '%s', only 'process', 'gvisor', 'microvm' and %s", name,
		for_run ? "'landlock'" : "'kubernetes' for a server");
}

int level_parse_for_template(const char *name, enum level *out, struct error *err)
{
	return find(name, LEVEL_PROCESS, LEVEL_MICROVM, out)
	               ? 0
	               : error_set(err, -ENOTSUP,
	                           "a template has no level '%s', only 'process', 'gvisor' and "
	                           "'microvm'",
	                           name);
}
