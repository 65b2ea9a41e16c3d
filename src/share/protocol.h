/*
 * What a share's daemon asks of its server. Each request but SHARE_CLOSE has one reply, in turn.
 * Both ends run on one processor, so structures travel as they lie in memory.
 *
 * A request is its head, a path and data. A path is plain, or empty for the root; the server
 * follows no link in it.
 */
#pragma once

#include <linux/fuse.h>

#include "base/buf.h"

#define SHARE_VERSION 1
#define SHARE_DATA_MAX (256 * KIB)
#define SHARE_PATH_MAX (16 * KIB)
#define SHARE_LISTING_MAX (32 * MIB)
#define SHARE_HANDLES_MAX 8192
#define SHARE_PINS_MAX 512

enum share_op {
	SHARE_STAT,
	SHARE_CHANGE, /* `flags` are FATTR_* */
	SHARE_ACCESS, /* `mode` is what access() takes */
	SHARE_READ_LINK,
	SHARE_STATFS,
	SHARE_LIST,    /* the reply is a share_entry for each name, "." and ".." included */
	SHARE_COMPARE, /* see below */
	SHARE_SYNC_FOLDER,
	SHARE_MAKE,   /* of the type in `mode`; a link's target is the data */
	SHARE_LINK,   /* the data is the new path */
	SHARE_RENAME, /* likewise; `flags` are RENAME_* */
	SHARE_REMOVE, /* `flags` are AT_REMOVEDIR, or none */
	SHARE_CLOSE,
	/* Given no handle, these open the path with `open_flags`, and close it unless `keeps`. */
	SHARE_OPEN, /* the reply has the first `size` bytes, if they can be read */
	SHARE_READ,
	SHARE_WRITE,    /* `flags` are RWF_APPEND, or none */
	SHARE_SYNC,     /* with `flags`, only the data */
	SHARE_ALLOCATE, /* `flags` are FALLOC_* */
	SHARE_OP_COUNT,
};

/*
 * SHARE_COMPARE's data is names, each after its 8-bit length, and before a byte that asks for it to
 * be pinned. An empty one is followed instead by a path after its 16-bit length: the folder of the
 * names that follow. The reply has the stamp of each, or 0 if there is no such file. These numbers
 * are big-endian.
 *
 * A server holds a pinned file open, and reads that one for its path and stamp from then on. So
 * the host can upgrade a library that a guest is running.
 */

struct share_request {
	uint8_t version, op;
	uint16_t path_len;
	uint32_t data_len;
	uint32_t handle;   /* of an open file, from 1; or 0 for the path */
	uint32_t uid, gid; /* who asks */
	uint32_t mode, flags, open_flags, keeps;
	/* Unless 0, what the path must lead to; else -ESTALE. */
	uint32_t identity, stamp;
	uint32_t pins; /* what is opened with a stamp */
	union {
		uint64_t offset;
		struct {
			uint32_t uid, gid;
		} owner; /* for SHARE_CHANGE */
	};
	uint64_t size;
	struct {
		int64_t sec, nsec;
	} times[2]; /* as for utimensat() */
};

enum share_place {
	SHARE_ON_SAME_MOUNT,
	SHARE_TOP_OF_READ_ONLY,
	SHARE_TOP_OF_WRITABLE,
	SHARE_TOP_OF_OWN, /* writable, and part of the same file system as the root */
};

struct share_attr {
	struct fuse_attr fuse; /* `ino` differs between file systems; its low half is the host's */
	uint64_t place;
};

struct share_reply {
	uint32_t data_len;
	int32_t result; /* a negative errno, or the bytes written */
	uint32_t handle, unused;
	struct share_attr attr; /* of what was looked at, changed, made or opened */
};

/* The name follows, and then a share_attr if it has one. */
struct share_entry {
	uint64_t ino;
	uint32_t type;
	uint16_t name_len, has_attr;
};

struct share_call {
	struct share_request head;
	struct span path, data;
};

/* Consumes one whole request or nothing: -EAGAIN, or -EPROTO. The spans borrow from the input. */
int share_call_take(struct span *in, struct share_call *out);
bool share_path_is_valid(struct span path);
/* Copies `size` bytes from the front, which need not be aligned. */
bool share_take(struct span *in, void *out, size_t size);

#define SPAN_OF_OBJECT(object) ((struct span){ (const char *)&(object), sizeof(object) })

/* Changes when the file does, but is alike in copies of one view. Never 0. */
uint32_t share_stamp(const struct fuse_attr *attr);
#define SHARE_TYPE_OF_STAMP(stamp) (((stamp)&15) << 12)
/* Changes when the file is replaced, though not with the number of its device. */
uint32_t share_identity(const struct fuse_attr *attr);

/* Writes up to four parts to a socket that blocks, in one call if it can. */
int share_send(int fd, const struct span *parts, size_t count);
