/* hutch's own words, on stderr. */
#pragma once

#include "base/macros.h"

/* Writes one line. Control bytes are escaped, so text from a guest cannot forge another. */
void log_line(const char *format, ...) PRINTF(1);

/* For a log that programs read. From then on it gets every line, and these events besides. */
typedef void log_sink(const char *sandbox, const char *tenant, const char *text);
void log_divert(log_sink *sink);
void log_event(const char *sandbox, const char *tenant, const char *text);
