/*
 * Between the importer and hutch-unpacker, which runs in the folder that it is to fill. It reads an
 * order and then the archive from stdin, and writes one report to stdout.
 */
#pragma once

#include "base/error.h"
#include "base/sha256.h"

/* The user namespace in which it is to be root. */
#define UNPACK_NAMESPACE_FD 3
#define UNPACK_PIPE_BYTES ((int)MIB)

struct unpack_amount {
	uint64_t bytes, entries;
};

struct unpack_order {
	struct unpack_amount most;
	bool has_range;
	/* A whole root, in which no name is a whiteout, as opposed to an image's layer. */
	bool is_whole;
};

struct unpack_report {
	struct error err;
	struct sha256_text diff_id; /* of the tar itself, without its compression */
	struct unpack_amount used;
	/* What could not be kept: owners beyond the range, and extended attributes. */
	uint64_t owners, attributes;
	/* Nonzero if the tree means something only together with lower layers: see settle.h. */
	uint8_t needs_settling;
};
