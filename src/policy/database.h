/* A PostgreSQL URL, as a secret's value. */
#pragma once

#include "base/error.h"
#include "policy/address.h"

/* libpq's sslmode. */
enum database_tls {
	DATABASE_TLS_DISABLE,
	DATABASE_TLS_PREFER,
	DATABASE_TLS_REQUIRE,
	DATABASE_TLS_VERIFY_CA,
	DATABASE_TLS_VERIFY_FULL,
};

struct database {
	char *user, *password, *name; /* decoded; the last may be empty */
	struct destination server;
	/* As the guest knows it. A server on the host's loopback gets a name of its own. */
	struct destination seen_as;
	enum database_tls tls;
	bool binds_channel;     /* the login must be tied to the TLS connection */
	char *root_certificate; /* a path, or NULL */
	char *prefix, *suffix;  /* the guest's URL is these around a placeholder */
};

/* The errors repeat no part of the URL but its scheme. Afterwards database_done() is due. */
int database_parse(struct span url, struct database *out, struct error *err);
void database_done(struct database *database);
