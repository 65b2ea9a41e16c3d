#include "base/inet.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include "base/fd.h"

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

void socket_notice_loss(int fd)
{
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ 4 }, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){ 2 }, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){ 10000 }, sizeof(int));
}

int socket_dial_address(const union socket_address *to)
{
	AUTO_CLOSE int fd =
		socket(to->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || (connect(fd, &to->any, sizeof(*to)) < 0 && errno != EINPROGRESS))
		return last_errno();
	socket_notice_loss(fd);
	return TAKE_FD(fd);
}

int socket_dial_result(int fd)
{
	int code = 0;

	getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){ sizeof(code) });
	return -code;
}

bool socket_address_parse(const char *text, uint16_t port, union socket_address *out)
{
	*out = (union socket_address){ .v6 = { AF_INET6, htons(port) } };
	if (inet_pton(AF_INET6, text, &out->v6.sin6_addr) == 1)
		return true;
	out->v4.sin_family = AF_INET;
	return inet_pton(AF_INET, text, &out->v4.sin_addr) == 1;
}
