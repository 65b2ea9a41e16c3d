/*
 * What a pilot and hutch-init say to each other, as messages of their link. The host writes most of
 * the fields, and the pilot passes them on.
 */
#pragma once

#include "channel/frame.h"
#include "confine/spawn.h"

enum order {
	/* From outside, one at a time. Each is answered with ORDER_DONE. */
	/*
	 * To a guest that has no agent yet: the moment, the plan, the limits, FLAGS, SHM_BYTES and
	 * MOUNTs. Done once the agent runs.
	 */
	ORDER_FURNISH = 1,
	/*
	 * To one that was restored: the same fields, of which it heeds the moment, FLAGS and the
	 * volumes, and then wakes. A guest that was saved before it had an agent is furnished.
	 */
	ORDER_RENEW,
	/* Before it is saved: it stops all that runs, and makes its disk whole. */
	ORDER_REST,
	ORDER_WAKE,    /* the moment; undoes that. Harmless in a guest that is awake */
	ORDER_MEASURE, /* DONE has its measures */
	ORDER_FREEZE,  /* FROZEN: stops a run's guests but not their agent, or wakes them */
	ORDER_CULL,    /* kills all that the agent has started */

	/* From inside. */
	ORDER_DONE = 64, /* ERRNO and MESSAGE, or results */
	ORDER_USAGE,     /* its measures, as a limit has stopped something */
	ORDER_ENDED,     /* the same, as the agent has gone */
};

enum order_field {
	/* The moment, which the pilot adds as it sends the order. */
	ORDER_TIME_NS = 150,
	ORDER_ENTROPY = 151,

	/* The plan, with a FIELD_ARG for each of the agent's words and a FIELD_PORT for each port.
	 */
	ORDER_UID = 152,
	ORDER_GID = 153,
	ORDER_GROUP = 154,
	ORDER_BOUNDING = 155,
	ORDER_HELD = 156,
	ORDER_NO_NEW_PRIVS = 157,
	ORDER_FILTER = 158,
	ORDER_SEALED = 159,
	ORDER_HAS_NETWORK = 160,
	ORDER_OPEN_FILES = 161,
	ORDER_OPEN_FILES_MAX = 162,

	ORDER_LIMIT = 165,     /* and the next four, in the order of enum limit */
	ORDER_FLAGS = 170,     /* enum order_flag */
	ORDER_SHM_BYTES = 171, /* the size of /dev/shm */
	ORDER_MOUNT = 172,     /* FIELD_PATH, FIELD_MODE, FIELD_FLAGS, and a volume's FIELD_ID */
	ORDER_FROZEN = 173,

	ORDER_MEASURES = 180, /* and those after it, in the order of struct measures */
};

enum order_flag {
	/*
	 * The root is the pilot's view, which must not change, beneath the guest's own disk. That
	 * holds an ext4 file system. Without this flag, the whole view is passed through.
	 */
	ORDER_HAS_DISK = 1 << 0,
	ORDER_IS_COPY = 1 << 1, /* of another machine, so whatever identifies one is renewed */
	ORDER_REPORTS_STUCK = 1 << 2,
};

/* A path of the pilot's view that a microVM shows at the same path, in place of its root's. */
enum order_mount_flag {
	ORDER_MOUNT_WRITABLE = 1 << 0,
	ORDER_MOUNT_FIXED = 1 << 1, /* nothing in it changes, so all may be cached */
};

/* A guest's own account of itself: struct usage and struct gauges, in one. */
struct measures {
	uint64_t hits[LIMIT_COUNT];
	uint64_t peak_memory, disk_full;
	uint64_t stuck; /* an enum limit, or LIMIT_COUNT */
	uint64_t cpu_ms, memory_bytes, cache_bytes, disk_bytes;
};

/* The time, and fresh entropy. */
void orders_add_moment(struct buf *out);
/*
 * How the agent is to be started, as it would be at the `process` level: the plan's argv, creds,
 * filters, capture and open files.
 */
void orders_add_plan(struct buf *out, const struct plan *plan);
/* As the user gave them. */
void orders_add_limits(struct buf *out, const struct limits *limits);
/* `type` is S_IFDIR or S_IFREG. `volume` is its id, or NULL for what is not one. */
void orders_add_mount(struct buf *out, const char *path, mode_t type, unsigned flags,
                      const char *volume);
void orders_add_measures(struct buf *out, const struct measures *measures);

/* What orders_add_plan() wrote. `plan` borrows from the rest, so this cannot be moved. */
struct ordered_plan {
	struct plan plan;
	struct strv argv;
	uint16_t *ports;
};

/* Afterwards, even on failure, ordered_plan_done() is due. */
int orders_read_plan(struct span fields, struct ordered_plan *out, struct error *err);
void ordered_plan_done(struct ordered_plan *ordered);
struct limits orders_read_limits(struct span fields);
/* Whatever the fields hold, `stuck` is in range. */
struct measures orders_read_measures(struct span fields);
