/* The Range header. */
#pragma once

#include "base/span.h"

#define RANGE_OPEN UINT64_MAX

struct byte_range {
	bool is_suffix;    /* the last `to` bytes */
	uint64_t from, to; /* inclusive; `to` may be RANGE_OPEN */
};

/* False unless it asks for exactly one well-formed range of bytes. Numbers fit an int64_t. */
bool range_parse(struct span header, struct byte_range *out);
