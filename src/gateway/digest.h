/* SHA-256 and its HMAC, for signatures and logins. */
#pragma once

#include "base/buf.h"

struct digest {
	unsigned char bytes[32];
};

struct digest digest_sha256(struct span bytes);
struct digest digest_hmac(struct span key, struct span bytes);
struct span digest_span(const struct digest *digest);
void digest_add_hex(struct buf *out, struct digest digest);
