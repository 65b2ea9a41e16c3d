/* Says on stderr how far an import is: on a terminal in one line that is redrawn, else seldom. */
#pragma once

#include "base/macros.h"

struct progress {
	const char *subject;
	bool is_quiet, is_drawn;
	uint64_t last_ms;
};

/* `total_bytes` is 0 if it is not known. */
void progress_show(struct progress *progress, uint64_t done_bytes, uint64_t total_bytes);
/* Takes the line off the terminal. */
void progress_clear(struct progress *progress);
