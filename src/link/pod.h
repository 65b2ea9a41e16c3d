/*
 * A sandbox's pod, as its parts and the servers know it. Each server holds a link to the sidecar,
 * which is the inside of them all. A pod may be older than a server, so these never change.
 *
 *   programs  hutch's image   `hutch-sidecar prepare`: copies our programs, and makes the pod's key
 *   files     the template    `hutch-init pod-files`: fills a new volume from the image
 *   sandbox   the template    `hutch-init pod`, which becomes the agent
 *   sidecar   hutch's image   `hutch-sidecar serve`: TLS, DNS, the way out, soft limits
 */
#pragma once

#include "link/orders.h"

#define POD_PORT 49980
#define POD_SIDECAR "/usr/libexec/hutch/hutch-sidecar"
/* The distinct ports on which outgoing connections can be taken. */
#define POD_PORTS_MAX 32

/* The pod's volumes, where hutch's containers and `files` mount them. */
#define POD_PROGRAMS "/.hutch"
#define POD_IDENTITY "/run/hutch/identity" /* never in a template's container */
#define POD_TRUST "/etc/hutch"
#define POD_FILES "/.hutch-files" /* each kept folder is at its own path beneath POD_KEPT */
#define POD_KEPT "kept"
#define POD_ETC "/.hutch-etc" /* passwd, group and profile, to be mounted over the image's */
#define POD_PROFILE "/etc/profile.d/00-hutch.sh"
/* Kubernetes puts what is written here into the pod's status. */
#define POD_LAST_WORDS "/dev/termination-log"
#define POD_FENCED "fenced"
#define POD_UNFENCED "unfenced"

/*
 * An abstract SOCK_SEQPACKET, on which the sidecar takes one connection: hutch-init's, before any
 * guest runs. That sends the image's fields and perhaps its cgroup's folder, and then leaves the
 * socket to the agent; see AGENT_FD.
 */
#define POD_SOCKET "hutch-sidecar"
#define POD_IMAGE_FIELDS_MAX (32 * KIB)

/*
 * Of the orders, a sidecar takes these.
 *
 * FURNISH, first: ID, an ARG for each host pattern that may be reached, the limits and FLAGS. A pod
 * belongs to the first ID for good. DONE has the image's fields (ENV..., CWD, and the PATH of a
 * Python), and POD_IS_FRESH for the first to ask; or ENODATA if it has yet to be given the roots.
 * MEASURE is answered with USAGE. CULL ends the pod.
 *
 * A TUNNEL_TCP has the name that was looked up as its ID.
 */
enum pod_order {
	/* New outgoing connections are to go to this server, whose rules are the newest. */
	ORDER_LEAD = 32,
	ORDER_MEASURE_CLOSELY = 33, /* for when a failure is to be explained */
};

enum pod_field {
	POD_BUNDLE = 220,
	POD_KEYSTORE = 221,
	POD_IS_FRESH = 222,
	POD_LOOKS_DONE = 223, /* in a USAGE: how many of this link's MEASURE_CLOSELY it follows */
};

enum pod_flag {
	POD_MAY_BE_UNFENCED = 1 << 0,
};
