/*
 * How the files of a COPY travel into a sandbox: a row of entries, each a header, a path and
 * `size` bytes. Both ends are of one installation, and nothing is kept in this form.
 */
#pragma once

#include "base/macros.h"

enum entry_kind {
	ENTRY_END = 1,
	/* A source. The entries that follow a folder have paths relative to it. */
	ENTRY_SOURCE_FOLDER,
	ENTRY_SOURCE_FILE,
	ENTRY_SOURCE_LINK,

	ENTRY_FOLDER,
	ENTRY_FILE,
	ENTRY_SYMLINK,
	ENTRY_HARD_LINK, /* its bytes are an earlier entry's path */
	ENTRY_FIFO,
};

struct entry {
	uint16_t kind, mode;
	uint32_t path_len;
	uint32_t uid, gid;
	uint64_t size;
	int64_t modified_s, modified_ns; /* last, as they are no part of a step's identity */
};
