#include "sandbox/vault.h"

#include <openssl/evp.h>
#include <openssl/rand.h>
#include <strings.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/list.h"
#include "base/log.h"
#include "base/text.h"

/* Each sealed value starts with this. */
#define SEAL_FORMAT 1
#define NONCE_BYTES 12
#define TAG_BYTES 16

struct vault {
	const struct state *state;
	struct store *store;
	unsigned char key[SECRET_KEY_SIZE];
	bool has_key, follows_store;
	struct secret_record *records;
	size_t count;
	struct list pending;
	void (*changed)(void *owner);
	void *owner;
};

struct pending {
	struct list link;
	struct vault *vault;
	struct secret_record record; /* without `sealed`, it is to be deleted */
	vault_done_fn *done;
	void *owner;
};

/* AES-256-GCM. The id is authenticated too, so a value cannot be moved to another row. */
static bool apply_cipher(const struct vault *vault, bool seals, const char *id, const char *nonce,
                         struct span in, char *tag, struct buf *out)
{
	EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
	unsigned char *result = (unsigned char *)buf_reserve(out, in.len + 1);
	int len;
	bool done =
		cipher &&
		EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, vault->key + 1,
	                          (const unsigned char *)nonce, seals) &&
		EVP_CipherUpdate(cipher, NULL, &len, (const unsigned char *)id, (int)strlen(id)) &&
		EVP_CipherUpdate(cipher, result, &len, (const unsigned char *)in.data,
	                         (int)in.len) &&
		(seals || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, TAG_BYTES, tag)) &&
		EVP_CipherFinal_ex(cipher, result + in.len, &len) &&
		(!seals || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, TAG_BYTES, tag));

	EVP_CIPHER_CTX_free(cipher);
	buf_commit(out, done ? in.len : 0);
	return done;
}

static char *unseal(const struct vault *vault, const struct secret_record *record)
{
	AUTO_BUF struct buf plain = { 0 };
	struct span sealed = buf_span(&record->sealed), nonce, given_tag;
	char tag[TAG_BYTES];
	uint8_t format;

	if (!vault->has_key || !span_take_u8(&sealed, &format) || format != SEAL_FORMAT ||
	    !span_take(&sealed, NONCE_BYTES, &nonce) || !span_take(&sealed, TAG_BYTES, &given_tag))
		return NULL;
	memcpy(tag, given_tag.data, sizeof(tag));
	return apply_cipher(vault, false, record->id, nonce.data, sealed, tag, &plain)
	               ? span_dup(buf_span(&plain))
	               : NULL;
}

static void load_key(struct vault *vault)
{
	const struct state *state = vault->state;
	AUTO_BUF struct buf key = { 0 };

	vault->has_key = !state->private && file_read(state->fd, SECRET_KEY_FILE, &key, KIB) == 0 &&
	                 buf_len(&key) == sizeof(vault->key) &&
	                 buf_span(&key).data[0] == SECRET_KEY_FORMAT;
	if (vault->has_key)
		memcpy(vault->key, buf_span(&key).data, sizeof(vault->key));
}

static int seal(struct vault *vault, struct secret_record *record, struct span value,
                struct error *err)
{
	AUTO_BUF struct buf hidden = { 0 };
	char nonce[NONCE_BYTES], tag[TAG_BYTES];

