#include "state/keys.h"

#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"

#define KEYS_FORMAT 1
#define FILE_MAX (128 * MIB)
#define TENANT_NAME_MAX 32

bool tenant_name_is_valid(const char *name)
{
	size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-");

	return len > 0 && len <= TENANT_NAME_MAX && !name[len] && name[0] != '-';
}

struct key_id key_id_of(const struct sha256_text *hash)
{
	struct key_id id;

	snprintf(id.text, sizeof(id.text), "key_%.8s", hash->text);
	return id;
}

struct tenant_record *keyring_find_tenant(const struct keyring *ring, const char *name)
{
	for (size_t i = 0; i < ring->tenant_count; i++)
		if (strcmp(ring->tenants[i].name, name) == 0)
			return &ring->tenants[i];
	return NULL;
}

struct tenant_record *keyring_add_tenant(struct keyring *ring, const char *name)
{
	struct tenant_record *tenant = &APPEND(ring->tenants, ring->tenant_count);

	*tenant = (struct tenant_record){ xstrdup(name), quotas_unlimited() };
	for (enum quota quota = 0; quota < QUOTA_COUNT && strcmp(name, OPERATOR) != 0; quota++)
		tenant->quotas.of[quota] = quota_kinds[quota].for_new_tenant;
	return tenant;
}

struct key_record *keyring_find_hash(const struct keyring *ring, const struct sha256_text *hash)
{
	struct key_record *found = NULL;

	for (size_t i = 0; i < ring->key_count; i++)
		if (span_equal_secret(span_of(ring->keys[i].hash.text), span_of(hash->text)))
			found = &ring->keys[i];
	return found;
}

struct key_record *keyring_find_id(const struct keyring *ring, const char *id)
{
	for (size_t i = 0; i < ring->key_count; i++)
		if (strcmp(key_id_of(&ring->keys[i].hash).text, id) == 0)
			return &ring->keys[i];
	return NULL;
}

size_t keyring_count_keys(const struct keyring *ring, const char *tenant)
{
	size_t count = 0;

	for (size_t i = 0; i < ring->key_count; i++)
		count += strcmp(ring->keys[i].tenant, tenant) == 0;
	return count;
}

void keyring_remove_key(struct keyring *ring, struct key_record *key)
{
	size_t after = (size_t)(&ring->keys[--ring->key_count] - key);

	free(key->tenant);
	free(key->label);
	memmove(key, key + 1, after * sizeof(*key));
}

void keyring_done(struct keyring *ring)
{
	while (ring->key_count > 0)
		keyring_remove_key(ring, &ring->keys[ring->key_count - 1]);
	for (size_t i = 0; i < ring->tenant_count; i++) {
		free(ring->tenants[i].name);
		free(ring->tenants[i].policy);
		free(ring->tenants[i].policy_path);
		free(ring->tenants[i].policy_folder);
	}
	free(ring->tenants);
	free(ring->keys);
	*ring = (struct keyring){ 0 };
}

static bool read_tenant(struct keyring *ring, json_t *object)
{
	const char *name, *text, *path, *folder;
	json_t *quotas, *policy;

	if (json_unpack(object, "{s:s, s:o, s:o}", "name", &name, "quotas", &quotas, "policy",
	                &policy) < 0 ||
	    !tenant_name_is_valid(name) || keyring_find_tenant(ring, name))
		return false;
	struct tenant_record *tenant = keyring_add_tenant(ring, name);
	if (!json_is_null(policy)) {
		if (json_unpack(policy, "{s:s, s:s, s:s}", "text", &text, "path", &path, "folder",
		                &folder) < 0 ||
		    folder[0] != '/')
			return false;
		tenant->policy = xstrdup(text);
		tenant->policy_path = xstrdup(path);
		tenant->policy_folder = xstrdup(folder);
	}
	return quotas_from_json(&tenant->quotas, quotas);
}

