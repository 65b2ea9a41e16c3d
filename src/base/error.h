/* A failure, described where it happens and printed once, at the top. */
#pragma once

#include "base/macros.h"

struct error {
	int code; /* a negative errno, or 0 */
	char text[1020];
};

void error_format(struct error *err, int code, bool explain, const char *format, ...) PRINTF(4);
void error_prefix(struct error *err, const char *format, ...) PRINTF(2);
void error_append(struct error *err, const char *format, ...) PRINTF(2);

#define ERROR_RETURN_(err, code, explain, ...)                                                     \
	__extension__({                                                                            \
		int code_ = (code);                                                                \
		error_format(err, code_, explain, __VA_ARGS__);                                    \
		code_ < 0 ? code_ : -EIO;                                                          \
	})

/* Each evaluates to the code. The text stands alone, or is followed by the code's meaning. */
#define error_set(err, code, ...) ERROR_RETURN_(err, code, false, __VA_ARGS__)
#define error_sys(err, code, ...) ERROR_RETURN_(err, code, true, __VA_ARGS__)
#define error_errno(err, ...) ERROR_RETURN_(err, last_errno(), true, __VA_ARGS__)
