/* Creates what one entry of an archive describes. Failures are negative errnos. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "importer/unpack/protocol.h"

/* The archive could not be read, and libarchive knows why. */
#define ENTRY_UNREADABLE (-EBADMSG)

struct entry {
	struct archive *archive;
	struct archive_entry *header;
	const struct unpack_order *order;
	struct unpack_report *report;
	int root_fd, dir_fd;
	const char *name;
	const char *link_path; /* for a hard link: a plain path beneath the root */
};

/* Gives -EEXIST if something that is not a folder like itself is in the way. */
int entry_create(const struct entry *entry);
