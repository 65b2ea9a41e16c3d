#include "channel/modes.h"

#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"

/* The characters that the kernel keeps. libc has room for more, and leaves them undefined. */
#define CHARACTERS (VEOL2 + 1)

void field_add_modes(struct buf *out, const struct termios *modes)
{
	AUTO_BUF struct buf value = { 0 };

	buf_add_be32(&value, modes->c_iflag);
	buf_add_be32(&value, modes->c_oflag);
	buf_add_be32(&value, modes->c_lflag);
	buf_add(&value, (struct span){ (const char *)modes->c_cc, CHARACTERS });
	field_add(out, FIELD_MODES, buf_span(&value));
}

bool field_modes(struct span fields, struct termios *modes)
{
	struct span value, characters;
	uint32_t input, output, local;

	if (!field_find(fields, FIELD_MODES, &value) || !span_take_be32(&value, &input) ||
	    !span_take_be32(&value, &output) || !span_take_be32(&value, &local) ||
	    !span_take(&value, CHARACTERS, &characters))
		return false;
	modes->c_iflag = input;
	modes->c_oflag = output;
	modes->c_lflag = local;
	memcpy(modes->c_cc, characters.data, CHARACTERS);
	return true;
}

bool modes_equal(const struct termios *a, const struct termios *b)
{
	return a->c_iflag == b->c_iflag && a->c_oflag == b->c_oflag && a->c_lflag == b->c_lflag &&
	       memcmp(a->c_cc, b->c_cc, CHARACTERS) == 0;
}

/* The command's own group is led by a child of the session's leader. */
bool terminal_has_inner_job(int master_fd)
{
	pid_t group = tcgetpgrp(master_fd), session = 0;
	uint64_t parent;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/status", group);
	return ioctl(master_fd, TIOCGSID, &session) == 0 && group != session &&
	       file_read_number(AT_FDCWD, path, "PPid:", &parent) && parent != (uint64_t)session;
}

/* Even a read of nothing is refused while another is waiting, as on /dev/tty. */
bool terminal_is_being_read(int slave_fd)
{
	return read(slave_fd, &(char){ 0 }, 0) < 0 && errno == EAGAIN;
}

static bool replace_local_modes(int fd, struct termios expected, tcflag_t from, tcflag_t to)
{
	struct termios modes;

	expected.c_lflag = from;
	if (tcgetattr(fd, &modes) < 0 || !modes_equal(&modes, &expected))
		return false;
	modes.c_lflag = to;
	return tcsetattr(fd, TCSANOW, &modes) == 0;
}

bool terminal_hush(int slave_fd, const struct termios *modes)
{
	return replace_local_modes(slave_fd, *modes, modes->c_lflag,
	                           modes->c_lflag & ~(tcflag_t)ECHO);
}

void terminal_unhush(int slave_fd, const struct termios *modes)
{
	/* Asking makes the kernel work through what was written. */
	poll(&(struct pollfd){ .fd = slave_fd, .events = POLLIN }, 1, 0);
	replace_local_modes(slave_fd, *modes, modes->c_lflag & ~(tcflag_t)ECHO, modes->c_lflag);
}
