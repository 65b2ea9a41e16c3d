/* Output that is exact in a pipe, and on a terminal shows a guest's bytes without obeying them. */
#pragma once

#include "base/buf.h"

enum tone {
	TONE_PLAIN,
	TONE_HEADING,
	TONE_HUNK,
	TONE_OLD,
	TONE_NEW,
	TONE_WARNING,
};

struct printer {
	int fd; /* if negative, all stays in `pending` */
	bool escapes, colours;
	struct buf pending;
	int failure;
};

void printer_init(struct printer *printer, int fd);
/* The parts are joined, and a line break is added. */
void printer_line(struct printer *printer, enum tone tone, struct span head, struct span tail);
void printer_format(struct printer *printer, enum tone tone, const char *format, ...) PRINTF(3);
/* Returns the first failure to write. */
int printer_flush(struct printer *printer);

/* As git writes a path: bare, or in quotes with C's escapes. On the heap. */
char *printer_quote(const char *prefix, const char *path);
