/*
 * A terminal's master. The host gets that of another terminal, which is raw, and whose size is
 * watched.
 *
 * Where a run shares the user's terminal with the rest of a pipeline, the host takes the keyboard
 * only while the modes of the master that it holds have been changed (cli/keyboard.c). Until then
 * it passes whole lines, which the user's terminal has echoed. So there the stand-in keeps the
 * first modes for as long as the guest's terminal is *calm*.
 *
 * gVisor's terminals may send no signals, so there the agent is asked to.
 */
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "channel/keys.h"
#include "channel/modes.h"
#include "link/passed.h"

/* No event tells of a new size, or of new modes. */
#define LOOK_EVERY_MS 50
/* More than a terminal holds. It does not say how much is on its way to its master. */
#define FLUSH_MAX (256 * KIB)

struct passed_terminal {
	struct tunnel *tunnel;
	struct timer look;
	struct termios first_modes;
	struct winsize size;
	bool is_stdin, is_shared, is_calm;
	/* Inside. */
	bool is_gvisors;
	uint32_t channel;
	uint64_t pid;
	int owed_signal;
};

static void on_gone(struct tunnel *tunnel)
{
	struct passed_terminal *terminal = tunnel->state;

	timer_stop(&terminal->look);
	free(terminal);
}

static struct passed_terminal *begin(struct tunnel *tunnel, const struct tunnel_ops *ops,
                                     struct span fields)
{
	struct passed_terminal *terminal = NEW(struct passed_terminal);
	uint64_t flags = field_number(fields, FIELD_FLAGS, 0);

	terminal->tunnel = tunnel;
	terminal->is_stdin = flags & SPAWN_TERMINAL_IN;
	terminal->is_calm = terminal->is_shared =
		tcgetattr(tunnel->watch.fd, &terminal->first_modes) == 0 &&
		field_modes(fields, &terminal->first_modes) &&
		!(terminal->is_stdin && flags & SPAWN_TERMINAL_OUT);
	tunnel->ops = ops;
	tunnel->state = terminal;
	return terminal;
}

static int open_slave(int master_fd)
{
	return ioctl(master_fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
}

/* Inside. */

static bool is_calm(const struct passed_terminal *terminal)
{
	int master_fd = terminal->tunnel->watch.fd;
	struct termios modes;

	if (tcgetattr(master_fd, &modes) < 0 || !modes_equal(&modes, &terminal->first_modes) ||
	    terminal_has_inner_job(master_fd))
		return false;

	AUTO_CLOSE int slave_fd = terminal->is_stdin ? -1 : open_slave(master_fd);
	return slave_fd < 0 || !terminal_is_being_read(slave_fd);
}

static void on_look_at_modes(struct timer *timer)
{
	struct passed_terminal *terminal = CONTAINER_OF(timer, struct passed_terminal, look);
	AUTO_BUF struct buf fields = { 0 };

	timer_start(timer, LOOK_EVERY_MS, on_look_at_modes);
	if (is_calm(terminal) == terminal->is_calm)
		return;
	terminal->is_calm = !terminal->is_calm;
	field_add_number(&fields, PASSED_CALM, terminal->is_calm);
	tunnel_note(terminal->tunnel, &fields);
}

static bool signal_foreground(const struct passed_terminal *terminal, int signal)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_number(&fields, FIELD_PID, terminal->pid);
	field_add_number(&fields, FIELD_SIGNAL, (uint64_t)signal);
	field_add_number(&fields, FIELD_FLAGS, SPAWN_TO_FOREGROUND);
	return relay_ask(terminal->tunnel->carrier, terminal->channel, FRAME_SIGNAL,
	                 buf_span(&fields));
}

static int press(int master_fd, char key)
{
	unsigned number;
	char path[32];

	if (ioctl(master_fd, TIOCGPTN, &number) < 0)
		return 0;
	snprintf(path, sizeof(path), "/dev/pts/%u", number);

	AUTO_CLOSE int slave_fd =
		fd_open(AT_FDCWD, path, O_RDWR | O_NOCTTY | O_NONBLOCK | O_NOFOLLOW, 0);
	return keys_press(slave_fd, key);
}

static ssize_t write_plain_keys(struct tunnel *tunnel, struct span keys)
{
	struct passed_terminal *terminal = tunnel->state;
	AUTO_CLOSE int slave_fd = terminal->is_calm ? open_slave(tunnel->watch.fd) : -1;
	/* gVisor gives no slave that way, but takes keys in at once. */
	int fd = slave_fd >= 0 ? slave_fd : tunnel->watch.fd;
	bool is_hushed = terminal->is_calm && terminal_hush(fd, &terminal->first_modes);
	ssize_t len = write(tunnel->watch.fd, keys.data, keys.len);

	len = len < 0 ? last_errno() : len;
	if (is_hushed)
		terminal_unhush(fd, &terminal->first_modes);
	return len;
}

static ssize_t write_keys(struct tunnel *tunnel, struct span keys)
{
	struct passed_terminal *terminal = tunnel->state;
	size_t plain = terminal->is_gvisors ? keys_count_plain(tunnel->watch.fd, keys) : keys.len;

	if (!terminal->owed_signal && plain > 0)
		return write_plain_keys(tunnel, span_head(keys, plain));
	if (!terminal->owed_signal)
		terminal->owed_signal = press(tunnel->watch.fd, keys.data[0]);
	if (!signal_foreground(terminal, terminal->owed_signal))
		return -EAGAIN;
	terminal->owed_signal = 0;
	return 1;
}

