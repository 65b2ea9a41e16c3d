/* A stored template, made ready for a guest: its fixtures, its user, and what commands start with.
 */
#pragma once

#include "confine/users.h"
#include "isolation/isolation.h"
#include "layers/image.h"

/* The sanitized agent needs the host's libraries, so that build has a plain one too. */
#ifdef __SANITIZE_ADDRESS__
#define IMAGE_AGENT GUEST_PROGRAMS "/hutch-agent-static"
#else
#define IMAGE_AGENT GUEST_PROGRAMS "/hutch-agent"
#endif

enum purpose {
	FOR_RUNNING,
	FOR_SERVING,
	FOR_BUILDING,
};

struct furnished {
	enum purpose purpose;
	struct image image;
	struct image_user user;
	struct guest_defaults defaults;
};

/*
 * The template's layers, the ids and the egress must outlive it. furnished_done() is due even after
 * a failure, and accepts a zeroed one.
 */
int furnished_init(struct furnished *out, enum purpose purpose,
                   const struct template_handle *template, const struct ids *ids,
                   const struct policy *policy, const struct egress *egress, struct error *err);
void furnished_done(struct furnished *furnished);

/* For a run: must its guest change places with `user` (see id_map_as_user())? */
bool furnished_swaps_ids(const struct furnished *furnished, const struct ids *ids);
