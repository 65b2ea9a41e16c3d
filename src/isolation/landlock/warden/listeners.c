#include "isolation/landlock/warden/listeners.h"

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

bool listeners_have_tcp(ino_t socket_inode)
{
	return find(DEVICE_OF_TCP, socket_inode);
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
