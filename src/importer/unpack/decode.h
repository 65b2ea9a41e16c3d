/* Takes gzip or zstd off a stream, whichever its first bytes show. */
#pragma once

#include "importer/digest.h"
#include "importer/unpack/protocol.h"

/* Copies to the end, and adds what it wrote to the digest. -EPIPE if the reader has left. */
int decode_stream(int in_fd, int out_fd, uint64_t most_bytes, struct digest *digest,
                  struct error *err);
