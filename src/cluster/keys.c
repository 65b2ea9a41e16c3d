/*
 * One Secret holds the keys. Each server copies it into its state folder, where all else looks for
 * them as it does on one machine.
 *
 * `hutch key` changes that copy under the folder's lock, and then asks the server to commit it. The
 * copy is refreshed only under the same lock. So a commit is on condition of the very version that
 * was changed, and never undoes what was done through another server.
 */
#include <sys/file.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/internal.h"
#include "state/keys.h"
#include "state/shared.h"

#define LINK_KEY "link-key"
#define LOCKED_WAIT_MS 50
#define SECRET_MAX MIB
#define TRIES_MAX 5

struct key_copy {
	struct cluster *cluster;
	struct state *state;
	char *name, *version; /* of the Secret, as it was last copied */
	int folder_fd;        /* -1 for a private store, which has keys of its own */
	struct watch listener, command;
	struct kube_call *commit;
	struct timer refresh;
};

static const struct part {
	const char *name;
	bool is_in_folder;
} parts[] = { { API_KEY_FILE }, { SECRET_KEY_FILE }, { KEYS_FILE, true } };

static int place_of(const struct key_copy *copy, const struct part *part)
{
	return part->is_in_folder ? copy->folder_fd : copy->state->fd;
}

static bool decode(json_t *digest, const char *key, struct buf *out)
{
	return text_decode_base64(
		       out, json_span(json_object_get(json_object_get(digest, "data"), key))) &&
	       buf_len(out) > 0;
}

static void encode(json_t *data, const char *key, struct span value)
{
	AUTO_BUF struct buf text = { 0 };

	text_add_base64(&text, value);
	json_object_set_new(data, key, json_text(buf_span(&text)));
}

static int copy_part(const struct key_copy *copy, json_t *digest, const struct part *part)
{
	AUTO_BUF struct buf wanted = { 0 }, there = { 0 };
	int fd = place_of(copy, part);

	file_read(fd, part->name, &there, SECRET_MAX);
	if (!decode(digest, part->name, &wanted))
		return part->is_in_folder && unlinkat(fd, part->name, 0) < 0 && errno != ENOENT
		               ? last_errno()
		               : 0;
	return span_equal(buf_span(&wanted), buf_span(&there))
	               ? 0
	               : file_replace(fd, part->name, buf_span(&wanted));
}

static int copy_all(struct key_copy *copy, int lock)
{
	json_t *digest = mirror_get(copy->cluster->secrets, copy->name);
	int r = flock(copy->folder_fd, lock) < 0 ? last_errno() : 0;

	ARRAY_EACH(part, parts)
		r = r < 0 || !digest ? r : copy_part(copy, digest, part);
	if (r == 0 && digest)
		free(TAKE(copy->version, xstrdup(kube_text(digest, "version"))));
	flock(copy->folder_fd, LOCK_UN);
	return r;
}

static void on_refresh(struct timer *timer)
{
	struct key_copy *copy = CONTAINER_OF(timer, struct key_copy, refresh);
	int r = copy_all(copy, LOCK_EX | LOCK_NB);

	if (r < 0 && r != -EWOULDBLOCK)
		log_line("cannot copy the cluster's keys into %s: %s", copy->state->path,
		         strerror(-r));
	if (r < 0)
		timer_start(timer, r == -EWOULDBLOCK ? LOCKED_WAIT_MS : 100 * LOCKED_WAIT_MS,
		            on_refresh);
}

void keys_on_secret_changed(struct cluster *cluster, json_t *digest)
{
	struct key_copy *copy = cluster->keys;

	if (copy && copy->version && strcmp(kube_text(digest, "name"), copy->name) == 0)
		on_refresh(&copy->refresh);
}

static void dismiss(struct key_copy *copy)
{
	watch_close(&copy->command);
	watch_set(&copy->listener, EPOLLIN);
	on_refresh(&copy->refresh);
}

static void on_committed(void *owner, json_t *object, const struct error *err)
{
	struct key_copy *copy = owner;
	const char *answer = !err ? KEYS_COMMITTED
	                     : err->code == KUBE_CONFLICT
	                             ? "they were changed through another server "
	                               "meanwhile; run the command again"
	                             : err->text;

	copy->commit = NULL;
	if (object)
		mirror_note(copy->cluster->secrets, object);
	socket_send(copy->command.fd, span_of(answer), NULL, MSG_DONTWAIT);
	dismiss(copy);
}

static void on_command(struct watch *watch, uint32_t events)
{
	struct key_copy *copy = CONTAINER_OF(watch, struct key_copy, command);

	if (recv(watch->fd, &(char){ 0 }, 1, MSG_DONTWAIT) != 1) {
		dismiss(copy);
		return;
	}

	json_t *data = json_object();
	AUTO_JSON json_t *patch = json_pack("{s:{s:s}, s:o}", "metadata", "resourceVersion",
	                                    copy->version, "data", data);
	ARRAY_EACH(part, parts) {
		AUTO_BUF struct buf text = { 0 };

		if (file_read(place_of(copy, part), part->name, &text, 16 * SECRET_MAX) == 0)
			encode(data, part->name, buf_span(&text));
	}
	watch_set(watch, 0);
	copy->commit = kube_send(copy->cluster->kube,
	                         &(struct kube_request){ KUBE_MERGE, &kind_secret, copy->name,
	                                                 .body = patch, .done = on_committed,
	                                                 .owner = copy });
}

