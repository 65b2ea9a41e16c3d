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

/* Borrows from the reference. Afterwards, even on failure, registry_done() is due. */
int registry_init(struct registry *registry, const struct reference *reference, bool plain_http,
                  struct error *err);
/* Closes its connections, as is due before a fork. It keeps its token. */
void registry_hang_up(struct registry *registry);
void registry_done(struct registry *registry);
#define AUTO_REGISTRY CLEANUP(registry_done)
