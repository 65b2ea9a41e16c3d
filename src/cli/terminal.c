#include "cli/terminal.h"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "channel/modes.h"

bool is_same_file(int a, int b)
{
	struct stat first, second;

	return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

/* However it was opened: `< /dev/tty` is another file. A master answers too, for its slave. */
static bool is_our_terminal(int fd)
{
	unsigned number;
	pid_t session;

	return ioctl(fd, TIOCGSID, &session) == 0 && ioctl(fd, TIOCGPTN, &number) < 0;
}

static unsigned stream_flag(int fd)
{
	return (unsigned)SPAWN_TERMINAL_IN << fd;
}

int terminal_init(struct terminal *terminal, struct error *err)
{
	int shown = isatty(STDOUT_FILENO)   ? STDOUT_FILENO
	            : isatty(STDERR_FILENO) ? STDERR_FILENO
	                                    : -1;

	*terminal = (struct terminal){ .fd = -1, .master_fd = -1 };
	/* A description of our own, so that making it not block affects nobody else. */
	if (is_our_terminal(shown >= 0 ? shown : STDIN_FILENO))
		terminal->fd = fd_open(AT_FDCWD, "/dev/tty", O_RDWR | O_NONBLOCK, 0);
	terminal->is_controlling = terminal->fd >= 0;
	if (!terminal->is_controlling)
		terminal->fd = shown;
	if (terminal->fd < 0)
		return 0;

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (terminal->is_controlling ? is_our_terminal(fd)
		                             : fd != STDIN_FILENO && is_same_file(fd, shown))
			terminal->streams |= stream_flag(fd);
	terminal->keyboard = (struct keyboard){
		.guard = &terminal->guard,
		.is_stdin = terminal->streams & SPAWN_TERMINAL_IN,
		.is_stdout = terminal->streams & SPAWN_TERMINAL_OUT,
	};

	int r = terminal_guard_start(&terminal->guard, terminal->fd);
	if (r < 0) {
		terminal->streams = 0;
		return error_sys(err, r, "cannot start the process that guards the terminal");
	}
	return 0;
}

void terminal_describe(struct terminal *terminal, struct buf *fields)
{
	struct keyboard *keyboard = &terminal->keyboard;
	struct winsize size;

	if (!terminal->streams)
		return;
	if (ioctl(terminal->fd, TIOCGWINSZ, &size) == 0) {
		field_add_number(fields, FIELD_ROWS, size.ws_row);
		field_add_number(fields, FIELD_COLUMNS, size.ws_col);
		field_add_number(fields, FIELD_WIDTH_PIXELS, size.ws_xpixel);
		field_add_number(fields, FIELD_HEIGHT_PIXELS, size.ws_ypixel);
	}
	keyboard->modes_are_guessed = terminal_is_in_background(terminal);
	if (tcgetattr(terminal->fd, &keyboard->first_modes) < 0)
		return;
	/* They may be those of a shell's line editor, and a stand-in cannot be corrected later. */
	if (keyboard->modes_are_guessed) {
		keyboard->first_modes.c_iflag |= ICRNL;
		keyboard->first_modes.c_lflag |= ICANON | ECHO;
	}
	field_add_modes(fields, &keyboard->first_modes);
}

static size_t on_output(struct relay *relay, char *bytes, size_t len)
{
	struct terminal *terminal = CONTAINER_OF(relay, struct terminal, screen);
	struct termios modes;
	size_t kept = 0;

	screen_modes_follow(&terminal->guard.changes->screen, (struct span){ bytes, len });
	if (tcgetattr(terminal->fd, &modes) < 0 ||
	    (modes.c_oflag & (OPOST | ONLCR)) != (OPOST | ONLCR))
		return len;
	/* The guest's terminal has added a return to each newline, and ours will add another. */
	for (size_t i = 0; i < len; i++)
		if (bytes[i] != '\r' || i + 1 == len || bytes[i + 1] != '\n')
			bytes[kept++] = bytes[i];
	return kept;
}

int terminal_connect(struct terminal *terminal, int master_fd)
{
	AUTO_CLOSE int fd = master_fd;
	unsigned number;

	if (!terminal->streams)
		return 0;
	/* It came from the agent, so it might be anything. */
	if (ioctl(fd, TIOCGPTN, &number) < 0)
		return -EPROTO;
	int reader_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (reader_fd < 0)
		return last_errno();
	terminal->master_fd = TAKE_FD(fd);
	terminal->screen.filter = on_output;
	relay_start(&terminal->screen, reader_fd, terminal->fd);
	/* It may have changed since it was described. */
	terminal_resize(terminal);
	return terminal->is_controlling ? keyboard_start(&terminal->keyboard, terminal->master_fd)
	                                : 0;
}

bool terminal_is_in_background(const struct terminal *terminal)
{
	pid_t foreground = terminal->is_controlling ? tcgetpgrp(terminal->fd) : -1;

	return foreground > 0 && foreground != getpgrp();
}

void terminal_resize(const struct terminal *terminal)
{
	struct winsize size;

	if (terminal->streams && ioctl(terminal->fd, TIOCGWINSZ, &size) == 0)
		ioctl(terminal->master_fd, TIOCSWINSZ, &size);
}

void terminal_leave(struct terminal *terminal)
{
	relay_catch_up(&terminal->screen, terminal->streams ? terminal->master_fd : -1);
	keyboard_give_back(&terminal->keyboard);
}

void terminal_release(struct terminal *terminal)
{
	if (!terminal->streams)
		return;
	keyboard_done(&terminal->keyboard);
	bool is_shown = relay_catch_up(&terminal->screen, terminal->master_fd);
	keyboard_give_back(&terminal->keyboard);
	if (is_shown)
		terminal_finish(terminal);
	terminal_guard_dismiss(&terminal->guard);
}

bool terminal_finish(struct terminal *terminal)
{
	bool is_whole = relay_finish(&terminal->screen);

	if (terminal->streams)
		terminal_guard_restore_screen(&terminal->guard);
	return is_whole;
}
