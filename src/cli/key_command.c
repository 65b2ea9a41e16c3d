/* `hutch key`. It only changes files: a running server notices by itself. */
#include <sys/file.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/key_request.h"
#include "cli/whither.h"
#include "policy/document.h"
#include "state/keys.h"
#include "state/shared.h"

struct session {
	struct key_request request;
	struct invocation invocation;
	int state_fd, folder_fd;
	int server_fd; /* through which a cluster's keys are changed, or -1 */
	struct keyring ring;
	struct key_record first; /* its tenant is NULL if no server has made it yet */
	json_t *rows;            /* the keys that the command was about */
};

static void add_row(struct session *session, const struct key_record *key)
{
	const struct tenant_record *tenant = keyring_find_tenant(&session->ring, key->tenant);
	json_t *quotas = quotas_to_json(&tenant->quotas);
	uint64_t cpus = tenant->quotas.of[QUOTA_CPUS];

	if (cpus != UNLIMITED)
		json_object_set_new(quotas, quota_kinds[QUOTA_CPUS].name,
		                    json_real((double)cpus / 1000));
	json_array_append_new(session->rows,
	                      json_pack("{s:s, s:s, s:s, s:s, s:b, s:s?, s:o}", "id",
	                                key_id_of(&key->hash).text, "tenant", key->tenant, "label",
	                                key->label, "created", clock_format(key->created_ms).text,
	                                "readable", key == &session->first, "policy",
	                                tenant->policy_path, "quotas", quotas));
}

static void add_rows(struct session *session, const char *tenant)
{
	if (session->first.tenant && (!tenant || strcmp(tenant, OPERATOR) == 0))
		add_row(session, &session->first);
	for (size_t i = 0; i < session->ring.key_count; i++)
		if (!tenant || strcmp(session->ring.keys[i].tenant, tenant) == 0)
			add_row(session, &session->ring.keys[i]);
}

/* As UTF-8 with its lines in place, so that the server's errors can name them. */
static int copy_policy(const char *path, char **out, struct error *err)
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_RDONLY, 0);
	AUTO_DOCUMENT struct document document = { 0 };
	AUTO_BUF struct buf text = { 0 }, plain = { 0 };
	int r = fd < 0 ? fd : fd_read_all(fd, &text, TENANT_POLICY_MAX);

	if (r == -EFBIG)
		return error_set(err, r, "a tenant's policy file may have 64K; %s has more", path);
	if (r < 0)
		return error_sys(err, r, "cannot read the policy file %s", path);
	if ((r = document_parse(&document, path, buf_span(&text), err)) < 0)
		return r;
	AUTO_JSON json_t *as_is = json_stringn(buf_span(&text).data, buf_len(&text));
	json_add(&plain, document.top.value);
	*out = xstrdup(buf_string(as_is && !span_has(buf_span(&text), '\0') ? &text : &plain));
	return 0;
}

static int set_policy(struct session *session, struct tenant_record *tenant, struct error *err)
{
	const char *path = session->request.policy_path;
	AUTO_INVOCATION struct invocation trial = { 0 };

	if (strcmp(tenant->name, OPERATOR) == 0)
		return error_set(err, -EINVAL,
		                 "the operator's policy is the server's own; give it to `hutch "
		                 "serve`, or name another tenant");
	free(TAKE_PTR(tenant->policy));
	free(TAKE_PTR(tenant->policy_path));
	free(TAKE_PTR(tenant->policy_folder));
	if (strcmp(path, "none") == 0)
		return 0;
	tenant->policy_path = path_resolve(session->invocation.cwd, path);
	tenant->policy_folder = xstrdup(session->invocation.cwd);

	int r = copy_policy(path, &tenant->policy, err);
	if (r == 0 && (r = invocation_for_tenant(&trial, &session->invocation, tenant, err)) == 0)
		invocation_warn_of_credentials(&trial);
	return r;
}

/* Returns how many things it was asked to change. */
static int apply_settings(struct session *session, struct tenant_record *tenant, struct error *err)
{
	const struct key_request *request = &session->request;
	int count = request->policy_path != NULL;

	for (enum quota quota = 0; quota < QUOTA_COUNT; quota++) {
		if (request->has_quota[quota])
			tenant->quotas.of[quota] = request->quotas.of[quota];
		count += request->has_quota[quota];
	}
	return request->policy_path && set_policy(session, tenant, err) < 0 ? err->code : count;
}

