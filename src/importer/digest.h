/* SHA-256 of a stream, at the speed of OpenSSL. */
#pragma once

#include "base/sha256.h"

struct digest {
	struct evp_md_ctx_st *context;
};

struct digest digest_start(void);
void digest_add(struct digest *digest, struct span bytes);
struct sha256_text digest_finish(struct digest *digest);
void digest_done(struct digest *digest);
#define AUTO_DIGEST CLEANUP(digest_done)
