/* `--publish`: connections to a port of the host's loopback are carried to one inside. */
#pragma once

#include "base/list.h"
#include "base/loop.h"
#include "channel/channel.h"
#include "policy/policy.h"

struct run_publish {
	struct published_listener {
		struct run_publish *publish;
		struct watch watch;
		uint16_t port;
	} listeners[HOST_PORTS_MAX];
	struct channel *channel;
	struct list connections;
	size_t listener_count, count;
};

/* Takes the host's ports. Connections wait there until run_publish_start(). */
int run_publish_init(struct run_publish *publish, const struct policy *policy, struct error *err);
void run_publish_start(struct run_publish *publish, struct channel *channel);
/* One more of the policy's ports, which has room for no more than we have. */
int run_publish_add(struct run_publish *publish, const struct published_port *ports,
                    struct error *err);
/* Before the channel is freed. Harmless on a zeroed one, and twice. */
void run_publish_done(struct run_publish *publish);
