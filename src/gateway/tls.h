/* TLS towards guests, and towards the hosts that they reach. NULL means that OpenSSL failed. */
#pragma once

#include "http/tls.h"
#include "policy/address.h"

enum tls_check {
	TLS_UNCHECKED, /* only where a database's URL says so */
	TLS_CHAIN_ONLY,
	TLS_CHAIN_AND_NAME,
};

/* Roots to trust besides the host's. The text must last. */
void tls_trust(struct span pem);
SSL *tls_towards_guest(const struct destination *host);
/* `only_roots`, if not NULL, is PEM that replaces the usual roots. */
SSL *tls_towards_host(const struct destination *host, enum tls_check check, const char *only_roots);
