#include "cli/doctor_checks.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"

void checks_add(struct checks *checks, const char *name, enum check_status status, const char *cure,
                const char *format, ...)
{
	char detail[2 * sizeof(struct error)];
	va_list args;

	va_start(args, format);
	vsnprintf(detail, sizeof(detail), format, args);
	va_end(args);
	APPEND(checks->items, checks->count) =
		(struct check){ name, status, xstrdup(detail), cure ? xstrdup(cure) : NULL };
}

const struct check *checks_find(const struct checks *checks, const char *name)
{
	for (size_t i = 0; i < checks->count; i++)
		if (strcmp(checks->items[i].name, name) == 0)
			return &checks->items[i];
	return NULL;
}

void checks_done(struct checks *checks)
{
	for (size_t i = 0; i < checks->count; i++) {
		free(checks->items[i].detail);
		free(checks->items[i].cure);
		strv_done(&checks->items[i].unenforced);
	}
	free(checks->items);
}
