/* Compressed files and Debian packages. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#define KERNEL_FILE_MAX (2 * GIB) /* an ELF file may have its debugging symbols */

/* gzip, lz4, xz, zstd and the like; what is not compressed is copied. `what` is for errors. */
int unpack_bytes(struct span packed, const char *what, struct buf *out, struct error *err);
/*
 * Puts a package's "vmlinuz", "modules.builtin" and modules, without their folders, in a folder.
 * It need not have any of them.
 */
int unpack_package(const char *package, int folder_fd, struct error *err);
