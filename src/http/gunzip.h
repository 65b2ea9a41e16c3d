/* Decompresses gzip a bounded piece at a time, so that the reader sets the pace of a bomb. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct gunzip;

struct gunzip *gunzip_new(void);
/* Accepts NULL. */
void gunzip_free(struct gunzip *gunzip);

/* Queues compressed bytes. The caller should add no more until it has run dry. */
void gunzip_feed(struct gunzip *gunzip, struct span bytes);
/* Adds up to `most` bytes to `out`. Returns 1 if there may be more, 0 if it is dry, or -EBADMSG. */
int gunzip_next(struct gunzip *gunzip, struct buf *out, size_t most, struct error *err);
/* Has all that it was fed made one or more whole members, with the right checksums? */
bool gunzip_is_whole(const struct gunzip *gunzip);
