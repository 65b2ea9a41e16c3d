/* A server's certificate and key, which are read again when their files change. */
#pragma once

#include <openssl/ssl.h>

#include "base/error.h"

struct certificate;

/* Both files are PEM. The first holds the chain, its own certificate first. */
int certificate_open(const char *chain_path, const char *key_path, struct certificate **out,
                     struct error *err);
/* Accepts NULL. */
void certificate_free(struct certificate *certificate);
/* TLS for one client, or NULL if OpenSSL failed. */
SSL *certificate_accept(struct certificate *certificate);

/* Is it valid for this name or address? */
bool certificate_covers(const struct certificate *certificate, const char *host);
/* What follows "*." in the first of its names that has one, on the heap; or NULL. */
char *certificate_wildcard(const struct certificate *certificate);
