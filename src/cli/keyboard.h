/*
 * Carries keys from the user's terminal to the guest's. While we have *taken* the keyboard, the
 * user's terminal is raw, and the guest's does the echoing, the editing and the signals.
 *
 * In a pipeline the keyboard may be another program's, as with `| less`. There we take it only
 * while the guest shows that it wants it, by changing its terminal's modes or foreground job.
 * Otherwise we pass on whole lines that nobody else has read.
 */
#pragma once

#include "base/loop.h"
#include "cli/terminal_guard.h"

struct keyboard {
	struct terminal_guard *guard;
	bool is_stdin, is_stdout;
	struct termios first_modes; /* of the guest's terminal */
	bool modes_are_guessed;     /* they were read while the terminal was another job's */
	/* The user has pressed Ctrl-\ three times. */
	void (*insisted)(struct keyboard *keyboard);

	struct watch keys, room; /* the user's terminal, and the guest's master */
	struct buf pending;
	bool taken, line_waited;
	bool interrupted; /* the last key was Ctrl-C */
	unsigned quits;
	uint64_t first_quit_ms;
};

/* The guard's terminal must be our controlling one. Neither descriptor may block. */
int keyboard_start(struct keyboard *keyboard, int master_fd);
/* Takes it or leaves it, as is right now. True if that must be asked again before long. */
bool keyboard_update(struct keyboard *keyboard, bool in_background);
/* Until the next update. These two are harmless on one that was never started. */
void keyboard_give_back(struct keyboard *keyboard);
/* Reads no more, and leaves the modes as they are. */
void keyboard_done(struct keyboard *keyboard);
