/* Where a server is found: its address, its domain and its certificate. */
#pragma once

#include "http/listener.h"
#include "http/server.h"

/* As the flags give them. All but the first may be NULL. */
struct site_options {
	const char *address, *domain, *chain_path, *key_path;
};

struct site {
	struct listener listener;
	bool is_listening;
	struct certificate *certificate; /* NULL without TLS */
	char *domain;                    /* NAME[:PORT], beneath which the ports of sandboxes are */
	char *url;                       /* of the API, for a client on this machine */
	struct http_server *server;
};

/* Afterwards, even on failure, site_done() is due. A zeroed site may have that too. */
int site_open(struct site *site, const struct site_options *options, struct error *err);
void site_serve(struct site *site, http_handler *handler, void *context);
void site_done(struct site *site);
