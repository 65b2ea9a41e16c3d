#include "gateway/digest.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "base/text.h"

/* These fail only for want of memory. A digest of zeroes then fails whatever it was meant to prove.
 */
struct digest digest_sha256(struct span bytes)
{
	struct digest out = { { 0 } };

	EVP_Digest(bytes.data, bytes.len, out.bytes, NULL, EVP_sha256(), NULL);
	return out;
}

struct digest digest_hmac(struct span key, struct span bytes)
{
	struct digest out = { { 0 } };

	HMAC(EVP_sha256(), key.data, (int)key.len, (const unsigned char *)bytes.data, bytes.len,
	     out.bytes, NULL);
	return out;
}

struct span digest_span(const struct digest *digest)
{
	return (struct span){ (const char *)digest->bytes, sizeof(digest->bytes) };
}

void digest_add_hex(struct buf *out, struct digest digest)
{
	text_add_hex(out, digest_span(&digest));
}