static int on_size(struct tunnel *tunnel, struct span fields)
{
	struct passed_terminal *terminal = tunnel->state;
	struct winsize size;
	struct span value;

	if (!field_find(fields, PASSED_WINDOW, &value) || value.len != sizeof(size))
		return -EPROTO;
	memcpy(&size, value.data, sizeof(size));
	ioctl(tunnel->watch.fd, TIOCGWINSZ, &terminal->size);
	ioctl(tunnel->watch.fd, TIOCSWINSZ, &size);
	if (terminal->is_gvisors && memcmp(&size, &terminal->size, sizeof(size)) != 0)
		signal_foreground(terminal, SIGWINCH);
	return 0;
}

void terminal_begin(struct tunnel *tunnel, struct span fields, uint32_t channel, uint64_t pid)
{
	static const struct tunnel_ops ops = { NULL, write_keys, on_size, on_gone };
	struct passed_terminal *terminal = begin(tunnel, &ops, fields);
	AUTO_CLOSE int slave_fd = open_slave(tunnel->watch.fd);

	terminal->is_gvisors = slave_fd < 0 && errno == ENOTTY;
	terminal->channel = channel;
	terminal->pid = pid;
	if (terminal->is_shared)
		timer_start(&terminal->look, 0, on_look_at_modes);
}

void terminal_flush(struct tunnel *tunnel)
{
	tunnel_flush(tunnel, FLUSH_MAX);
}

/* Outside. */

static void follow_size(struct passed_terminal *terminal)
{
	AUTO_BUF struct buf fields = { 0 };
	struct winsize size;

	if (ioctl(terminal->tunnel->watch.fd, TIOCGWINSZ, &size) < 0 ||
	    memcmp(&size, &terminal->size, sizeof(size)) == 0)
		return;
	terminal->size = size;
	field_add(&fields, PASSED_WINDOW, (struct span){ (char *)&size, sizeof(size) });
	tunnel_note(terminal->tunnel, &fields);
}

static void on_look_at_size(struct timer *timer)
{
	timer_start(timer, LOOK_EVERY_MS, on_look_at_size);
	follow_size(CONTAINER_OF(timer, struct passed_terminal, look));
}

static ssize_t read_keys(struct tunnel *tunnel, char *keys, size_t most)
{
	struct passed_terminal *terminal = tunnel->state;
	bool edits_lines = terminal->is_calm && terminal->first_modes.c_lflag & ICANON;
	ssize_t len = read(tunnel->watch.fd, keys, most);
	struct pollfd state = { .fd = tunnel->watch.fd };

	if (len < 0)
		return last_errno();
	/* What is typed after a resize must find the new size. */
	follow_size(terminal);
	if (len == 0 && poll(&state, 1, 0) > 0)
		return 0;
	/* A line that was ended by Ctrl-D gets that key back. */
	if (edits_lines && (size_t)len < most && (len == 0 || keys[len - 1] != '\n'))
		keys[len++] = (char)terminal->first_modes.c_cc[VEOF];
	return len > 0 ? len : -EAGAIN;
}

static ssize_t write_screen(struct tunnel *tunnel, struct span bytes)
{
	struct passed_terminal *terminal = tunnel->state;
	size_t skipped = 0;

	/* The guest's terminal has added a return to each newline, and this one will again. */
	if (terminal->is_calm &&
	    (terminal->first_modes.c_oflag & (OPOST | ONLCR)) == (OPOST | ONLCR)) {
		skipped = span_equal(span_head(bytes, 2), SPAN("\r\n"));
		bytes = span_after(bytes, skipped);
		bytes = span_head(bytes, span_find(bytes, SPAN("\r\n")));
	}

	ssize_t len = write(tunnel->watch.fd, bytes.data, bytes.len);
	return len < 0 ? last_errno() : len + (ssize_t)skipped;
}

static int follow_modes(const struct passed_terminal *terminal)
{
	struct termios modes = terminal->first_modes;

	if (!terminal->is_calm)
		cfmakeraw(&modes);
	return tcsetattr(terminal->tunnel->watch.fd, TCSANOW, &modes) < 0 ? last_errno() : 0;
}

static int on_calm(struct tunnel *tunnel, struct span fields)
{
	struct passed_terminal *terminal = tunnel->state;

	if (!terminal->is_shared)
		return -EPROTO;
	terminal->is_calm = field_number(fields, PASSED_CALM, 0);
	follow_modes(terminal);
	return 0;
}

int terminal_stand_in(struct tunnel *tunnel, struct span fields, int *far_fd)
{
	static const struct tunnel_ops ops = { read_keys, write_screen, on_calm, on_gone };
	AUTO_CLOSE int master_fd = fd_open(AT_FDCWD, "/dev/ptmx", O_RDWR, 0);
	int locked = 0, slave_fd = -1;

	if (ioctl(master_fd, TIOCSPTLCK, &locked) < 0 || (slave_fd = open_slave(master_fd)) < 0)
		return last_errno();
	tunnel_join(tunnel, slave_fd);

	struct passed_terminal *terminal = begin(tunnel, &ops, fields);
	int r = follow_modes(terminal);
	if (r < 0)
		return r;
	timer_start(&terminal->look, LOOK_EVERY_MS, on_look_at_size);
	*far_fd = TAKE_FD(master_fd);
	return 0;
}
