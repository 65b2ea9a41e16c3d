/* One line on a terminal's stderr, which shows once work has taken a moment. */
#pragma once

#include "base/macros.h"

void progress_begin(const char *format, ...) PRINTF(1);
/* Of the whole work. `total` is 0 if it is not known. */
void progress_count(uint64_t bytes, uint64_t total);
void progress_tick(void);
/* Clears the line. It comes back at the next tick, unless it has been ended. */
void progress_hide(void);
void progress_end(void);
