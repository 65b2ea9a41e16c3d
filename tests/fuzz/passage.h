/* One connection through the gateway's HTTP code, with buffers in place of its two sockets. */
#pragma once

#include "base/buf.h"

/*
 * The sandbox may read /open/... and do anything with /upload at a.test, and has these secrets. The
 * third is for b.test only.
 */
#define TOKEN "k3y/\"~~~?\?\?>>>+canary"
#define TOKEN_PLACEHOLDER "placeholder-token"
#define QUERY_KEY "query&canary"
#define QUERY_KEY_PLACEHOLDER "placeholder-query"
#define OTHER_TOKEN "other-canary"
#define OTHER_TOKEN_PLACEHOLDER "placeholder-other"

struct passage {
	struct span from_guest, from_host;
	bool is_plain;            /* to port 80, without TLS */
	const char *header_rules; /* a client's, as JSON; may be NULL */

	struct buf to_host, to_guest;
	bool refused;
};

/* Each side's bytes arrive in packets: the first of `first` bytes, and the rest of `later`. */
void passage_run(struct passage *passage, size_t first, size_t later);
void passage_done(struct passage *passage);
#define AUTO_PASSAGE CLEANUP(passage_done)
