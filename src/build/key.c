#include "build/key.h"

#include <openssl/evp.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/text.h"

/* Raise it when a step comes to give another result than it did. */
#define KEY_FORMAT "hutch step 1"

struct key {
	EVP_MD_CTX *context;
};

/* OpenSSL fails here only when memory has run out. */
static void insist(bool succeeded)
{
	if (!succeeded)
		abort();
}

struct key *key_new(void)
{
	struct key *key = NEW(struct key);

	key->context = EVP_MD_CTX_new();
	insist(key->context && EVP_DigestInit_ex(key->context, EVP_sha256(), NULL));
	key_add_text(key, KEY_FORMAT);
	return key;
}

void key_free(struct key **key)
{
	if (*key)
		EVP_MD_CTX_free((*key)->context);
	free(TAKE_PTR(*key));
}

void key_add_bytes(struct key *key, struct span bytes)
{
	insist(EVP_DigestUpdate(key->context, bytes.data, bytes.len));
}

static void add_size(struct key *key, size_t size)
{
	key_add_bytes(key, (struct span){ (const char *)&size, sizeof(size) });
}

void key_add_text(struct key *key, const char *text)
{
	add_size(key, text ? strlen(text) : SIZE_MAX);
	key_add_bytes(key, span_of(text));
}

void key_add_list(struct key *key, const struct strv *list)
{
	add_size(key, list->count);
	for (size_t i = 0; i < list->count; i++)
		key_add_text(key, list->items[i]);
}

struct sha256_text key_finish(struct key *key)
{
	unsigned char digest[32];
	AUTO_BUF struct buf hex = { 0 };
	struct sha256_text out;

	insist(EVP_DigestFinal_ex(key->context, digest, NULL));
	text_add_hex(&hex, (struct span){ (const char *)digest, sizeof(digest) });
	snprintf(out.text, sizeof(out.text), "%s", buf_string(&hex));
	return out;
}
