#include "base/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void *must(void *pointer)
{
	if (pointer)
		return pointer;
	fputs("hutch: out of memory\n", stderr);
	abort();
}

void *xalloc(size_t size)
{
	return must(calloc(1, MAX(size, 1)));
}

void *xresize(void *old, size_t count, size_t size)
{
	return must(reallocarray(old, MAX(count, 1), size));
}

char *xstrdup(const char *text)
{
	return must(strdup(text));
}

char *xformat(const char *format, ...)
{
	char *text = NULL;
	va_list args;

	va_start(args, format);
	int len = vasprintf(&text, format, args);
	va_end(args);
	return must(len < 0 ? NULL : text);
}
