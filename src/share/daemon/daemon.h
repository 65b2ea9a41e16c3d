/*
 * The FUSE daemon's parts. It does one request at a time. Locks, FIFOs and sockets never reach it:
 * the guest's kernel does those by itself.
 *
 * A round trip is dear, so the kernel keeps what it learns: of a template until it is renewed, and
 * of the rest for a moment. Writes are never held back. To open a known file that is not steady,
 * or to list a folder, always asks anew.
 */
#pragma once

#include "share/daemon/nodes.h"
#include "share/share.h"

/* Bytes between the daemon and its parent. Each is asked by one side, and repeated in answer. */
#define SHARE_SAY_DIAL 'd' /* the answer carries a socket, unless there is none */
#define SHARE_SAY_RENEW 'r'
#define SHARE_SAY_OUTDATED 'o' /* the other answer to that */

struct daemon {
	enum share_mode mode;
	int fuse_fd, control_fd, server_fd, proc_fd;
	uint64_t epoch;    /* counts servers; a handle is good with only one */
	uint64_t changes;  /* counts requests that may have changed something */
	uint32_t uid, gid; /* of the request in hand */
	bool renewal_asked;
};

extern struct daemon self;

struct open_file {
	struct list in_node;
	struct node *node;
	uint32_t flags, handle; /* it is opened outside when that is first needed */
	uint64_t epoch;
	/* All of a small file comes as it is opened, and is good until something changes. */
	struct buf contents;
	uint64_t contents_changes;
	uint64_t contents_version;
};

/* A request of the kernel's. */
struct fuse_call {
	struct fuse_in_header head;
	struct node *node;
	struct span body;
};

/* Each returns an error, or 0 once it has replied. */
typedef int fuse_handler(struct fuse_call *call);

/* daemon.c */
_Noreturn void daemon_run(enum share_mode mode, int fuse_fd, int control_fd);
/* -ENOENT if the kernel no longer waits for it. */
int fuse_reply(const struct fuse_call *call, struct span first, struct span second);
/* Returns a negative `result`, or replies with nothing. */
int fuse_reply_result(const struct fuse_call *call, int result);
void fuse_notify(int code, struct span first, struct span second);
/* Makes the kernel drop a node's attributes, and perhaps its pages. */
void fuse_invalidate(const struct node *node, bool pages_too);
#define FUSE_TAKE(call, object) share_take(&(call)->body, &(object), sizeof(object))

/* asking.c */
struct question {
	struct share_request head;
	struct node *node;
	struct span child,
		data;           /* `child` is a name in `node`, if that is not the subject itself */
	struct open_file *file; /* if the subject is open */
	struct share_reply reply;
	struct span answer; /* until the next question */
};

/* Returns the reply's result. Goes on with a new server if the old one has gone. */
int ask(struct question *question);
/* Hands over the last answer. */
struct buf ask_take_answer(void);
bool open_file_has_handle(const struct open_file *file);
/* The server hears of it with the next question, or at ask_flush(). */
void open_file_drop_handle(struct open_file *file);
bool ask_needs_flush(void);
void ask_flush(void);
/* Takes a message from the parent. Returns the socket that it carries, if any. Exits at the end. */
int control_receive(char *said);

/* entries.c */
/* Notes what a name leads to, and counts a reference of the kernel's. */
struct fuse_entry_out entry_learn(struct node *parent, struct span name,
                                  const struct share_attr *attr);
void node_update(struct node *node, const struct fuse_attr *attr);
void node_forget(struct node *node, uint64_t count);
uint64_t node_lifetime_s(const struct node *node);
fuse_handler on_lookup, on_getattr, on_setattr, on_access, on_readlink, on_statfs, on_mknod,
	on_mkdir, on_symlink, on_link, on_unlink, on_rename;
/* Has a name that was not found gone unrecorded? */
bool entries_lost_track(void);

/* files.c */
struct open_file *file_of(uint64_t fh);
fuse_handler on_open, on_create, on_read, on_write, on_fsync, on_fallocate, on_release;
/* Before a node loses a name: opens its files outside, while that can still be done. */
void files_secure(struct node *node);

/* folders.c */
fuse_handler on_opendir, on_readdir, on_fsyncdir, on_releasedir;

/* renewal.c */
/* Makes the kernel forget what has changed in a template, and then answers the parent. */
void renewal_run(void);
/* The same for one file, which was found to have changed. */
void renewal_refresh(struct node *node);
