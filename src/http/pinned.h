/* TLS 1.3 between two of our own programs. Each knows the other by its key's fingerprint alone. */
#pragma once

#include <openssl/ssl.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/sha256.h"

/* A zeroed one may be given to pinned_done(). */
struct pinned {
	SSL_CTX *context;
	struct sha256_text fingerprint;
};

/* Adds a new private key, in PEM. */
int pinned_make_key(struct buf *out, struct error *err);
int pinned_init(struct pinned *pinned, struct span key, struct error *err);
void pinned_done(struct pinned *pinned);
/* `peer` must outlast the result, which is NULL if OpenSSL failed. */
SSL *pinned_start(const struct pinned *pinned, const struct sha256_text *peer, bool accepts);
