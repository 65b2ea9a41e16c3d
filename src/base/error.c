#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void __attribute__((format(printf, 2, 0)))
append(struct error *err, const char *format, va_list args)
{
	size_t used = strlen(err->text);

	vsnprintf(err->text + used, sizeof(err->text) - used, format, args);
}

void error_append(struct error *err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	append(err, format, args);
	va_end(args);
}

void error_format(struct error *err, int code, bool explain, const char *format, ...)
{
	va_list args;

	err->code = code;
	err->text[0] = '\0';
	va_start(args, format);
	append(err, format, args);
	va_end(args);
	if (explain)
		error_append(err, ": %s", strerror(-code));
}

void error_prefix(struct error *err, const char *format, ...)
{
	struct error cause = *err;
	va_list args;

	err->text[0] = '\0';
	va_start(args, format);
	append(err, format, args);
	va_end(args);
	error_append(err, ": %s", cause.text);
}
