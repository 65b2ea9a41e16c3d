#include "cli/keyboard.h"

#include <limits.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "channel/modes.h"

#define LINE_MAX_BYTES (4 * KIB)
/* Beyond this we stop reading, until the guest does. */
#define PENDING_MAX (64 * KIB)
#define QUITS_TO_END 3
#define QUITS_WITHIN_MS 2000

static bool is_readable(int fd)
{
	struct pollfd state = { .fd = fd, .events = POLLIN };

	return poll(&state, 1, 0) > 0 && state.revents == POLLIN;
}

static void flush(struct keyboard *keyboard)
{
	struct span pending = buf_span(&keyboard->pending);
	ssize_t len = pending.len ? write(keyboard->room.fd, pending.data, pending.len) : 0;

	if (len > 0 || (len < 0 && errno != EAGAIN))
		buf_consume(&keyboard->pending, len > 0 ? (size_t)len : pending.len);
	watch_set(&keyboard->room, buf_len(&keyboard->pending) > 0 ? EPOLLOUT : 0);
	watch_set(&keyboard->keys,
	          keyboard->taken && buf_len(&keyboard->pending) < PENDING_MAX ? EPOLLIN : 0);
}

static void on_room(struct watch *watch, uint32_t events)
{
	struct keyboard *keyboard = CONTAINER_OF(watch, struct keyboard, room);

	if (events & EPOLLHUP)
		buf_done(&keyboard->pending);
	flush(keyboard);
}

/* The key itself, or what stands for it in kitty's keyboard protocol or in xterm's. */
static bool take_quit(struct span *keys)
{
	return span_take_prefix(keys, "\034") || span_take_prefix(keys, "\033[92;5u") ||
	       span_take_prefix(keys, "\033[27;5;92~");
}

/* Only keys that came by themselves count, so that pasted text cannot end a run. */
static bool insists(struct keyboard *keyboard, struct span keys)
{
	uint64_t now_ms = clock_monotonic_ms();

	if (keyboard->quits == 0 || now_ms - keyboard->first_quit_ms > QUITS_WITHIN_MS) {
		keyboard->quits = 0;
		keyboard->first_quit_ms = now_ms;
	}
	while (take_quit(&keys))
		keyboard->quits++;
	if (keys.len > 0)
		keyboard->quits = 0;
	return keyboard->quits >= QUITS_TO_END;
}

static void on_keys(struct watch *watch, uint32_t events)
{
	struct keyboard *keyboard = CONTAINER_OF(watch, struct keyboard, keys);
	char keys[LINE_MAX_BYTES];
	ssize_t len = read(watch->fd, keys, sizeof(keys));

	if (len < 0 && errno == EAGAIN)
		return;
	/* The terminal has hung up, or is another job's. */
	if (len <= 0) {
		keyboard_give_back(keyboard);
		return;
	}
	keyboard->interrupted = (cc_t)keys[len - 1] == keyboard->first_modes.c_cc[VINTR];
	buf_add(&keyboard->pending, (struct span){ keys, (size_t)len });
	flush(keyboard);
	if (insists(keyboard, (struct span){ keys, (size_t)len }))
		keyboard->insisted(keyboard);
}

int keyboard_start(struct keyboard *keyboard, int master_fd)
{
	AUTO_CLOSE int keys_fd = fcntl(keyboard->guard->fd, F_DUPFD_CLOEXEC, 0);
	AUTO_CLOSE int room_fd = fcntl(master_fd, F_DUPFD_CLOEXEC, 0);

	if (keys_fd < 0 || room_fd < 0)
		return last_errno();
	watch_start(&keyboard->keys, TAKE_FD(keys_fd), 0, on_keys);
	watch_start(&keyboard->room, TAKE_FD(room_fd), 0, on_room);
	return 0;
}

