/* A kernel runs the guest's code, so each of its events is checked before a client sees it. */
#pragma once

#include "base/buf.h"

#define EVENT_MAX (32 * MIB)
/* Python's parser, for one, fails beyond some depth, and on an integer of more digits. */
#define EVENT_DEPTH_MAX 100
#define EVENT_NUMBER_MAX 4300

enum event_type {
	EVENT_MALFORMED,
	EVENT_COUNT,
	EVENT_RESULT,
	EVENT_ERROR,
};

/*
 * The line must be a JSON object in compact ASCII, with "type" first and only the members of that
 * type. If so, adds it to `out` without a newline, and with the `note`, if any, after an error's
 * value. If not, `out` is of no use.
 */
enum event_type event_copy(struct span line, const char *note, struct buf *out);
/* Of a line that has passed that: a member's value, as JSON. Its data is NULL if it is absent. */
struct span event_member(struct span line, enum event_type type, const char *name);
