/* Requests to a server: over its socket in the state folder, or by its URL. */
#pragma once

#include <curl/curl.h>

#include "cli/options.h"

/* A zeroed one is closed. */
struct remote {
	char *url, *key;
	char *socket_path; /* NULL for one that is elsewhere */
	int store_fd;
	/* Once a sandbox has been entered. The user is borrowed, and may be NULL. */
	char *sandbox_id, *token;
	const char *user;
};

/* `server` is the value of --server, or NULL. */
int remote_open(struct remote *remote, const struct invocation *invocation, const char *server,
                struct error *err);
int remote_open_url(struct remote *remote, const struct invocation *invocation, const char *url,
                    struct error *err);
int remote_open_store(struct remote *remote, const struct invocation *invocation, const char *store,
                      const char *key, struct error *err);
void remote_done(struct remote *remote);
#define AUTO_REMOTE CLEANUP(remote_done)

/* One request. A zeroed one is idle. */
struct transfer {
	const struct remote *remote;
	CURL *easy;
	struct curl_slist *headers;
	struct buf body, answer;
	char *next_token;
	char failure[CURL_ERROR_SIZE];
	CURLcode result;
	bool is_over;
	/* Optional: takes the body of a success in pieces, in place of `answer`. */
	int (*take)(struct transfer *transfer, struct span bytes);
	int taking_failed;
};

enum destination_plane {
	TO_SERVER,
	TO_SANDBOX,
};

/* Then set any of curl's options, and start it. */
void transfer_init(struct transfer *transfer, const struct remote *remote,
                   enum destination_plane to, const char *method, const char *path);
void transfer_add_header(struct transfer *transfer, const char *format, ...) PRINTF(2);
void transfer_set_body(struct transfer *transfer, const char *type, struct span body);
/* Takes over `body`. */
void transfer_set_json(struct transfer *transfer, json_t *body);
void transfer_start(struct transfer *transfer);
/* Moves all that have been started along, after waiting for them or for these descriptors. */
void transfers_wait(struct curl_waitfd *others, unsigned count);
/* Of one that is over. An error has the server's words, and a code that fits its status. */
int transfer_outcome(struct transfer *transfer, struct error *err);
/* Starts it, and waits for that. */
int transfer_run(struct transfer *transfer, struct error *err);
void transfer_done(struct transfer *transfer);
#define AUTO_TRANSFER CLEANUP(transfer_done)
/* Once none is left. */
void transfers_done(void);

/* Takes over `body`. It and `out` may be NULL. */
int remote_ask(const struct remote *remote, enum destination_plane to, const char *method,
               const char *path, json_t *body, json_t **out, struct error *err);
/* PREFIX and then the text, escaped for a URL. On the heap. */
char *url_with(const char *prefix, const char *text);