static bool read_key(struct keyring *ring, json_t *object)
{
	const char *hash, *tenant, *label;
	struct key_record key = { 0 };
	json_int_t created_ms;

	if (json_unpack(object, "{s:s, s:s, s:s, s:I}", "sha256", &hash, "tenant", &tenant, "label",
	                &label, "created_ms", &created_ms) < 0 ||
	    strlen(hash) != sizeof(key.hash.text) - 1 || hash[strspn(hash, ALPHABET_HEX)] ||
	    !keyring_find_tenant(ring, tenant))
		return false;
	memcpy(key.hash.text, hash, sizeof(key.hash.text));
	key.tenant = xstrdup(tenant);
	key.label = xstrdup(label);
	key.created_ms = (uint64_t)created_ms;
	APPEND(ring->keys, ring->key_count) = key;
	return true;
}

static bool read_each(struct keyring *ring, json_t *array, size_t most,
                      bool (*read_one)(struct keyring *, json_t *))
{
	json_t *item;
	size_t i;

	json_array_foreach(array, i, item) {
		if (i == most || !read_one(ring, item))
			return false;
	}
	return json_is_array(array);
}

int keyring_read(struct keyring *ring, int fd, const char *state_path, struct error *err)
{
	AUTO_FREE char *path = xformat("%s/" KEYS_FOLDER "/" KEYS_FILE, state_path);
	AUTO_BUF struct buf text = { 0 };
	int r = fd < 0 ? fd : fd_read_all(fd, &text, FILE_MAX);

	*ring = (struct keyring){ 0 };
	if (r < 0)
		return r == -ENOENT ? 0 : error_sys(err, r, "cannot read %s", path);
	AUTO_JSON json_t *top = json_loads(buf_string(&text), JSON_REJECT_DUPLICATES, NULL);
	json_int_t format = json_integer_value(json_object_get(top, "format"));
	if (format > KEYS_FORMAT)
		return error_set(err, -ENOTSUP, "%s was written by a newer hutch; use that version",
		                 path);
	if (format == KEYS_FORMAT &&
	    read_each(ring, json_object_get(top, "tenants"), TENANTS_MAX, read_tenant) &&
	    read_each(ring, json_object_get(top, "keys"), KEYS_MAX, read_key))
		return 0;
	keyring_done(ring);
	return error_set(err, -EBADMSG,
	                 "%s is damaged; restore it, or remove it and make the keys again", path);
}

static json_t *tenant_to_json(const struct tenant_record *tenant)
{
	return json_pack("{s:s, s:o, s:o}", "name", tenant->name, "quotas",
	                 quotas_to_json(&tenant->quotas), "policy",
	                 tenant->policy
	                         ? json_pack("{s:s, s:s, s:s}", "text", tenant->policy, "path",
	                                     tenant->policy_path, "folder", tenant->policy_folder)
	                         : json_null());
}

int keyring_write(const struct keyring *ring, int folder_fd, struct error *err)
{
	json_t *tenants = json_array(), *keys = json_array();
	AUTO_JSON json_t *top = json_pack("{s:i, s:o, s:o}", "format", KEYS_FORMAT, "tenants",
	                                  tenants, "keys", keys);
	AUTO_BUF struct buf text = { 0 };
	int r = 0;

	for (size_t i = 0; i < ring->tenant_count; i++)
		r |= json_array_append_new(tenants, tenant_to_json(&ring->tenants[i]));
	for (size_t i = 0; i < ring->key_count; i++) {
		const struct key_record *key = &ring->keys[i];

		r |= json_array_append_new(keys, json_pack("{s:s, s:s, s:s, s:I}", "sha256",
		                                           key->hash.text, "tenant", key->tenant,
		                                           "label", key->label, "created_ms",
		                                           (json_int_t)key->created_ms));
	}
	if (r < 0)
		return error_set(err, -EINVAL, "a label, and a policy file's path, must be UTF-8");
	json_add(&text, top);
	buf_add_u8(&text, '\n');
	/* The folder too: a revoked key must not come back after a power cut. */
	if ((r = file_replace(folder_fd, KEYS_FILE, buf_span(&text))) == 0 && fsync(folder_fd) < 0)
		r = last_errno();
	return r < 0 ? error_sys(err, r, "cannot save the keys") : 0;
}
