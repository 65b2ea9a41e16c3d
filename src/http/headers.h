/* What a proxy must know about headers, to write a head anew. */
#pragma once

#include "http/request.h"

/* Does this header speak of one connection, and not of the message? */
bool header_is_hop_by_hop(struct span name);
/* Is `item` in the comma-separated list of any header of that name? Case is ignored. */
bool header_lists(const struct http_request *message, const char *name, struct span item);
void header_write(struct buf *bytes, struct span name, struct span value);
