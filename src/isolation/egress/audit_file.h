/* The audit trail on disk: two files, each of a bounded size. */
#pragma once

#include "base/error.h"
#include "base/span.h"

struct audit_file {
	const char *path;   /* NULL if there is no trail */
	const char *tenant; /* may be NULL; it is added to each line here, not by the gateway */
	int fd;
	bool complained;
};

/* `path` has no link in it, or is in /dev. It is opened now only if `at_once`. */
int audit_file_init(struct audit_file *file, const char *path, bool at_once, struct error *err);
void audit_file_add(struct audit_file *file, struct span lines);
void audit_file_done(struct audit_file *file);
