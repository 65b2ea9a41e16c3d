/* What a fuzz target is, to libFuzzer and to replay.c. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "base/span.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require_at(bool holds, const char *text, const char *file, int line)
{
	if (holds)
		return;
	fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, text);
	abort();
}

/* For what must be true of every input. Unlike assert(), it is never compiled out. */
#define REQUIRE(condition) require_at(condition, #condition, __FILE__, __LINE__)
