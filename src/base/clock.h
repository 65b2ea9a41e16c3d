/* Times. */
#pragma once

#include "base/macros.h"

struct time_text {
	char text[32];
};

/* RFC 3339, in UTC. */
struct time_text clock_format(uint64_t unix_ms);

uint64_t clock_monotonic_us(void);
uint64_t clock_unix_ns(void);

static inline uint64_t clock_monotonic_ms(void)
{
	return clock_monotonic_us() / 1000;
}

static inline uint64_t clock_unix_ms(void)
{
	return clock_unix_ns() / 1000000;
}
