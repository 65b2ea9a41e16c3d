/* The user's terminal, and the guest's own that stands in for it. */
#pragma once

#include "base/error.h"
#include "channel/frame.h"
#include "cli/keyboard.h"
#include "cli/relay.h"

/* A zeroed one stands for none, and the calls below then do nothing. */
struct terminal {
	unsigned streams; /* SPAWN_TERMINAL_* */
	bool is_controlling;
	int fd, master_fd;
	struct terminal_guard guard;
	struct keyboard keyboard;
	struct relay screen;
};

/* Finds which of stdin, stdout and stderr are the user's terminal. Before any thread is started. */
int terminal_init(struct terminal *terminal, struct error *err);
/* Adds its size and modes to a SPAWN request. */
void terminal_describe(struct terminal *terminal, struct buf *fields);
/* Takes over `master_fd`. The keyboard waits for its first update. */
int terminal_connect(struct terminal *terminal, int master_fd);
bool terminal_is_in_background(const struct terminal *terminal);
void terminal_resize(const struct terminal *terminal);
/* Before we stop: shows what the guest has written, and gives the keyboard back. */
void terminal_leave(struct terminal *terminal);
/* Once the guest is gone: restores it as far as is possible without a long wait. */
void terminal_release(struct terminal *terminal);
/* Waits for the rest. False if output was lost. */
bool terminal_finish(struct terminal *terminal);

bool is_same_file(int a, int b);
