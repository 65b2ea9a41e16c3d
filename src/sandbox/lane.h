/* The host's side of a lane, which channel/file_protocol.h describes. */
#pragma once

#include "base/socket.h"
#include "sandbox/call_file.h"

struct lane {
	bool is_open;
	int fd; /* our end, which the owner may take */
	int far_fd;
};

/* Adds the agent's end to `fds`, for a read or write that is made at once. False if none is had. */
bool lane_open(struct lane *lane, struct sandbox *sandbox, enum file_verb verb, struct fds *fds);
/* Accepts a zeroed one. Nothing may be written to it afterwards. */
void lane_done(struct lane *lane);