static int check_new_key(const struct session *session, const char *name, struct error *err)
{
	const struct keyring *ring = &session->ring;

	if (!tenant_name_is_valid(name))
		return error_set(err, -EINVAL,
		                 "'%s' is not a tenant's name: use up to 32 lower-case letters, "
		                 "digits and '-'",
		                 name);
	if (ring->key_count == KEYS_MAX)
		return error_set(err, -E2BIG, "there are %d keys already; revoke some", KEYS_MAX);
	if (ring->tenant_count == TENANTS_MAX && !keyring_find_tenant(ring, name))
		return error_set(err, -E2BIG, "a state folder holds %d tenants at most",
		                 TENANTS_MAX);
	if (strcmp(name, OPERATOR) != 0 && state_server_is_for_one(session->invocation.state))
		return error_set(err, -EPERM,
		                 "the running server has the defaults, which are for one person; "
		                 "for a second tenant, restart it with --isolation and --allow");
	return 0;
}

static int create_key(struct session *session, struct error *err)
{
	const struct key_request *request = &session->request;
	struct keyring *ring = &session->ring;
	struct key_record key = { .created_ms = clock_unix_ms() };
	char secret[API_KEY_SIZE];

	do {
		state_make_key(secret);
		key.hash = sha256_of(span_of(secret));
	} while (keyring_find_id(ring, key_id_of(&key.hash).text));
	AUTO_FREE char *name = request->words.count > 0 ? xstrdup(request->words.items[0])
	                                                : xformat("t-%.12s", key.hash.text);
	struct tenant_record *known = keyring_find_tenant(ring, name);
	int r = check_new_key(session, name, err);

	if (r < 0 ||
	    (r = apply_settings(session, known ?: keyring_add_tenant(ring, name), err)) < 0)
		return r;
	bool changes_others = known && r > 0;
	key.tenant = xstrdup(name);
	key.label = xstrdup(request->label ?: "");
	APPEND(ring->keys, ring->key_count) = key;
	if ((r = keyring_write(ring, session->folder_fd, err)) < 0)
		return r;
	add_row(session, &key);
	json_object_set_new(json_array_get(session->rows, 0), "key", json_string(secret));
	if (!request->as_json)
		log_line("made %s for the %s tenant %s; it cannot be shown again",
		         key_id_of(&key.hash).text, known ? "existing" : "new", name);
	if (changes_others)
		log_line("the policy and the quotas apply to all keys of %s", name);
	return 0;
}

static int refuse_tenant(const char *name, struct error *err)
{
	return error_set(err, -ENOENT, "there is no tenant '%s'; `hutch key ls` lists the keys",
	                 name);
}

static int set_tenant(struct session *session, struct error *err)
{
	const char *name = session->request.words.items[0];
	struct tenant_record *tenant = keyring_find_tenant(&session->ring, name);
	int r = tenant ? apply_settings(session, tenant, err) : refuse_tenant(name, err);

	if (r == 0)
		return error_set(err, -EINVAL, "give --policy or a quota; see `hutch key --help`");
	if (r < 0 || (r = keyring_write(&session->ring, session->folder_fd, err)) < 0)
		return r;
	add_rows(session, name);
	return 0;
}

static int list_keys(struct session *session, struct error *err)
{
	const struct strv *words = &session->request.words;
	const char *name = words->count > 0 ? words->items[0] : NULL;

	if (name && !keyring_find_tenant(&session->ring, name))
		return refuse_tenant(name, err);
	add_rows(session, name);
	return 0;
}

static bool is_meant(const struct key_record *key, const char *word)
{
	return key->tenant &&
	       (strcmp(word, key->tenant) == 0 || strcmp(word, key_id_of(&key->hash).text) == 0 ||
	        strcmp(sha256_of(span_of(word)).text, key->hash.text) == 0);
}

static bool is_listed(const struct key_record *key, const struct strv *words)
{
	for (size_t i = 0; i < words->count; i++)
		if (is_meant(key, words->items[i]))
			return true;
	return false;
}

