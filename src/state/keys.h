/* Tenants and their API keys, at rest: one file, which `hutch key` writes and the server follows.
 */
#pragma once

#include "base/sha256.h"
#include "state/quotas.h"
#include "state/state.h"

#define KEYS_FOLDER "keys"
#define KEYS_FILE "keys.json"
#define OPERATOR "operator"
#define TENANTS_MAX 256
#define KEYS_MAX 4096
#define TENANT_POLICY_MAX (64 * KIB)
#define KEY_ID_SIZE (sizeof("key_") + 8)

struct tenant_record {
	char *name;
	struct quotas quotas;
	/* A copy of its policy file, where that was, and what its paths start from; or all NULL. */
	char *policy, *policy_path, *policy_folder;
};

/* A key has 160 random bits, so a fast hash without salt is as good as a slow one. */
struct key_record {
	struct sha256_text hash;
	char *tenant, *label;
	uint64_t created_ms;
};

/* A zeroed one is empty. */
struct keyring {
	struct tenant_record *tenants;
	size_t tenant_count;
	struct key_record *keys;
	size_t key_count;
};

struct key_id {
	char text[KEY_ID_SIZE];
};

/* Reads the open file. `state_path` is for errors. A failure leaves the ring empty. */
int keyring_read(struct keyring *ring, int fd, const char *state_path, struct error *err);
/* Durably, into the folder, which the caller has held locked since it read the file. */
int keyring_write(const struct keyring *ring, int folder_fd, struct error *err);
void keyring_done(struct keyring *ring);

bool tenant_name_is_valid(const char *name);
/* These results last until the ring next changes. */
struct tenant_record *keyring_find_tenant(const struct keyring *ring, const char *name);
/* With the default quotas. */
struct tenant_record *keyring_add_tenant(struct keyring *ring, const char *name);
/* Takes the same time whichever key it is, if any. */
struct key_record *keyring_find_hash(const struct keyring *ring, const struct sha256_text *hash);
struct key_record *keyring_find_id(const struct keyring *ring, const char *id);
size_t keyring_count_keys(const struct keyring *ring, const char *tenant);
void keyring_remove_key(struct keyring *ring, struct key_record *key);

/* What a key is called in lists and logs: the start of its hash. */
struct key_id key_id_of(const struct sha256_text *hash);
