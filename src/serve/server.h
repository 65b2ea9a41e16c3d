/* What `hutch serve` and `hutch mcp` share: a state folder, its tenants, and the API on a socket.
 */
#pragma once

#include "api/api.h"
#include "base/loop.h"
#include "cli/options.h"

#define KUBERNETES_HELP "The settings of --isolation kubernetes, in YAML"

struct server {
	struct invocation invocation;
	const char *cluster_settings; /* may be NULL */
	bool is_private;
	uint16_t port; /* of the API on TCP, or 0 */
	struct state state;
	struct e2b_front front;
	struct watch signals, roster;
	struct http_server *local; /* for the command line */
};

/* In this order, once the invocation is parsed. The last runs the loop meanwhile. */
int server_begin(struct server *server, watch_fn *on_signal, struct error *err);
int server_open_state(struct server *server, struct error *err);
int server_open_tenants(struct server *server, struct error *err);
/* These two are due even after a failure. Any other listener is closed between them. */
void server_close_tenants(struct server *server, bool ends_sandboxes);
void server_done(struct server *server);

/* In announce.c. Whatever is weaker than on another host is said, not left to be found out. */
void server_say_what_differs(const struct server *server);
void server_say_where(const struct server *server, const char *url, bool is_secure);

/* In json_log.c. From now on all that we and our children say is JSON. Returns the real stderr. */
int json_log_begin(struct error *err);
void json_log_end(void);