static int check_words(const struct session *session, struct error *err)
{
	const struct strv *words = &session->request.words;

	for (size_t i = 0; i < words->count; i++) {
		const char *word = words->items[i];
		bool found = is_meant(&session->first, word);

		for (size_t k = 0; k < session->ring.key_count; k++)
			found |= is_meant(&session->ring.keys[k], word);
		if (!found)
			return error_set(
				err, -ENOENT,
				"nothing was revoked: there is no key for '%s'; `hutch key "
				"ls` lists them",
				strncmp(word, "e2b_", 4) == 0 ? "e2b_..." : word);
	}
	return 0;
}

static int revoke_keys(struct session *session, struct error *err)
{
	const struct strv *words = &session->request.words;
	struct keyring *ring = &session->ring;
	char fresh[API_KEY_SIZE];
	int r = check_words(session, err);

	if (r < 0)
		return r;
	for (size_t i = ring->key_count; i-- > 0;) {
		if (is_listed(&ring->keys[i], words)) {
			add_row(session, &ring->keys[i]);
			keyring_remove_key(ring, &ring->keys[i]);
		}
	}
	if ((r = keyring_write(ring, session->folder_fd, err)) < 0 ||
	    !is_listed(&session->first, words))
		return r;
	add_row(session, &session->first);
	if ((r = state_replace_key(session->state_fd, session->invocation.state, fresh, err)) == 0)
		log_line("the operator has a new first key, which `hutch env` prints");
	return r;
}

static int find_first_key(struct session *session, struct error *err)
{
	static char tenant[] = OPERATOR, label[] = "kept readable, for `hutch env`";
	char key[API_KEY_SIZE];
	struct stat st = { 0 };
	int r = state_read_key(session->state_fd, session->invocation.state, key, err);

	if (r < 0)
		return r == -ENOENT ? 0 : r;
	fstatat(session->state_fd, API_KEY_FILE, &st, 0);
	session->first = (struct key_record){ sha256_of(span_of(key)), tenant, label,
		                              (uint64_t)st.st_mtime * 1000 };
	return 0;
}

static int open_session(struct session *session, struct error *err)
{
	const char *state = session->invocation.state;
	int r = session->folder_fd = state_open_part(state, KEYS_FOLDER, true, err);

	if (r < 0)
		return r;
	session->state_fd = fd_open(session->folder_fd, "..", O_RDONLY | O_DIRECTORY, 0);
	if (flock(session->folder_fd, LOCK_EX) < 0)
		return error_errno(err, "cannot lock the keys in %s", state);
	if (session->request.verb != KEY_LIST &&
	    (r = keys_begin_change(session->state_fd, &session->server_fd, err)) < 0)
		return r;

	AUTO_CLOSE int fd = fd_open(session->folder_fd, KEYS_FILE, O_RDONLY, 0);
	if ((r = keyring_read(&session->ring, fd, state, err)) < 0)
		return r;
	if (!keyring_find_tenant(&session->ring, OPERATOR))
		keyring_add_tenant(&session->ring, OPERATOR);
	return find_first_key(session, err);
}

int key_main(char **args)
{
	static int (*const actions[])(struct session *, struct error *) = {
		[KEY_CREATE] = create_key,
		[KEY_SET] = set_tenant,
		[KEY_LIST] = list_keys,
		[KEY_REVOKE] = revoke_keys,
	};
	struct session session = {
		.state_fd = -1, .folder_fd = -1, .server_fd = -1, .rows = json_array()
	};
	struct error err;
	int r = key_request_parse(&session.request, args, &err)
	                ?: invocation_init(&session.invocation, POLICY_FOR_SERVE, &err);

	if (r == 0 && whither_find_keys(&session.invocation, session.request.server))
		return client_main(args);
	if (r == 0 && (r = open_session(&session, &err)) == 0 &&
	    (r = actions[session.request.verb](&session, &err)) == 0 &&
	    (r = keys_commit(session.server_fd, &err)) == 0)
		r = key_request_print(&session.request, session.rows, &err);
	if (r < 0)
		log_line("%s", err.text);
	json_decref(session.rows);
	keyring_done(&session.ring);
	fd_close(&session.folder_fd);
	fd_close(&session.server_fd);
	fd_close(&session.state_fd);
	invocation_done(&session.invocation);
	strv_done(&session.request.words);
	return r < 0 ? EXIT_HUTCH_FAILED : 0;
}
