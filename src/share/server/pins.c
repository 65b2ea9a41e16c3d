#include "base/alloc.h"
#include "base/fd.h"
#include "share/server/server.h"

int pin_find(const struct file_server *server, struct span path, uint32_t stamp)
{
	for (size_t i = 0; i < server->pin_count; i++)
		if (server->pins[i].stamp == stamp && span_is(path, server->pins[i].path))
			return server->pins[i].fd;
	return -1;
}

void pin_add(struct file_server *server, struct span path, uint32_t stamp, int fd)
{
	if (server->pin_count == SHARE_PINS_MAX || pin_find(server, path, stamp) >= 0 ||
	    (fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
		return;
	APPEND(server->pins, server->pin_count) = (struct pin){ span_dup(path), stamp, fd };
}
