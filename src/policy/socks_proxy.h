/* A SOCKS5 proxy that a client has chosen for its sandbox's connections. */
#pragma once

#include "policy/network.h"

/* A zeroed one is none. The strings borrow from the JSON. */
struct socks_proxy {
	struct destination at;
	const char *username, *password; /* the first is NULL if there is no login */
	bool has_tls;
	struct destination certified; /* the host that its certificate must be for */
	const char *roots;            /* in PEM, in place of the host's; or NULL */
};

/* {"address", "username", "password", "tls": {"enabled", "serverName", "caCert"}}, or NULL. */
int socks_proxy_from_json(struct socks_proxy *out, json_t *object, struct error *err);
/* -ERANGE unless the operator lets sandboxes send whatever they like to it. */
int socks_proxy_check(const struct socks_proxy *proxy, const struct network *network,
                      struct error *err);
