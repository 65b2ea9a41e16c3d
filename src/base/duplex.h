/* Joins two stream sockets that do not block, until both directions have ended or one fails. */
#pragma once

#include "base/loop.h"
#include "base/pump.h"

/* Lives inside its owner. A zeroed one is stopped. */
struct duplex {
	struct watch outer, inner;
	struct pump inward, outward;
	struct timer again;
	void (*ended)(struct duplex *duplex);
};

/* Each takes over its socket. The first only holds it, and nothing is read until the second. */
void duplex_hold(struct duplex *duplex, int outer_fd);
void duplex_join(struct duplex *duplex, int inner_fd, void (*ended)(struct duplex *duplex));
void duplex_done(struct duplex *duplex);
