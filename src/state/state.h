/* The state folder, and the server's own part of it. docs/architecture.md has the layout. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

#define API_KEY_SIZE (sizeof("e2b_") + 40)
/* It holds the operator's first key, which alone can be read back. */
#define API_KEY_FILE "api-key"
/* What stored secrets and records are sealed under: a format, and a key for AES-256. */
#define SECRET_KEY_FILE "secret-key"
#define SECRET_KEY_FORMAT 1
#define SECRET_KEY_SIZE (1 + 32)
/* In a running server's store; see sandbox/roster.h. */
#define ROSTER_SOCKET "roster.sock"
#define API_SOCKET "api.sock" /* there too */
#define STORES "stores"
#define MAIN_STORE "main"

struct cluster;

struct state {
	char *path;
	int fd;
	char api_key[API_KEY_SIZE];
	/* The server's own folder, locked for as long as this is open. */
	char *store_path;
	int store_fd;
	int pulse_fd; /* locked for as long as this very process lives */
	bool private;
	struct cluster *cluster; /* if set, that holds all that lasts; see shared.h */
};

/* $HUTCH_HOME, or its default. On the heap. */
char *state_locate(const struct strv *env, const char *cwd, const char *home);
/*
 * Opens one of its folders, such as "reviews", checking its owner, file system and format. Without
 * `create`, a missing one gives -ENOENT.
 */
int state_open_part(const char *path, const char *part, bool create, struct error *err);
/*
 * Creates what is missing. A private store has a key of its own and is removed at the end; of the
 * other kind there is one. Afterwards, even on failure, state_done() is due.
 */
int state_open(struct state *state, const char *path, bool private, struct error *err);
void state_done(struct state *state);
/* The folder for the sandboxes' files, which now also holds those that killed servers left. */
char *state_layers_path(const struct state *state);

/* The same as state_open(), for another tenant's store. Its `api_key` is only for the roster. */
int state_open_tenant(struct state *state, const struct state *server, const char *tenant,
                      struct error *err);
enum tenant_store {
	STORE_IS_ABSENT,
	STORE_HAS_NO_SANDBOX,
	STORE_HAS_SANDBOXES, /* or may have */
};
enum tenant_store state_inspect_tenant(const struct state *server, const char *tenant);
/* Tells `hutch key` that the server runs on defaults which are not fit for a second tenant. */
int state_mark_for_one(const struct state *state, struct error *err);
bool state_server_is_for_one(const char *path);

void state_make_key(char key[API_KEY_SIZE]);
void state_make_secret_key(char key[SECRET_KEY_SIZE]);
/* The first key. `fd` and `path` are the state folder's. */
int state_read_key(int fd, const char *path, char key[API_KEY_SIZE], struct error *err);
int state_replace_key(int fd, const char *path, char key[API_KEY_SIZE], struct error *err);

/* A socket in the store, which does not block. */
int state_listen(const struct state *state, const char *name, struct error *err);
/* Tells `hutch env` where the server listens. */
int state_announce(const struct state *state, const char *authority, struct error *err);
/* The other side of that. `authority` is HOST:PORT, on the heap. */
int state_find_server(const char *path, char **authority, char key[API_KEY_SIZE],
                      struct error *err);
/* Has a server announced this URL there? It may have been killed since. */
bool state_announced(const char *path, const char *url);
