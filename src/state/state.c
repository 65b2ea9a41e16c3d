#include "state/state.h"

#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/filesystem.h"
#include "base/path.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/tree.h"

#define STATE_FORMAT 1
#define PRIVATE_PREFIX "private-"
#define TENANT_PREFIX "tenant-"
#define FOR_ONE "for-one"
#define LAYERS "sandboxes"
#define ADDRESS "address"
#define PULSE "pulse"
#define LET_GO_WITHIN_MS 20000
#define LOOK_AGAIN_MS 5

char *state_locate(const struct strv *env, const char *cwd, const char *home)
{
	const char *named = env_get(env, "HUTCH_HOME"), *xdg = env_get(env, "XDG_STATE_HOME");

	if (named && *named)
		return path_resolve(cwd, named);
	return xdg && xdg[0] == '/' ? path_resolve(xdg, "hutch")
	                            : path_resolve(home, ".local/state/hutch");
}

static int check_format(int fd, const char *path, bool create, struct error *err)
{
	AUTO_FREE char *line = xformat("%d\n", STATE_FORMAT);
	uint64_t format = 0;

	if (faccessat(fd, "format", F_OK, 0) < 0 && create) {
		int r = file_replace(fd, "format", span_of(line));

		return r < 0 ? error_sys(err, r, "cannot write to the state folder %s", path) : 0;
	}
	if (!file_read_number(fd, "format", "", &format) || format != STATE_FORMAT)
		return error_set(
			err, -ENOTSUP,
			"the state folder %s is not in format %d; use the version of hutch "
			"that wrote it, or set HUTCH_HOME to another folder",
			path, STATE_FORMAT);
	return 0;
}

static int open_folder(struct state *state, struct error *err)
{
	int r = path_make_folders(state->path, 0700);
	struct stat st;

	if (r == 0)
		r = state->fd = fd_open(AT_FDCWD, state->path, O_RDONLY | O_DIRECTORY, 0);
	if (r < 0)
		return error_sys(err, r, "set HUTCH_HOME to a folder of your own; cannot use %s",
		                 state->path);
	if (fstat(state->fd, &st) < 0 || st.st_uid != geteuid())
		return error_set(
			err, -EPERM,
			"the state folder %s is another user's; set HUTCH_HOME to your own",
			state->path);
	if (filesystem_is_remote(state->fd))
		return error_set(
			err, -ENOTSUP,
			"the state folder %s is on a network or FUSE file system, where locks "
			"and overlays cannot be relied on; set HUTCH_HOME to a local folder",
			state->path);
	return 0;
}

