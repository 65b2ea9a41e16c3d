#include "base/inet.h"

#define SO_ORIGINAL_DST 80 /* for both families; their headers clash with libc's */

bool socket_find_original_address(int fd, union socket_address *out)
{
	socklen_t size = sizeof(*out);

	*out = (union socket_address){ .v6 = { 0 } };
	if (getsockname(fd, &out->any, &size) < 0)
		return false;

	bool is_v4 = out->any.sa_family == AF_INET || IN6_IS_ADDR_V4MAPPED(&out->v6.sin6_addr);
	return getsockopt(fd, is_v4 ? SOL_IP : SOL_IPV6, SO_ORIGINAL_DST, out, &size) == 0;
}

void socket_reset_on_close(int fd)
{
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
}
