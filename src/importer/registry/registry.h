/* A client for pulling from one repository, by the OCI distribution specification. */
#pragma once

#include "importer/registry/credentials.h"
#include "importer/registry/reference.h"
#include "importer/registry/transfer.h"

struct registry {
	struct source source;
	const char *repository;
	char *host; /* the one that is asked, and whose credentials are used: a mirror has its own
	             */
	bool uses_tls, has_answered;
	struct transfer_client client;
	struct credentials credentials; /* looked for when the registry first asks */
	char *authorization;
};

struct registry_access {
	bool plain_http;
	const struct network *network; /* if set, all that it leads to is judged by this */
	const char *login;             /* USER:PASSWORD, in place of what `docker login` saved */
	bool is_stranger;              /* what that saved is not theirs to use */
};

/* Borrows from the reference and the network. Afterwards, even on failure, registry_done() is due.
 */
int registry_init(struct registry *registry, const struct reference *reference,
                  const struct registry_access *access, struct error *err);
/* Closes its connections, as is due before a fork. It keeps its token. */
void registry_hang_up(struct registry *registry);
void registry_done(struct registry *registry);
#define AUTO_REGISTRY CLEANUP(registry_done)
