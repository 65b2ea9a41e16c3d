/* Calls on the files of a sandbox, or of a volume. */
#pragma once

#include <sys/types.h>

#include "channel/file_protocol.h"
#include "sandbox/call.h"

/* What each gives to the `file` callback, which must not abandon the call. */
enum file_verb {
	VERB_READ,  /* the entry, before the output */
	VERB_WRITE, /* follow with call_send() and call_send_end(); the entry, at the end */
	VERB_STAT,  /* the entry, as do the next three */
	VERB_MAKE_FOLDER,
	VERB_MOVE,
	VERB_CHANGE,
	VERB_REMOVE,
	VERB_LIST,           /* entries; these and changes are held back as output is */
	VERB_WATCH,          /* changes, after `started` */
	VERB_CREATE_WATCHER, /* its id, as the `name` */
	VERB_POLL_WATCHER,   /* changes */
	VERB_REMOVE_WATCHER,
	VERB_WEIGH, /* the `size` */
	VERB_EMPTY,
};

struct file_number {
	bool is_given;
	uint64_t value;
};

struct file_request {
	enum file_verb verb;
	unsigned flags; /* enum file_flag */
	/* Relative to the user's home. An empty path is the template's first folder. */
	const char *path, *destination;
	const char *watcher;
	const struct strv *metadata; /* KEY:VALUE */
	struct file_number uid, gid, mode, depth;
	struct file_number from, to, last; /* of the bytes to read */
	struct file_number length;         /* of those to write on a lane */
};

/* All of it is the sandbox's word, and borrowed. */
struct file_entry {
	enum file_change change;
	struct span name; /* of what has changed */

	struct span path; /* empty if a change comes without the rest */
	struct span owner, group;
	struct span target;       /* of a link */
	mode_t mode, target_mode; /* the second is 0 if it leads nowhere */
	uint32_t uid, gid;
	uint64_t size;                                 /* at most INT64_MAX */
	uint64_t accessed_ms, modified_ms, changed_ms; /* Unix time, before the year 10000 */
	struct file_number from, length;               /* of the bytes that follow */
	bool is_on_lane;                               /* they do, and their length is given */
	struct span fields;                            /* for file_take_metadata() */
};

/* -ENOSPC at once for a write, if the sandbox's disk is full. */
int call_file(const struct call_target *target, const struct file_request *request,
              struct error *err);

/* -ENOSPC if the call is a write to a sandbox whose disk has filled up since it began. */
int call_check_room(const struct call *call, struct error *err);
/* If the disk was last found full, looks again and returns true. The waiter hears when it has. */
bool sandbox_recheck_room(struct sandbox *sandbox, struct sandbox_waiter *waiter);

/* Consumes an entry's `fields` up to its next key and value. */
bool file_take_metadata(struct span *fields, struct span *key, struct span *value);