/* From a terminal that edits lines. One that was ended by Ctrl-D gets that key back. */
static bool read_line(struct keyboard *keyboard)
{
	char line[LINE_MAX_BYTES];
	ssize_t len = read(keyboard->keys.fd, line, sizeof(line));

	if (len < 0)
		return false;
	buf_add(&keyboard->pending, (struct span){ line, (size_t)len });
	if (len == 0 || line[len - 1] != '\n')
		buf_add_u8(&keyboard->pending, keyboard->first_modes.c_cc[VEOF]);
	return true;
}

static bool has_local_modes(int fd, tcflag_t wanted)
{
	struct termios modes;

	return tcgetattr(fd, &modes) == 0 && (modes.c_lflag & wanted) == wanted;
}

static void take(struct keyboard *keyboard)
{
	/* Going raw would turn a Ctrl-D that was typed ahead into a NUL. */
	while (is_readable(keyboard->keys.fd) && has_local_modes(keyboard->keys.fd, ICANON) &&
	       buf_len(&keyboard->pending) < PENDING_MAX && read_line(keyboard))
		;
	keyboard->taken = terminal_guard_make_raw(keyboard->guard, !keyboard->is_stdout) == 0;
	flush(keyboard);
}

void keyboard_give_back(struct keyboard *keyboard)
{
	if (!TAKE(keyboard->taken, false))
		return;
	watch_set(&keyboard->keys, 0);
	terminal_guard_restore_modes(keyboard->guard);
}

static bool is_wanted(const struct keyboard *keyboard)
{
	struct termios modes;

	if (keyboard->is_stdin && keyboard->is_stdout)
		return true;
	return tcgetattr(keyboard->room.fd, &modes) == 0 &&
	       (!modes_equal(&modes, &keyboard->first_modes) ||
	        terminal_has_inner_job(keyboard->room.fd));
}

/* The user's terminal has echoed it already. */
static void pass_line_quietly(struct keyboard *keyboard, int slave_fd)
{
	if (!terminal_hush(slave_fd, &keyboard->first_modes))
		return;
	if (read_line(keyboard))
		flush(keyboard);
	terminal_unhush(slave_fd, &keyboard->first_modes);
}

/* Without those modes, a pager or a prompt for a password has the terminal. */
static void offer_line(struct keyboard *keyboard)
{
	bool waits =
		is_readable(keyboard->keys.fd) && has_local_modes(keyboard->keys.fd, ICANON | ECHO);

	/* Another program that was waiting for it has had it by the second look. */
	if (!TAKE(keyboard->line_waited, waits) || !waits)
		return;
	AUTO_CLOSE int slave_fd =
		ioctl(keyboard->room.fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
	if (slave_fd < 0 || is_readable(slave_fd))
		return;
	if (keyboard->is_stdin || terminal_is_being_read(slave_fd))
		pass_line_quietly(keyboard, slave_fd);
}

/* A shell gives a job the terminal's usual modes only as it brings the job forward. */
static void correct_first_modes(struct keyboard *keyboard)
{
	struct termios theirs, ours;

	if (tcgetattr(keyboard->room.fd, &theirs) == 0 &&
	    modes_equal(&theirs, &keyboard->first_modes) &&
	    tcgetattr(keyboard->keys.fd, &ours) == 0 &&
	    tcsetattr(keyboard->room.fd, TCSANOW, &ours) == 0)
		keyboard->first_modes = ours;
}

bool keyboard_update(struct keyboard *keyboard, bool in_background)
{
	if (!watch_active(&keyboard->keys))
		return false;
	if (in_background) {
		keyboard_give_back(keyboard);
		return true;
	}
	if (TAKE(keyboard->modes_are_guessed, false))
		correct_first_modes(keyboard);
	if (!is_wanted(keyboard)) {
		keyboard_give_back(keyboard);
		offer_line(keyboard);
	} else if (!keyboard->taken) {
		take(keyboard);
	}
	return !keyboard->is_stdin || !keyboard->is_stdout;
}

void keyboard_done(struct keyboard *keyboard)
{
	watch_close(&keyboard->keys);
	watch_close(&keyboard->room);
	buf_done(&keyboard->pending);
}
