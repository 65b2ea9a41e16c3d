/* The client's side of SCRAM-SHA-256 (RFC 5802 and 7677), as PostgreSQL uses it. */
#pragma once

#include "base/error.h"
#include "gateway/digest.h"

struct scram {
	char nonce[25];
	struct buf binding; /* the header of the first message, and the hash of the certificate */
	struct digest server_signature;
	bool proved;
};

/* With the hash of the server's certificate, the login is tied to this TLS connection. */
void scram_first(struct scram *scram, bool over_tls, struct span certificate_hash, struct buf *out);
int scram_final(struct scram *scram, struct span server_first, const char *password,
                struct buf *out, struct error *err);
/* Has the server shown that it knows the password too? */
bool scram_verify(const struct scram *scram, struct span server_final);
void scram_done(struct scram *scram);
