/*
 * The file server's parts. Every request is hostile. The kernel enforces the view and the rights;
 * what is left to this code is never to follow a link, open anything but a file or folder, or show
 * /proc, through which the pilot and the VMM could be reached.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "share/protocol.h"

struct pin {
	char *path;
	uint32_t stamp;
	int fd;
};

struct file_server {
	int root_fd;
	bool has_range; /* it can create files as any user */
	int *files;     /* by handle, less one; -1 where free */
	size_t file_count;
	struct pin *pins;
	size_t pin_count;
};

/* A name in a folder, or else an open file. */
struct spot {
	int fd;
	bool is_borrowed;
	char name[NAME_MAX + 1]; /* empty for a file; "." for the root */
};

struct answer {
	struct share_reply head;
	struct buf data;
};

/* Limits the process's capabilities to those that files need. */
int file_server_init(struct file_server *server, int root_fd);
void file_server_done(struct file_server *server);
/* False if the request has no reply. Else the caller frees its data. */
bool file_server_answer(struct file_server *server, const struct share_call *call,
                        struct answer *out);
/*
 * Acts as this user from now on, if the server has more than one. Its capabilities do not reach a
 * file whose group the sandbox lacks, so that matters not only for what is created.
 */
int file_server_become(const struct file_server *server, uid_t uid, gid_t gid);

/* spots.c */
#define SPOT_NONE ((struct spot){ .fd = -1 })
void spot_done(struct spot *spot);
#define AUTO_SPOT CLEANUP(spot_done)
/* A folder as O_PATH. Nothing is found in /proc. */
int spot_open_folder(const struct file_server *server, struct span path);
int spot_find(const struct file_server *server, struct span path, struct spot *out);
/* A device is not there. */
int spot_stat(int dir_fd, const char *name, struct share_attr *out);
/* The same, and that it is what the request expects. */
int spot_check(const struct spot *spot, const struct share_request *request,
               struct share_attr *out);
/* Opens a regular file, and nothing else. */
int spot_open(const struct spot *spot, const struct share_request *request, struct share_attr *out);
uint64_t spot_ino(dev_t device, uint64_t ino);

/* pins.c. The descriptor is borrowed, or -1. */
int pin_find(const struct file_server *server, struct span path, uint32_t stamp);
/* Keeps a copy of `fd`, if there is room. */
void pin_add(struct file_server *server, struct span path, uint32_t stamp, int fd);

/* listing.c */
int listing_list(const struct spot *spot, struct buf *out);
int listing_compare(struct file_server *server, struct span records, struct buf *out);
