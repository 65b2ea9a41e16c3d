#include "isolation/landlock/warden/listeners.h"

#include <netinet/tcp.h>
#include <stdio.h>

#include "base/alloc.h"

/* Beyond this, the one that has gone longest without a connection is forgotten. */
#define LISTENERS_MAX 4096
#define DEVICE_OF_TCP 0
#define DEVICE_OF_ABSTRACT UINT64_MAX

static struct listener {
	uint64_t device, inode, used;
} listeners[LISTENERS_MAX];
static size_t listener_count;
static uint64_t uses;

static bool find(uint64_t device, uint64_t inode)
{
	for (size_t i = 0; i < listener_count; i++) {
		if (listeners[i].device == device && listeners[i].inode == inode) {
			listeners[i].used = ++uses;
			return true;
		}
	}
	return false;
}

static void add(uint64_t device, uint64_t inode)
{
	struct listener *oldest = listeners;

	if (find(device, inode))
		return;
	ARRAY_EACH(listener, listeners)
		oldest = listener->used < oldest->used ? listener : oldest;
	listener_count += oldest->used == 0;
	*oldest = (struct listener){ device, inode, ++uses };
}

void listeners_add_tcp(ino_t socket_inode)
{
	add(DEVICE_OF_TCP, socket_inode);
}

void listeners_add_file(const struct stat *st)
{
	add(st->st_dev, st->st_ino);
}

bool listeners_have_file(const struct stat *st)
{
	return find(st->st_dev, st->st_ino);
}

/* FNV-1a. A collision gains nothing that binding the name while it is free would not. */
static uint64_t hash(struct span name)
{
	uint64_t value = 0xcbf29ce484222325;

	for (uint8_t byte; span_take_u8(&name, &byte);)
		value = (value ^ byte) * 0x100000001b3;
	return value;
}

void listeners_add_abstract(struct span name)
{
	add(DEVICE_OF_ABSTRACT, hash(name));
}

bool listeners_have_abstract(struct span name)
{
	return find(DEVICE_OF_ABSTRACT, hash(name));
}

/* The columns of /proc/net/tcp. */
enum {
	COLUMN_LOCAL = 1,
	COLUMN_STATE = 3,
	COLUMN_INODE = 9,
	COLUMN_COUNT
};

static enum port_owner search_table(FILE *table, const struct sockaddr_in *address)
{
	enum port_owner owner = PORT_UNUSED;
	char line[256], *columns[COLUMN_COUNT];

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
		if (*port != ':' || strtoul(port + 1, NULL, 16) != ntohs(address->sin_port))
			continue;
		if (!find(DEVICE_OF_TCP, strtoull(columns[COLUMN_INODE], NULL, 10)))
			return PORT_OF_HOST;
		if (ip == INADDR_ANY || ip == address->sin_addr.s_addr)
			owner = PORT_OF_GUEST;
	}
	return ferror(table) ? PORT_OF_HOST : owner;
}

static enum port_owner search(const char *path, const struct sockaddr_in *address)
{
	FILE *table = fopen(path, "re");

	if (!table)
		return errno == ENOENT ? PORT_UNUSED : PORT_OF_HOST;

	enum port_owner owner = search_table(table, address);
	return fclose(table) == 0 ? owner : PORT_OF_HOST;
}

enum port_owner listeners_owner(const struct sockaddr_in *address)
{
	enum port_owner owner = search("/proc/net/tcp", address);

	/* Guests have no IPv6, but a host's IPv6 listener may take IPv4 too. */
	if (owner != PORT_OF_HOST && search("/proc/net/tcp6", address) != PORT_UNUSED)
		return PORT_OF_HOST;
	return owner;
}
