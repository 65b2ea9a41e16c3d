/* One sandbox, as the gateway knows it: by the sockets that it was handed, never by what it says.
 */
#pragma once

#include "base/loop.h"
#include "base/socket.h"
#include "channel/gateway.h"
#include "gateway/aliases.h"
#include "gateway/credentials.h"
#include "gateway/lookup.h"
#include "policy/socks_proxy.h"

#define GUEST_FLOWS_MAX 1024

struct guest {
	struct watch control, dns, listener;
	char *id;
	char *flag;        /* the one that would allow a destination */
	bool is_proxied;   /* its listener takes a proxy's requests, and it has no DNS */
	char *proxy_token; /* which must carry this */
	bool is_handed;    /* see GUEST_HANDED; it has no DNS either */
	struct network network;
	struct client_rules client;
	struct socks_proxy socks;
	json_t *socks_source; /* which that borrows from */
	struct credentials credentials;
	uint64_t *sent; /* for each rule */

	struct aliases aliases;
	struct lookups lookups;
	struct list flows, questions;
	size_t flow_count, question_count;
	size_t held_bytes; /* of bodies that wait to be signed */
	struct timer accept_again, closing;
	uint64_t closing_since_ms; /* 0 until the host has let go of it */

	struct buf audit;
	struct timer audit_due;
	uint64_t audit_dropped;
	uint64_t audit_dropped_told; /* by the lines that wait, which may be dropped in turn */
	struct strv reported;        /* refusals and destinations that the host has been told of */
};

/* Takes the sockets that channel/gateway.h lists. It frees itself. */
void guest_start(struct fds *sockets, enum guest_kind kind);
/* The secret that is a login to this database, if any is. */
const struct credential *guest_database_at(const struct guest *guest, const struct destination *to);

/* In answers.c: DNS. */
void guest_on_question(struct watch *watch, uint32_t events);
void guest_drop_questions(struct guest *guest);
