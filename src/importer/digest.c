#include "importer/digest.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

struct digest digest_start(void)
{
	struct digest digest = { EVP_MD_CTX_new() };

	/* As with allocation, only a lack of memory makes these fail. */
	if (!digest.context || !EVP_DigestInit_ex(digest.context, EVP_sha256(), NULL))
		abort();
	return digest;
}

void digest_add(struct digest *digest, struct span bytes)
{
	if (!EVP_DigestUpdate(digest->context, bytes.data, bytes.len))
		abort();
}

struct sha256_text digest_finish(struct digest *digest)
{
	AUTO_BUF struct buf hex = { 0 };
	struct sha256_text out;
	unsigned char sum[32];

	if (!EVP_DigestFinal_ex(digest->context, sum, NULL))
		abort();
	text_add_hex(&hex, (struct span){ (char *)sum, sizeof(sum) });
	snprintf(out.text, sizeof(out.text), "%s", buf_string(&hex));
	return out;
}

void digest_done(struct digest *digest)
{
	EVP_MD_CTX_free(TAKE_PTR(digest->context));
}
