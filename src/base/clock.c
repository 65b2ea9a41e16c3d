#include "base/clock.h"

#include <stdio.h>
#include <time.h>

static uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t clock_monotonic_us(void)
{
	return clock_ns(CLOCK_MONOTONIC) / 1000;
}

uint64_t clock_unix_ns(void)
{
	return clock_ns(CLOCK_REALTIME);
}

struct time_text clock_format(uint64_t unix_ms)
{
	time_t seconds = (time_t)(unix_ms / 1000);
	struct time_text out;
	struct tm parts;
	size_t len = strftime(out.text, sizeof(out.text), "%FT%T", gmtime_r(&seconds, &parts));

	snprintf(out.text + len, sizeof(out.text) - len, ".%03uZ", (unsigned)(unix_ms % 1000));
	return out;
}
