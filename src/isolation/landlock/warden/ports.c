#include "isolation/landlock/warden/ports.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/fd.h"
#include "isolation/landlock/warden/listeners.h"

/* The columns of /proc/net/tcp. */
enum {
	COLUMN_LOCAL = 1,
	COLUMN_STATE = 3,
	COLUMN_INODE = 9,
	COLUMN_COUNT
};

struct search {
	const struct sockaddr_in *address;
	enum port_owner owner;
};

/* The address and the port are in network order. */
static void consider(struct search *search, uint64_t ip, uint16_t port, ino_t inode)
{
	if (port != search->address->sin_port)
		return;
	if (!listeners_have_tcp(inode))
		search->owner = PORT_OF_HOST;
	else if (ip == INADDR_ANY || ip == search->address->sin_addr.s_addr)
		search->owner = MAX(search->owner, PORT_OF_GUEST);
}

static bool take_answers(int fd, struct search *search)
{
	static char bytes[32 * KIB] __attribute__((aligned(NLMSG_ALIGNTO)));

	for (ssize_t len; (len = recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT)) > 0;) {
		for (struct nlmsghdr *head = (void *)bytes; NLMSG_OK(head, len);
		     head = NLMSG_NEXT(head, len)) {
			const struct inet_diag_msg *found = NLMSG_DATA(head);

			if (head->nlmsg_type == NLMSG_DONE)
				return *(const int *)NLMSG_DATA(head) == 0;
			if (head->nlmsg_type != SOCK_DIAG_BY_FAMILY)
				return false;
			consider(search, found->id.idiag_src[0], found->id.idiag_sport,
			         found->idiag_inode);
		}
	}
	return false;
}

static bool ask_kernel(uint8_t family, struct search *search)
{
	const struct {
		struct nlmsghdr head;
		struct inet_diag_req_v2 body;
	} request = {
		{ sizeof(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP },
		{ family, IPPROTO_TCP, .idiag_states = 1 << TCP_LISTEN,
		  .id.idiag_sport = search->address->sin_port },
	};
	AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

	return fd >= 0 && send(fd, &request, sizeof(request), 0) > 0 && take_answers(fd, search);
}

/* For a kernel without sock_diag. It is slow, as it walks the table of all connections too. */
static bool read_table(const char *path, struct search *search)
{
	FILE *table = fopen(path, "re");
	char line[256], *columns[COLUMN_COUNT];

	if (!table)
		return errno == ENOENT;
	for (bool is_title = true; fgets(line, sizeof(line), table); is_title = false) {
		char *rest = NULL, *port;

		for (int i = 0; i < COLUMN_COUNT; i++)
			columns[i] = strtok_r(i == 0 ? line : NULL, " ", &rest) ?: "";
		if (is_title)
			continue;
		/* The listeners come first. */
		if (strtoul(columns[COLUMN_STATE], NULL, 16) != TCP_LISTEN)
			break;

		uint64_t ip = strtoull(columns[COLUMN_LOCAL], &port, 16);
		if (*port == ':')
			consider(search, ip, htons((uint16_t)strtoul(port + 1, NULL, 16)),
			         strtoull(columns[COLUMN_INODE], NULL, 10));
	}

	bool is_whole = !ferror(table);
	return fclose(table) == 0 && is_whole;
}

enum port_owner port_owner_of(const struct sockaddr_in *address)
{
	struct search search = { address, PORT_UNUSED };

	/* Guests have no IPv6, but a host's IPv6 listener may take IPv4 too. */
	if ((ask_kernel(AF_INET, &search) || read_table("/proc/net/tcp", &search)) &&
	    (ask_kernel(AF_INET6, &search) || read_table("/proc/net/tcp6", &search)))
		return search.owner;
	return PORT_OF_HOST;
}
