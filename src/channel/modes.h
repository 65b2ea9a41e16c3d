/*
 * A terminal's modes as a field: its input, output and local flags, then its special characters.
 * And what else is asked of a guest's terminal by whoever types at it.
 */
#pragma once

#include <termios.h>

#include "channel/frame.h"

void field_add_modes(struct buf *out, const struct termios *modes);
/* Leaves the rest of `modes` as it is. False if there is no such field. */
bool field_modes(struct span fields, struct termios *modes);
/* In those parts. */
bool modes_equal(const struct termios *a, const struct termios *b);

/* Is a job of the command's own in the foreground? */
bool terminal_has_inner_job(int master_fd);
/* Does a read wait on it? `slave_fd` must not block. */
bool terminal_is_being_read(int slave_fd);
/* Turns its echo off, if it has these modes. Else returns false. */
bool terminal_hush(int slave_fd, const struct termios *modes);
/* Once it has taken in what was typed: undoes that, unless its modes have been changed since. */
void terminal_unhush(int slave_fd, const struct termios *modes);
