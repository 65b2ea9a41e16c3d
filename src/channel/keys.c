#include "channel/keys.h"

#include <poll.h>
#include <signal.h>
#include <termios.h>
#include <unistd.h>

#include "base/fd.h"

static int signal_of(const struct termios *modes, char key)
{
	static const struct {
		int index, signal;
	} keys[] = { { VINTR, SIGINT }, { VQUIT, SIGQUIT }, { VSUSP, SIGTSTP } };

	ARRAY_EACH(known, keys) {
		if (key != _POSIX_VDISABLE && modes->c_cc[known->index] == (cc_t)key)
			return known->signal;
	}
	return 0;
}

size_t keys_count_plain(int terminal_fd, struct span typed)
{
	struct termios modes;
	size_t count = 0;

	if (tcgetattr(terminal_fd, &modes) < 0 || !(modes.c_lflag & ISIG))
		return typed.len;
	while (count < typed.len && !signal_of(&modes, typed.data[count]))
		count++;
	return count;
}

int keys_press(int terminal_fd, char key)
{
	struct pollfd room = { .fd = terminal_fd, .events = POLLOUT };
	struct termios modes;

	if (tcgetattr(terminal_fd, &modes) < 0)
		return 0;
	/* The guest shares this descriptor, so it blocks. */
	if (modes.c_lflag & ECHO && poll(&room, 1, 0) > 0)
		fd_write_all(terminal_fd, (struct span){ (char[]){ '^', (char)(key ^ 0x40) }, 2 });
	return signal_of(&modes, key);
}
