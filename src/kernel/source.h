/* Where a guest kernel comes from. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

struct kernel_source {
	char *image;   /* a vmlinuz, or an ELF file */
	char *modules; /* a folder; NULL if all that is needed is built in */
};

void kernel_source_done(struct kernel_source *source);
#define AUTO_KERNEL_SOURCE CLEANUP(kernel_source_done)

/* The best of those in /boot that the caller may read: one for clouds, or else the newest. */
bool kernel_source_find_installed(struct kernel_source *out);
/* Unpacks packages into an empty folder. */
int kernel_source_unpack(const struct strv *packages, const char *folder, struct kernel_source *out,
                         struct error *err);
/* Has apt fetch the distribution's packages into a folder, which needs no root. Adds their paths.
 */
int kernel_source_download(const char *folder, struct strv *packages, struct error *err);