	/* Another tenant's vault may have made it since this one was opened. */
	if (!vault->has_key)
		load_key(vault);
	/* Replacing one that merely cannot be read just now would lose the others' secrets. */
	if (!vault->has_key && !vault->state->private &&
	    faccessat(vault->state->fd, SECRET_KEY_FILE, F_OK, 0) == 0)
		return error_set(err, -EIO,
		                 "the server cannot read its key for secrets, " SECRET_KEY_FILE);
	if (!vault->has_key) {
		int r = 0;

		state_make_secret_key((char *)vault->key);
		/* A private store ends with this process, so its key need not be written down. */
		if (!vault->state->private)
			r = file_replace(vault->state->fd, SECRET_KEY_FILE,
			                 (struct span){ (char *)vault->key, sizeof(vault->key) });
		if (r < 0)
			return error_sys(err, r, "cannot save the key for secrets");
		vault->has_key = true;
	}
	if (RAND_bytes((unsigned char *)nonce, sizeof(nonce)) != 1 ||
	    !apply_cipher(vault, true, record->id, nonce, value, tag, &hidden))
		return error_set(err, -EIO, "cannot encrypt the secret");
	buf_add_u8(&record->sealed, SEAL_FORMAT);
	buf_add(&record->sealed, (struct span){ nonce, sizeof(nonce) });
	buf_add(&record->sealed, (struct span){ tag, sizeof(tag) });
	buf_add(&record->sealed, buf_span(&hidden));
	return 0;
}

static void drop_records(struct vault *vault)
{
	while (vault->count > 0)
		secret_record_done(&vault->records[--vault->count]);
	free(TAKE_PTR(vault->records));
}

static void on_store_changed(void *owner)
{
	struct vault *vault = owner;
	struct error err;

	drop_records(vault);
	if (store_load_secrets(vault->store, &vault->records, &vault->count, &err) < 0)
		log_line("%s", err.text);
	vault->changed(vault->owner);
}

int vault_open(const struct state *state, struct store *store, void (*changed)(void *owner),
               void *owner, struct vault **out, struct error *err)
{
	struct vault *vault = NEW(struct vault);

	*vault = (struct vault){ state, store, .changed = changed, .owner = owner };
	list_init(&vault->pending);
	load_key(vault);

	int r = store_load_secrets(store, &vault->records, &vault->count, err);
	for (size_t i = 0; r == 0 && i < vault->count; i++) {
		AUTO_FREE char *value = unseal(vault, &vault->records[i]);

		if (!value)
			r = error_set(err, -EBADMSG,
			              "the stored secret %s cannot be decrypted; restore "
			              "%s/" SECRET_KEY_FILE " from a backup",
			              vault->records[i].name, state->path);
	}
	if (r < 0) {
		vault_close(vault);
		return r;
	}
	vault->follows_store = store_follow_secrets(store, on_store_changed, vault);
	*out = vault;
	return 0;
}

void vault_close(struct vault *vault)
{
	if (!vault)
		return;
	drop_records(vault);
	explicit_bzero(vault->key, sizeof(vault->key));
	free(vault);
}

const struct secret_record *vault_at(const struct vault *vault, size_t index)
{
	return index < vault->count ? &vault->records[index] : NULL;
}

const struct secret_record *vault_find(const struct vault *vault, const char *id_or_name)
{
	for (size_t i = 0; i < vault->count; i++)
		if (strcmp(vault->records[i].id, id_or_name) == 0)
			return &vault->records[i];
	for (size_t i = 0; i < vault->count; i++)
		if (strcasecmp(vault->records[i].name, id_or_name) == 0)
			return &vault->records[i];
	return NULL;
}

char *vault_reveal(const struct vault *vault, struct span reference)
{
	for (size_t i = 0; i < vault->count; i++)
		if (span_is_nocase(reference, vault->records[i].reference))
			return unseal(vault, &vault->records[i]);
	return NULL;
}

static void take_effect(struct vault *vault, const struct secret_record *record)
{
	size_t at = 0;

	while (at < vault->count && strcmp(vault->records[at].id, record->id) != 0)
		at++;
	if (at == vault->count)
		APPEND(vault->records, vault->count) = (struct secret_record){ 0 };
	secret_record_done(&vault->records[at]);
	if (buf_len(&record->sealed) > 0)
		vault->records[at] = secret_record_copy(record);
	else
		memmove(vault->records + at, vault->records + at + 1,
		        (--vault->count - at) * sizeof(*record));
	vault->changed(vault->owner);
}

