/* The certificate authority that guests trust. It lasts as long as one hutch process does. */
#pragma once

#include <openssl/ssl.h>

#include "base/buf.h"
#include "base/error.h"
#include "policy/address.h"

/* From what authority_save() wrote, or with NULL, a new one. */
int authority_init(const char *saved, struct error *err);
void authority_save(struct buf *with_key, struct buf *certificate);
/* Makes a connection present a certificate for this host. */
bool authority_certify(SSL *tls, const struct destination *host);