static void on_connection(struct watch *watch, uint32_t events)
{
	struct key_copy *copy = CONTAINER_OF(watch, struct key_copy, listener);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);

	if (fd < 0)
		return;
	watch_set(watch, 0);
	watch_start(&copy->command, fd, EPOLLIN, on_command);
}

static int add_missing(json_t *digest, json_t *data, struct error *err)
{
	json_t *there = json_object_get(digest, "data");
	AUTO_BUF struct buf link_key = { 0 };
	char api_key[API_KEY_SIZE], secret_key[SECRET_KEY_SIZE];
	const char *key;
	json_t *value;

	if (pinned_make_key(&link_key, err) < 0)
		return err->code;
	state_make_key(api_key);
	state_make_secret_key(secret_key);
	encode(data, LINK_KEY, buf_span(&link_key));
	encode(data, API_KEY_FILE, span_of(api_key));
	encode(data, SECRET_KEY_FILE, (struct span){ secret_key, sizeof(secret_key) });
	json_object_foreach(there, key, value)
		json_object_del(data, key);
	return 0;
}

/* The operator may have made the Secret, with an API key of their choosing. */
static int complete(struct key_copy *copy, struct error *err)
{
	struct cluster *cluster = copy->cluster;
	struct kube_request request = { KUBE_GET, &kind_secret, copy->name };
	json_t *metadata = cluster_metadata(cluster, copy->name), *data = json_object();
	AUTO_JSON json_t *found = NULL, *written = NULL;
	AUTO_JSON json_t *body = json_pack("{s:o, s:o}", "metadata", metadata, "data", data);
	int r = kube_ask(cluster->kube, request, &found, err);

	if ((r < 0 && r != -ENOENT) || add_missing(found, data, err) < 0)
		return err->code;
	json_object_update_new(metadata, json_pack("{s:O*}", "resourceVersion",
	                                           kube_field(found, "metadata.resourceVersion")));
	request = (struct kube_request){ found ? KUBE_MERGE : KUBE_CREATE, &kind_secret,
		                         found ? copy->name : NULL, .body = body };
	if ((r = kube_ask(cluster->kube, request, &written, err)) == 0)
		mirror_note(cluster->secrets, written);
	return r;
}

static int keep_copy(struct key_copy *copy, struct error *err)
{
	struct state *state = copy->state;
	int r = copy->folder_fd = state_open_part(state->path, KEYS_FOLDER, true, err);

	if (r < 0)
		return r;
	if ((r = copy_all(copy, LOCK_EX)) < 0)
		return error_sys(err, r, "cannot copy the cluster's keys into %s", state->path);
	if (state_read_key(state->fd, state->path, state->api_key, err) < 0)
		return error_set(err, -EINVAL,
		                 "in the Secret %s, " API_KEY_FILE
		                 " must be e2b_ and 40 hexadecimal digits",
		                 copy->name);
	unlinkat(state->fd, KEYS_SOCKET, 0);
	if ((r = socket_listen_at(state->fd, KEYS_SOCKET)) < 0)
		return error_sys(err, r, "cannot listen in %s", state->path);
	watch_start(&copy->listener, r, EPOLLIN, on_connection);
	return 0;
}

int keys_set_up(struct cluster *cluster, struct state *state, struct error *err)
{
	struct key_copy *copy = cluster->keys = NEW(struct key_copy);
	AUTO_BUF struct buf key = { 0 };
	int r = KUBE_CONFLICT;

	*copy = (struct key_copy){ cluster, state, cluster_name_for(cluster, "keys"),
		                   .folder_fd = -1 };
	for (int i = 0; i < TRIES_MAX && (r == KUBE_CONFLICT || r == -EEXIST); i++)
		r = complete(copy, err);
	if (r < 0)
		return r;
	decode(mirror_get(cluster->secrets, copy->name), LINK_KEY, &key);
	if (pinned_init(&cluster->identity, buf_span(&key), err) < 0) {
		error_prefix(err, LINK_KEY " in the Secret %s", copy->name);
		return err->code;
	}
	return state->private ? 0 : keep_copy(copy, err);
}

void keys_done(struct cluster *cluster)
{
	struct key_copy *copy = TAKE_PTR(cluster->keys);

	if (!copy)
		return;
	kube_cancel(copy->commit);
	watch_close(&copy->command);
	watch_close(&copy->listener);
	timer_stop(&copy->refresh);
	fd_close(&copy->folder_fd);
	free(copy->name);
	free(copy->version);
	free(copy);
}