int state_open_part(const char *path, const char *part, bool create, struct error *err)
{
	AUTO_FREE char *copy = xstrdup(path), *part_path = path_resolve(path, part);
	struct state state = { .path = copy, .fd = -1 };

	if (!create && access(part_path, F_OK) < 0)
		return error_errno(err, "cannot open %s", part_path);
	int r = open_folder(&state, err);
	AUTO_CLOSE int fd = state.fd;
	if (r < 0)
		return r;
	flock(fd, LOCK_EX);
	r = check_format(fd, path, create, err);
	if (r < 0)
		return r;
	if (mkdirat(fd, part, 0700) < 0 && errno != EEXIST)
		return error_errno(err, "cannot create %s", part_path);
	r = fd_open(fd, part, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
	return r < 0 ? error_sys(err, r, "cannot open %s", part_path) : r;
}

void state_make_key(char key[API_KEY_SIZE])
{
	char digits[API_KEY_SIZE - 4];

	text_random(digits, sizeof(digits), ALPHABET_HEX);
	snprintf(key, API_KEY_SIZE, "e2b_%s", digits);
}

void state_make_secret_key(char key[SECRET_KEY_SIZE])
{
	key[0] = SECRET_KEY_FORMAT;
	if (getentropy(key + 1, SECRET_KEY_SIZE - 1) < 0)
		abort();
}

int state_read_key(int fd, const char *path, char key[API_KEY_SIZE], struct error *err)
{
	AUTO_BUF struct buf text = { 0 };
	int r = file_read(fd, API_KEY_FILE, &text, KIB);

	if (r < 0)
		return error_sys(err, r, "cannot read %s/" API_KEY_FILE, path);
	const char *line = buf_string(&text);
	if (strncmp(line, "e2b_", 4) != 0 || strspn(line + 4, ALPHABET_HEX) != API_KEY_SIZE - 5)
		return error_set(err, -EINVAL,
		                 "%s/" API_KEY_FILE
		                 " is damaged; remove it, and a new key will be made",
		                 path);
	snprintf(key, API_KEY_SIZE, "%.*s", (int)API_KEY_SIZE - 1, line);
	return 0;
}

int state_replace_key(int fd, const char *path, char key[API_KEY_SIZE], struct error *err)
{
	state_make_key(key);
	AUTO_FREE char *line = xformat("%s\n", key);
	int r = file_replace(fd, API_KEY_FILE, span_of(line));

	if (r == 0 && fsync(fd) < 0)
		r = last_errno();
	return r < 0 ? error_sys(err, r, "cannot save the API key in %s", path) : 0;
}

static int establish_key(struct state *state, struct error *err)
{
	if (state->private) {
		state_make_key(state->api_key);
		return 0;
	}
	int r = state_read_key(state->fd, state->path, state->api_key, err);
	return r == -ENOENT ? state_replace_key(state->fd, state->path, state->api_key, err) : r;
}

static int lock_store(int stores_fd, const char *name)
{
	AUTO_CLOSE int fd = fd_open(stores_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);

	if (fd < 0)
		return fd;
	return flock(fd, LOCK_EX | LOCK_NB) < 0 ? last_errno() : TAKE_FD(fd);
}

/* Guests' files are not ours to remove, but the isolation level's. */
static void inherit_store(const struct state *state, int stores_fd, const char *name)
{
	AUTO_CLOSE int fd = lock_store(stores_fd, name);
	AUTO_FREE char *heir = xformat(LAYERS "/%s", name);

	if (fd < 0 || (renameat(fd, LAYERS, state->store_fd, heir) < 0 && errno != ENOENT) ||
	    tree_remove(stores_fd, name) == 0)
		return;
	AUTO_DIR DIR *rest = dir_open(fd, ".");
	for (struct dirent *entry; (entry = dir_next(rest));) {
		AUTO_FREE char *other_heir = xformat("%s-%s", heir, entry->d_name);

		if (tree_remove(fd, entry->d_name) < 0)
			renameat(fd, entry->d_name, state->store_fd, other_heir);
	}
	unlinkat(stores_fd, name, AT_REMOVEDIR);
}

static void inherit_abandoned(const struct state *state)
{
	AUTO_DIR DIR *stores = dir_open(state->fd, STORES);

	for (struct dirent *entry; (entry = dir_next(stores));)
		if (strncmp(entry->d_name, PRIVATE_PREFIX, strlen(PRIVATE_PREFIX)) == 0)
			inherit_store(state, dirfd(stores), entry->d_name);
}

/*
 * A child that a killed server had just forked shares its lock for a moment. A record lock is not
 * inherited, so that tells such a child from a server.
 */
static int claim_store(struct state *state, int stores_fd, const char *name)
{
	AUTO_FREE char *path = xformat("%s/" PULSE, name);
	AUTO_CLOSE int pulse_fd = fd_open(stores_fd, path, O_WRONLY | O_CREAT, 0600);
	int fd;

	if (pulse_fd < 0)
		return pulse_fd;
	if (lockf(pulse_fd, F_TLOCK, 0) < 0)
		return errno == EACCES ? -EWOULDBLOCK : last_errno();
	for (int waited_ms = 0;
	     (fd = lock_store(stores_fd, name)) == -EWOULDBLOCK && waited_ms < LET_GO_WITHIN_MS;
	     waited_ms += LOOK_AGAIN_MS)
		usleep(LOOK_AGAIN_MS * 1000);
	if (fd >= 0)
		state->pulse_fd = TAKE_FD(pulse_fd);
	return fd;
}

static int open_store(struct state *state, const char *name, struct error *err)
{
	state->store_path = xformat("%s/" STORES "/%s", state->path, name);

	int r = path_make_folders(state->store_path, 0700);
	AUTO_CLOSE int stores_fd = fd_open(state->fd, STORES, O_RDONLY | O_DIRECTORY, 0);
	if (r == 0)
		r = state->store_fd = claim_store(state, stores_fd, name);
	if (r == -EWOULDBLOCK)
		return error_set(err, r,
		                 "another server is using the state folder %s; stop it, or set "
		                 "HUTCH_HOME to another folder",
		                 state->path);
	if (r >= 0 && mkdirat(state->store_fd, LAYERS, 0700) < 0 && errno != EEXIST)
		r = last_errno();
	return r < 0 ? error_sys(err, r, "cannot use %s", state->store_path) : 0;
}

static int open_own_store(struct state *state, struct error *err)
{
	char unique[13];

	text_random(unique, sizeof(unique), ALPHABET_ID);
	AUTO_FREE char *name =
		state->private ? xformat(PRIVATE_PREFIX "%s", unique) : xstrdup(MAIN_STORE);
	int r = open_store(state, name, err);

	if (r < 0)
		return r;
	unlinkat(state->store_fd, ADDRESS, 0);
	unlinkat(state->store_fd, FOR_ONE, 0);
	inherit_abandoned(state);
	return 0;
}

int state_open_tenant(struct state *state, const struct state *server, const char *tenant,
                      struct error *err)
{
	AUTO_FREE char *name = xformat(TENANT_PREFIX "%s", tenant);

	*state = (struct state){ .path = xstrdup(server->path),
		                 .store_fd = -1,
		                 .cluster = server->cluster };
	state_make_key(state->api_key);
	state->fd = fd_open(server->fd, ".", O_RDONLY | O_DIRECTORY, 0);
	return state->fd < 0 ? error_sys(err, state->fd, "cannot use %s", state->path)
	                     : open_store(state, name, err);
}

enum tenant_store state_inspect_tenant(const struct state *server, const char *tenant)
{
	AUTO_FREE char *path = xformat(STORES "/" TENANT_PREFIX "%s/" LAYERS, tenant);
	AUTO_DIR DIR *layers = dir_open(server->fd, path);

	if (server->cluster)
		return STORE_HAS_SANDBOXES;
	if (layers)
		return dir_next(layers) ? STORE_HAS_SANDBOXES : STORE_HAS_NO_SANDBOX;
	return faccessat(server->fd, path, F_OK, 0) < 0 ? STORE_IS_ABSENT : STORE_HAS_SANDBOXES;
}

int state_mark_for_one(const struct state *state, struct error *err)
{
	AUTO_CLOSE int fd = fd_open(state->store_fd, FOR_ONE, O_WRONLY | O_CREAT, 0600);

	return fd < 0 ? error_sys(err, fd, "cannot write to %s", state->store_path) : 0;
}

bool state_server_is_for_one(const char *path)
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0);

	/* Our probe takes the store's lock for a moment, which a starting server must not see. */
	flock(fd, LOCK_EX);
	AUTO_CLOSE int probe_fd = lock_store(fd, STORES "/" MAIN_STORE);
	return probe_fd == -EWOULDBLOCK &&
	       faccessat(fd, STORES "/" MAIN_STORE "/" FOR_ONE, F_OK, 0) == 0;
}

