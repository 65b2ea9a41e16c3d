/* Parses multipart/form-data as it arrives, holding back no more than a boundary's length. */
#pragma once

#include "base/error.h"
#include "base/span.h"

#define MULTIPART_BOUNDARY_MAX 70

enum multipart_event {
	MULTIPART_NEED_MORE,
	MULTIPART_PART, /* gives the value of its Content-Disposition */
	MULTIPART_DATA,
	MULTIPART_PART_END,
	MULTIPART_END,
};

struct multipart {
	char delimiter[MULTIPART_BOUNDARY_MAX + 5];
	enum {
		MULTIPART_AT_START,
		MULTIPART_AFTER_DELIMITER,
		MULTIPART_IN_DATA,
		MULTIPART_ENDED,
	} state;
};

int multipart_init(struct multipart *parser, struct span content_type, struct error *err);
/* Consumes up to the next event and returns it, or -EBADMSG. `out` borrows from the input. */
int multipart_next(struct multipart *parser, struct span *in, struct span *out, struct error *err);
