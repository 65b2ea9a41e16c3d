/* Makes a guest's connections for it, to its own listeners and to the ports that are open to it. */
#pragma once

#include <sys/un.h>

#include "isolation/landlock/warden/call.h"

union address {
	struct sockaddr any;
	struct sockaddr_in ip;
	struct sockaddr_un local;
	char room[sizeof(struct sockaddr_storage) + 1]; /* so that a path always ends */
};

/*
 * Answers the call, now or later, and returns how far it has got. Takes over `copy_fd`, which is
 * the guest's own socket, or -1 if we no longer have that.
 */
int connect_for(const struct call *call, int family, int type, int copy_fd);
/* A socket that can use no interface but loopback, whatever a guest does with it. */
int confined_socket(int family, int type);
/* The name of an abstract Unix socket, with its leading NUL; or empty. */
struct span abstract_name(const union address *address, socklen_t size);
