/*
 * Between a server and its keeper: messages of fields (channel/frame.h) on SOCK_SEQPACKET, one
 * reply to each request. A reply reports failure with ERRNO and MESSAGE.
 */
#pragma once

#include <sched.h>

#include "channel/frame.h"
#include "confine/spawn.h"
#include "policy/policy.h"

#define KEEPER_CONTROL_FD 3
#define KEEPER_JANITOR_FD 4
#define KEEPER_MESSAGE_MAX (160 * KIB)

/*
 * The keeper's root is the `host` template. All else that it needs is beneath GUEST_PROGRAMS, which
 * in a sandbox is covered by the programs themselves.
 */
#define KEEPER_PROGRAMS GUEST_PROGRAMS "/programs"
#define KEEPER_LOWER GUEST_PROGRAMS "/lower" /* the template, without what is mounted on it */
#define KEEPER_STAGE GUEST_PROGRAMS "/stage" /* of a stored template, which is shown instead */
#define KEEPER_LAYERS GUEST_PROGRAMS "/layers"
#define KEEPER_VOLUMES GUEST_PROGRAMS "/volumes"
#define KEEPER_MOUNTS GUEST_PROGRAMS "/mounts"
#define KEEPER_RUNNERS GUEST_PROGRAMS "/runners"

/*
 * A later server connects to the keeper's listener, and is sent a byte with a SOCK_SEQPACKET
 * socket. On that come the KEEPER_LEGACY request and each KEEPER_HOLD, with a pidfd in front of
 * their descriptors, and then a message with none. Each but the last is answered with a byte. The
 * socket stays open while that server lives. A change to any of this is a new LEGACY_FORMAT, and
 * servers must go on reading the earlier ones.
 */
#define LEGACY_FORMAT 1
#define LEGACY_GRACE_MS 30000

enum keeper_request {
	/*
	 * BIND..., HAS_RANGE, HAS_NETWORK, PORT..., ALLOWS_SETID; the template's PATH, the agent's
	 * as ARG, and the one id's numbers as UID and GID. Comes first.
	 */
	KEEPER_CONFIGURE = 1,
	/*
	 * ID, SHM_BYTES, ORIGIN, a BIND for each volume, rlimits; carries a listener and a door.
	 * The reply carries pidfd and status. For a pilot also LEVEL, HAS_DISK, WITH_IMAGE and
	 * OWN_BYTES, and its own listener in front.
	 */
	KEEPER_CREATE,
	/* ARG..., ENV...; carries the warm process's socket and a door. The reply is the same. */
	KEEPER_WARM,
	/*
	 * Makes it outlive us; no reply. FORMAT, GRACE_MS, GRANT..., our cgroup as ID,
	 * CGROUP_VERSION and CONTROLLERS...; carries a listener, and that cgroup's folders.
	 */
	KEEPER_LEGACY,
	/* Makes a sandbox do so; no reply. ID, LOOK_WITHIN_MS; carries its /proc, then others. */
	KEEPER_HOLD,
	/* These carry a socket for a second reply, at the end. ID, and each volume as SOURCE. */
	KEEPER_SYNC,
	/* ID, SOURCE, WITH_IMAGE, and the most as SIZE. */
	KEEPER_COPY,
	/* ID, IMAGE_KEY, and the most as SIZE; a file of its aliases comes before the socket. */
	KEEPER_KEEP_IMAGE,
	/* ID, WITH_IMAGE. */
	KEEPER_TIDY,
	/* To the janitor: ID. The reply to the second has SIZE, and a driver's as OWN_BYTES. */
	KEEPER_REMOVE,
	KEEPER_MEASURE,
};

/* In addition to the tags of channel/protocol.h. */
enum keeper_tag {
	KEEPER_REQUEST = 128,
	KEEPER_BIND, /* fields: PATH, SOURCE, FLAGS, MODE, BIND_KIND */
	KEEPER_SOURCE,
	KEEPER_BIND_KIND,
	KEEPER_HAS_RANGE,
	KEEPER_HAS_NETWORK,
	KEEPER_ALLOWS_SETID,
	KEEPER_SHM_BYTES,
	KEEPER_PROCESSES,
	KEEPER_FILE_BYTES,
	KEEPER_OPEN_FILES,
	KEEPER_OPEN_FILES_MAX,
	KEEPER_DOOR_HAS_DIR, /* the door's first descriptor is the cgroup's folder */
	KEEPER_UID,
	KEEPER_GID,
	KEEPER_ORIGIN, /* an enum files_origin */
	KEEPER_LEVEL,
	KEEPER_HAS_DISK,
	KEEPER_WITH_IMAGE,
	KEEPER_IMAGE_KEY,
	KEEPER_OWN_BYTES,
	/* Other versions read these. */
	KEEPER_FORMAT = 200,
	KEEPER_GRACE_MS,
	KEEPER_GRANT,
	KEEPER_CGROUP_VERSION,
	KEEPER_CONTROLLERS,
	KEEPER_LOOK_WITHIN_MS,
};

/* The warm process sees the template's and the programs. */
enum bind_kind {
	BIND_OF_HOST, /* an operator's path, or a volume */
	BIND_OF_TEMPLATE,
	BIND_OF_PROGRAMS,
	/* For the driver of each level. These may be links, whose SOURCE is their target. */
	BIND_OF_GVISOR,
	BIND_OF_MICROVM,
};

/* Of every process in a sandbox that has one id. */
static inline struct creds keeper_sole_creds(uid_t uid, gid_t gid)
{
	return uid == 0 ? creds_sole_owner(uid, gid, false) : creds_powerless(uid, gid, false);
}

static inline enum bind_kind keeper_runner_binds(enum level level)
{
	return level == LEVEL_GVISOR ? BIND_OF_GVISOR : BIND_OF_MICROVM;
}

/* Who an agent is and what it may do, by KEEPER_CONFIGURE's fields. */
static inline struct plan keeper_agent_plan(struct span configuration)
{
	bool has_range = field_number(configuration, KEEPER_HAS_RANGE, 0);
	bool allows_setid = field_number(configuration, KEEPER_ALLOWS_SETID, 0);
	uid_t uid = (uid_t)field_number(configuration, KEEPER_UID, GUEST_ID);
	gid_t gid = (gid_t)field_number(configuration, KEEPER_GID, GUEST_ID);

	return (struct plan){
		.namespaces = SPAWN_ALL_NAMESPACES,
		.map = id_map_inner(has_range, uid, gid),
		.filter = allows_setid ? FILTER_JOINING_SETID : FILTER_JOINING,
		.sealed = true,
		.creds = has_range ? creds_multiuser(0, 0, allows_setid)
		                   : keeper_sole_creds(uid, gid),
	};
}
