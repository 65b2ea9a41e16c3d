/* An API server's address and roots, and our credentials, which are read again as they age. */
#pragma once

#include <openssl/ssl.h>

#include "base/json.h"

struct kube_login {
	json_t *found; /* from kubeconfig_find() */
	char *host, *port, *authority;
	char *prefix; /* of every path; mostly empty */
	SSL_CTX *context;
	char *token; /* may be NULL */
	uint64_t stale_at_ms;
};

/* Afterwards, even on failure, kube_login_done() is due. */
int kube_login_init(struct kube_login *login, json_t *found, struct error *err);
void kube_login_done(struct kube_login *login);
/* Before each request. A credential plugin blocks while it runs. A failure keeps what there is. */
void kube_login_refresh(struct kube_login *login);
/* The server has refused them. */
void kube_login_expire(struct kube_login *login);
/* NULL if OpenSSL failed. */
SSL *kube_login_start_tls(const struct kube_login *login);
