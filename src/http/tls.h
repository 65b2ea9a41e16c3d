/* What every use of TLS for HTTP has in common. NULL means that OpenSSL failed. */
#pragma once

#include <openssl/ssl.h>

/* For links. It keeps no sessions, and as a server agrees to no protocol but HTTP/1.1. */
SSL_CTX *tls_context_new(const SSL_METHOD *method);
/* For a client. We speak no other version. */
void tls_offer_http(SSL *tls);
