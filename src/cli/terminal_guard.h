/*
 * What we and the guest have changed about the user's terminal, and how to undo it. The record is
 * shared with a small process that does so if we crash or are killed.
 */
#pragma once

#include <sys/types.h>
#include <termios.h>

#include "cli/screen_modes.h"

struct terminal_guard {
	int fd; /* borrowed */
	struct terminal_changes {
		bool is_raw;
		struct termios before, raw;
		struct screen_modes screen;
	} * changes;
	pid_t pid;
	int life_fd;
};

/* Before any thread is started. */
int terminal_guard_start(struct terminal_guard *guard, int fd);
/* With `keeps_newlines`, what other programs write to the terminal still looks right. */
int terminal_guard_make_raw(struct terminal_guard *guard, bool keeps_newlines);
void terminal_guard_restore_modes(struct terminal_guard *guard);
/* Nothing more of the guest's may be on its way to the terminal. */
void terminal_guard_restore_screen(struct terminal_guard *guard);
/* Ends the process. The calls above still work. */
void terminal_guard_dismiss(struct terminal_guard *guard);
