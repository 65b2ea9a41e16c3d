/* Which of the listening sockets on this host are the guests'. */
#pragma once

#include <netinet/in.h>
#include <sys/stat.h>

#include "base/span.h"

enum port_owner {
	PORT_UNUSED,
	PORT_OF_GUEST,
	PORT_OF_HOST,
};

void listeners_add_tcp(ino_t socket_inode);
void listeners_add_file(const struct stat *st);
bool listeners_have_file(const struct stat *st);
void listeners_add_abstract(struct span name);
bool listeners_have_abstract(struct span name);
/* Who would get a connection to this address. If it could be either, the host. */
enum port_owner listeners_owner(const struct sockaddr_in *address);
