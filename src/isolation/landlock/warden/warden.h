/* What the parts of the warden share. */
#pragma once

#include "base/socket.h"
#include "base/strv.h"
#include "isolation/landlock/warden/protocol.h"

struct warden {
	struct warden_orders orders;
	char **argv;
	struct strv writable, sockets; /* real paths */
	pid_t agent;
	int calls_fd; /* on which trapped system calls arrive */
	int shm_fd;   /* the folder that stands in for /dev/shm */
};

/* Leaves this process with no capability, in a domain of its own, and as its guests' reaper. */
int warden_prepare(const struct warden *warden, struct error *err);
/* Returns once the agent runs behind the walls. `fds` are those of the orders. */
int warden_start_agent(struct warden *warden, const struct fds *fds, struct error *err);
/* Returns once every descendant has been killed and reaped. */
void warden_end_guests(const struct warden *warden);
/* Dropped if hutch is not keeping up. */
void warden_report(const struct warden_report *report);
