/* What a terminal does for Ctrl-C and its like, for the kernel of gVisor, which may do nothing. */
#pragma once

#include "base/span.h"

/* How many of these typed bytes come before the first that stands for a signal. */
size_t keys_count_plain(int terminal_fd, struct span typed);
/* Echoes such a byte, and returns its signal. `terminal_fd` is not the master. */
int keys_press(int terminal_fd, char key);
