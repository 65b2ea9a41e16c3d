/* SHA-256, for the static programs, which have no OpenSSL. */
#pragma once

#include "base/span.h"

struct sha256_text {
	char text[65];
};

/* In lower-case hexadecimal. */
struct sha256_text sha256_of(struct span bytes);
