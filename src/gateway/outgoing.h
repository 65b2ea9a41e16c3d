/* A request's head on its way to a host. It is always written anew, never passed on as it came. */
#pragma once

#include "base/strv.h"
#include "http/headers.h"

/* Room for most heads, and still small enough for malloc's fast path. */
#define HEAD_USUAL 1000
#define OUTGOING_HEADERS_MAX (HTTP_HEADERS_MAX + 64)

/* It borrows from the request that it was made from. */
struct outgoing {
	const char *method;
	struct span path, query;
	bool has_query, is_old;
	struct http_header headers[OUTGOING_HEADERS_MAX];
	size_t count;
	struct strv owned;    /* what has been put in, to be wiped */
	struct strv injected; /* the names of those secrets */
	bool needs_signing;
};

/*
 * Does it hold, or with `wholly` equal, one of these lower-case texts, which end with NULL? Case is
 * ignored, and so is the difference between "-" and "_", as many servers do.
 */
bool header_name_has(struct span name, const char *const *parts, bool wholly);

/* Copies all but the hop-by-hop headers. */
void outgoing_init(struct outgoing *out, const struct http_request *request);
void outgoing_done(struct outgoing *out);
/* A copy that lasts as long as `out`. */
struct span outgoing_keep(struct outgoing *out, struct span text);
/* NULL if it is absent. */
struct http_header *outgoing_find(struct outgoing *out, const char *name);
void outgoing_remove(struct outgoing *out, const char *name);
/* In place of any others of that name. Both must last. */
void outgoing_set(struct outgoing *out, const char *name, struct span value);
void outgoing_note_injection(struct outgoing *out, const char *secret_name);
void outgoing_write(const struct outgoing *out, struct buf *bytes);
