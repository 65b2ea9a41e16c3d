#include "agent/wiring.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "agent/sharing.h"
#include "base/fd.h"
#include "channel/modes.h"

int wiring_resize(int terminal_fd, struct span fields)
{
	const struct winsize size = {
		.ws_row = (unsigned short)field_number(fields, FIELD_ROWS, 24),
		.ws_col = (unsigned short)field_number(fields, FIELD_COLUMNS, 80),
		.ws_xpixel = (unsigned short)field_number(fields, FIELD_WIDTH_PIXELS, 0),
		.ws_ypixel = (unsigned short)field_number(fields, FIELD_HEIGHT_PIXELS, 0),
	};

	return ioctl(terminal_fd, TIOCSWINSZ, &size) < 0 ? last_errno() : 0;
}

/* Only gVisor lacks the first way. */
static int open_slave(int master_fd, bool *is_gvisor)
{
	int fd = ioctl(master_fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
	unsigned number;
	char path[32];

	*is_gvisor = fd < 0 && errno == ENOTTY;
	if (!*is_gvisor)
		return fd < 0 ? last_errno() : fd;
	if (ioctl(master_fd, TIOCGPTN, &number) < 0)
		return last_errno();
	snprintf(path, sizeof(path), "/dev/pts/%u", number);
	return fd_open(AT_FDCWD, path, O_RDWR | O_NOCTTY | O_NOFOLLOW, 0);
}

static int open_terminal(struct span fields, struct launch *launch, int *master_fd)
{
	struct termios modes;
	int locked = 0;

	*master_fd = sharing_open_terminal();
	if (*master_fd < 0)
		return *master_fd;
	if (ioctl(*master_fd, TIOCSPTLCK, &locked) < 0 || wiring_resize(*master_fd, fields) < 0)
		return last_errno();
	if (tcgetattr(*master_fd, &modes) == 0 && field_modes(fields, &modes))
		tcsetattr(*master_fd, TCSANOW, &modes);

	int fd = open_slave(*master_fd, &launch->needs_signals);
	if (fd < 0)
		return fd;
	launch->terminal_fd = fd;
	return user_adopt(&launch->user, fd);
}

static int wire_relayed_terminal(struct wiring *wiring, struct span fields, struct launch *launch)
{
	AUTO_CLOSE int master_fd = -1;
	int r = open_terminal(fields, launch, &master_fd);

	wiring->slave_fd = launch->terminal_fd;
	if (r < 0 || (r = fd_set_nonblocking(master_fd)) < 0)
		return r;
	int keyboard_fd = fcntl(master_fd, F_DUPFD_CLOEXEC, 0);
	if (keyboard_fd < 0)
		return last_errno();
	wiring->input = input_new(keyboard_fd, true);
	wiring->output = output_new_terminal(TAKE_FD(master_fd));
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		launch->fds[fd] = launch->terminal_fd;
	return 0;
}

static int wire_pipes(struct wiring *wiring, struct frame *request, struct launch *launch,
                      uint64_t flags)
{
	int ends[2];

	if (request->fds.count == 0 && flags & SPAWN_PIPED_IN) {
		int r = user_make_pipe(&launch->user, ends);

		if (r < 0)
			return r;
		fd_set_nonblocking(ends[1]);
		fds_push(&request->fds, ends[0]);
		wiring->input = input_new(ends[1], false);
	}
	launch->fds[0] = request->fds.count ? request->fds.items[0] : -1;

	int r = output_new(&launch->user, &wiring->output, &launch->fds[1], &launch->fds[2]);
	fds_push(&request->fds, launch->fds[1]);
	fds_push(&request->fds, launch->fds[2]);
	return r;
}

static int wire_directly(struct wiring *wiring, struct frame *request, struct launch *launch,
                         uint64_t flags)
{
	size_t passed = request->fds.count, used = 0;
	int r = flags & SPAWN_TERMINAL_ANY
	                ? open_terminal(request->body, launch, &wiring->master_fd)
	                : 0;

	fds_push(&request->fds, launch->terminal_fd);
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		if (flags & (uint64_t)(SPAWN_TERMINAL_IN << fd))
			launch->fds[fd] = launch->terminal_fd;
		else if (used < passed)
			launch->fds[fd] = request->fds.items[used++];
	}
	return r;
}

int wiring_open(struct wiring *out, struct frame *request, struct launch *launch)
{
	uint64_t flags = field_number(request->body, FIELD_FLAGS, 0);
	int r;

	*out = (struct wiring){ .master_fd = -1, .slave_fd = -1 };
	if (flags & SPAWN_RELAYED_TERMINAL)
		r = wire_relayed_terminal(out, request->body, launch);
	else if (request->fds.count <= 1 && !(flags & SPAWN_TERMINAL_ANY))
		r = wire_pipes(out, request, launch, flags);
	else
		r = wire_directly(out, request, launch, flags);
	if (!out->input)
		out->input = input_new(-1, false);
	return r;
}