int state_open(struct state *state, const char *path, bool private, struct error *err)
{
	*state = (struct state){
		.path = xstrdup(path), .fd = -1, .store_fd = -1, .private = private
	};

	int r = open_folder(state, err);
	if (r < 0)
		return r;
	/* Servers start one at a time, so that none takes another's new store for abandoned. */
	flock(state->fd, LOCK_EX);
	r = check_format(state->fd, path, true, err);
	if (r == 0)
		r = open_own_store(state, err);
	if (r == 0)
		r = establish_key(state, err);
	flock(state->fd, LOCK_UN);
	return r;
}

void state_done(struct state *state)
{
	if (!state->path)
		return;
	if (state->store_fd >= 0) {
		fd_close(&state->pulse_fd);
		unlinkat(state->store_fd, ADDRESS, 0);
		unlinkat(state->store_fd, FOR_ONE, 0);
		unlinkat(state->store_fd, ROSTER_SOCKET, 0);
		unlinkat(state->store_fd, API_SOCKET, 0);
		/* If a sandbox's files are still there, the next server inherits them. */
		if (state->private && unlinkat(state->store_fd, LAYERS, AT_REMOVEDIR) == 0)
			tree_remove(AT_FDCWD, state->store_path);
	}
	fd_close(&state->store_fd);
	fd_close(&state->fd);
	free(state->store_path);
	free(state->path);
	explicit_bzero(state, sizeof(*state));
}

char *state_layers_path(const struct state *state)
{
	return path_resolve(state->store_path, LAYERS);
}

int state_listen(const struct state *state, const char *name, struct error *err)
{
	unlinkat(state->store_fd, name, 0);

	AUTO_CLOSE int fd = socket_listen_at(state->store_fd, name);
	int r = fd < 0 ? fd : fd_set_nonblocking(fd);
	return r < 0 ? error_sys(err, r, "cannot listen in %s", state->store_path) : TAKE_FD(fd);
}

bool state_announced(const char *path, const char *url)
{
	AUTO_FREE char *file = xformat("%s/" STORES "/" MAIN_STORE "/" ADDRESS, path);
	AUTO_BUF struct buf text = { 0 };
	struct span first;

	file_read(AT_FDCWD, file, &text, KIB);

	struct span rest = buf_span(&text);
	return span_take_item(&rest, ' ', &first) && span_is(first, url);
}

int state_announce(const struct state *state, const char *authority, struct error *err)
{
	int r = file_replace(state->store_fd, ADDRESS, span_of(authority));

	return r < 0 ? error_sys(err, r, "cannot write to %s", state->store_path) : 0;
}

int state_find_server(const char *path, char **authority, char key[API_KEY_SIZE], struct error *err)
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0);
	AUTO_BUF struct buf address = { 0 };

	/* Our probe takes the store's lock for a moment, which a starting server must not see. */
	flock(fd, LOCK_EX);
	AUTO_CLOSE int probe_fd = lock_store(fd, STORES "/" MAIN_STORE);
	if (probe_fd != -EWOULDBLOCK ||
	    file_read(fd, STORES "/" MAIN_STORE "/" ADDRESS, &address, KIB) < 0)
		return error_set(err, -ENOENT,
		                 "no server is running with the state folder %s; start one with "
		                 "`hutch serve`",
		                 path);
	int r = check_format(fd, path, false, err);
	if (r == 0 && (r = state_read_key(fd, path, key, err)) == 0)
		*authority = span_dup(buf_span(&address));
	return r;
}
