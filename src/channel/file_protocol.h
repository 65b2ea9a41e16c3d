/*
 * Requests about files, in addition to protocol.h. Each has a PATH and a USER, and may have FLAGS.
 *
 * An entry is the fields that describe one file. A request about one file has it in its DONE.
 * Entries in numbers, and changes, are each a RECORD, and a DATA frame holds whole records.
 *
 * Where the kernel is shared, a READ_FILE or WRITE_FILE may carry a *lane*: a stream socket that
 * takes the file's bytes in place of DATA, which saves copying them. A write that has one gives its
 * LENGTH. A read uses it only if its ENTRY has the flag ON_LANE.
 */
#pragma once

/* Besides its channel, a clerk is given these. */
#define CLERK_NAMESPACE_FD 4
#define CLERK_TREE_FD 5

enum file_frame {
	/* READ_FILE takes FROM and TO, or LAST, and sends an ENTRY before its DATA.
	 * WRITE_FILE takes UID, GID, MODE and METADATA... */
	FRAME_STAT = 64,
	FRAME_MAKE_FOLDER = 65, /* UID, GID, MODE */
	FRAME_MOVE = 66,        /* DESTINATION */
	FRAME_REMOVE = 67,
	FRAME_LIST_FOLDER = 68,    /* DEPTH: answered with records */
	FRAME_WATCH = 69,          /* answered with STARTED, then records until it is left */
	FRAME_WATCHER_CREATE = 70, /* DONE has the ID of a watcher, which outlives the channel */
	FRAME_WATCHER_POLL = 71,   /* ID: answered with records */
	FRAME_WATCHER_REMOVE = 72, /* ID */

	/* These are asked only of a volume's clerk. */
	FRAME_CHANGE = 73, /* UID, GID, MODE */
	FRAME_WEIGH = 74,  /* DONE has the SIZE of the whole volume */
	FRAME_EMPTY = 75,
};

enum file_tag {
	/* An entry also has PATH, MODE and SIZE. Times are Unix milliseconds. */
	FILE_UID = 48,
	FILE_GID = 49,
	FILE_ACCESSED = 50,
	FILE_MODIFIED = 51,
	FILE_CHANGED = 52,
	FILE_OWNER = 53,
	FILE_GROUP = 54,
	FILE_TARGET = 55,      /* of a link: where it leads in the end, or else its text */
	FILE_TARGET_MODE = 56, /* absent if it leads nowhere */
	FILE_METADATA = 57,    /* KEY:VALUE */

	FILE_RECORD = 58,
	FILE_CHANGE = 59, /* enum file_change; with a NAME, and perhaps an entry */
	FILE_NAME = 60,   /* relative to the watched folder */

	FILE_DESTINATION = 61,
	FILE_DEPTH = 62,
	FILE_FROM = 63, /* in an ENTRY, only if a part of the file was asked for */
	FILE_TO = 64,   /* inclusive */
	FILE_LAST = 65,
	FILE_LENGTH = 66, /* of the DATA that follows an ENTRY, if that can be known */
};

enum file_flag {
	FILE_MAKES_PARENTS = 1 << 0,
	FILE_MAY_EXIST = 1 << 1,   /* what is to be created */
	FILE_MAY_BE_GONE = 1 << 2, /* what is to be removed */
	FILE_DURABLE = 1 << 3,     /* on disk before DONE; a file is written whole or not at all */
	FILE_BARE = 1 << 4,        /* entries have no names of owners, metadata or resolved links */
	FILE_RECURSIVE = 1 << 5,   /* these three are for watching */
	FILE_WITH_ENTRIES = 1 << 6,
	FILE_ON_NETWORK = 1 << 7,
	FILE_ON_LANE = 1 << 8,
};

/* For less, a lane is not worth its setting up. */
#define LANE_BYTES_MIN MIB

enum file_change {
	CHANGE_NONE,
	CHANGE_CREATED,
	CHANGE_WRITTEN,
	CHANGE_REMOVED,
	CHANGE_RENAMED,
	CHANGE_OF_ATTRIBUTES,
	CHANGE_COUNT,
};

/* Metadata is kept as extended attributes. An overlay hides only "user.overlay.". */
#define METADATA_PREFIX "user.e2b."
/* Of one file's keys, each with that prefix, and values. */
#define METADATA_MAX 4096
