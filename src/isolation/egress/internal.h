/* What egress.c, which runs the gateway, shares with link.c, which talks to it about one sandbox.
 */
#pragma once

#include "base/list.h"
#include "base/loop.h"
#include "base/socket.h"
#include "channel/gateway.h"
#include "isolation/egress/audit_file.h"
#include "isolation/egress/egress.h"
#include "isolation/egress/trust.h"
#include "isolation/egress/values.h"

struct egress {
	const struct policy *policy;
	struct secret_values *secrets;
	struct trust trust;
	char *authority; /* with its key, for a gateway that takes another's place */
	char proxy_token[33];
	struct audit_file audit;
	egress_audit_fn *hear; /* may be NULL */
	void *hearer;
	struct watch control;
	pid_t pid;
	uint64_t no_start_before_ms; /* after one that could not start */
	struct list links;
	size_t leaving; /* links that are detached, and wait for the gateway's last word */
	json_t *inner;  /* borrowed; may be NULL */
	json_t *blocked;
	struct strv reached;
};

/* Starts the gateway if need be, and sends it copies of a sandbox's sockets. */
int egress_introduce(struct egress *egress, enum guest_kind kind, const struct fds *sockets,
                     struct error *err);
/* Sends every link's configuration again. */
void egress_refresh_links(void *egress);
/* -E2BIG if a sandbox's configuration would not fit in a message. */
int egress_check_size(const struct egress *egress, struct error *err);
