/* A terminal's modes as a field: its input, output and local flags, then its special characters. */
#pragma once

#include <termios.h>

#include "channel/frame.h"

void field_add_modes(struct buf *out, const struct termios *modes);
/* Leaves the rest of `modes` as it is. False if there is no such field. */
bool field_modes(struct span fields, struct termios *modes);
/* In those parts. */
bool modes_equal(const struct termios *a, const struct termios *b);
