/*
 * Our link to one pod's sidecar. That is not the guest's, but it is next to it, so all that it
 * sends is hostile. Callbacks come only from the event loop.
 */
#pragma once

#include "cluster/internal.h"

struct tether;

struct tether_ops {
	/* With the fields of FURNISH's DONE. */
	void (*ready)(void *owner, struct span image);
	/* They are not `fresh` while a close look that we have asked for is still to come. */
	void (*measured)(void *owner, const struct measures *measures, bool is_fresh);
	/* The owner must free the tether. -EPERM if the sidecar has refused to serve. */
	void (*lost)(void *owner, const struct error *err);
};

/* All is borrowed for as long as the tether lasts, but the pod's digest. */
struct tether_spec {
	struct pod_level *level;
	const char *id;
	const struct limits *limits;
	struct egress_link *egress;
	json_t *pod;
	bool expects_fresh;
	const struct tether_ops *ops;
	void *owner;
};

/* NULL, with the reason, if it cannot even begin. */
struct tether *tether_new(const struct tether_spec *spec, struct error *err);
/* Accepts NULL. */
void tether_free(struct tether *tether);

/* These are for one that is ready. The first takes over the socket. */
void tether_join_channel(struct tether *tether, int fd);
void tether_tell(struct tether *tether, uint8_t order);