static void on_stored(void *owner, const struct error *err)
{
	struct pending *pending = owner;

	list_remove(&pending->link);
	if (!err && !pending->vault->follows_store)
		take_effect(pending->vault, &pending->record);
	if (pending->done)
		pending->done(pending->owner, pending->record.id, err);
	secret_record_done(&pending->record);
	free(pending);
}

/* Takes over the record. With no value, it is deleted. */
static int submit(struct vault *vault, struct secret_record record, const struct span *value,
                  vault_done_fn *done, void *owner, struct error *err)
{
	size_t waiting = 0;
	int r = 0;

	LIST_EACH(link, &vault->pending) {
		if (strcmp(CONTAINER_OF(link, struct pending, link)->record.name, record.name) == 0)
			r = error_set(err, -EAGAIN, "the secret %s is being changed; try again",
			              record.name);
		waiting++;
	}
	if (r == 0 && value && record.version == 1 && vault->count + waiting >= VAULT_SECRETS_MAX)
		r = error_set(err, -ERANGE, "there are %d secrets, which is the most; delete some",
		              VAULT_SECRETS_MAX);
	buf_done(&record.sealed);
	if (r < 0 || (value && (r = seal(vault, &record, *value, err)) < 0)) {
		secret_record_done(&record);
		return r;
	}
	struct pending *pending = NEW(struct pending);
	*pending =
		(struct pending){ .vault = vault, .record = record, .done = done, .owner = owner };
	list_append(&vault->pending, &pending->link);
	store_write_secret(vault->store, &pending->record, on_stored, pending);
	return 0;
}

int vault_create(struct vault *vault, const char *name, bool random_reference, struct span value,
                 const char *metadata, vault_done_fn *done, void *owner, struct error *err)
{
	uint64_t now_ms = clock_unix_ms();
	char id[21], reference[33];

	if (vault_find(vault, name))
		return error_set(err, -EEXIST,
		                 "there is a secret named %s already; update it instead", name);
	text_random(id, sizeof(id), ALPHABET_ID);
	text_random(reference, sizeof(reference), ALPHABET_ID);
	return submit(vault,
	              (struct secret_record){ xformat("sec_%s", id), xstrdup(name),
	                                      random_reference ? xformat("v2.%s", reference)
	                                                       : xstrdup(name),
	                                      xstrdup(metadata), 1, now_ms, now_ms },
	              &value, done, owner, err);
}

int vault_update(struct vault *vault, const struct secret_record *secret, struct span value,
                 const char *metadata, vault_done_fn *done, void *owner, struct error *err)
{
	struct secret_record record = secret_record_copy(secret);

	record.version++;
	record.updated_ms = clock_unix_ms();
	if (metadata)
		free(TAKE(record.metadata, xstrdup(metadata)));
	return submit(vault, record, &value, done, owner, err);
}

int vault_delete(struct vault *vault, const struct secret_record *secret, vault_done_fn *done,
                 void *owner, struct error *err)
{
	return submit(vault, secret_record_copy(secret), NULL, done, owner, err);
}

void vault_forget_owner(struct vault *vault, const void *owner)
{
	LIST_EACH(link, &vault->pending) {
		struct pending *pending = CONTAINER_OF(link, struct pending, link);

		if (pending->owner == owner)
			pending->done = NULL;
	}
}

int vault_seal(struct vault *vault, const char *id, struct span text, struct buf *out,
               struct error *err)
{
	struct secret_record record = { .id = (char *)id };
	int r = seal(vault, &record, text, err);

	*out = record.sealed;
	return r;
}

char *vault_unseal(const struct vault *vault, const char *id, struct span sealed)
{
	AUTO_BUF struct buf copy = { 0 };

	buf_add(&copy, sealed);
	return unseal(vault, &(struct secret_record){ .id = (char *)id, .sealed = copy });
}
