/* hutch's own words, on stderr. */
#pragma once

#include "base/macros.h"

/* Writes one line. Control bytes are escaped, so text from a guest cannot forge another. */
void log_line(const char *format, ...) PRINTF(1);
