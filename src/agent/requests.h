/* What the agent does for each request. A handler binds its stream, or finishes it at once. */
#pragma once

#include "channel/channel.h"

/* Each area has a table of these, which ends with a zeroed row. */
struct request_route {
	uint8_t type;
	void (*handle)(struct stream *stream, struct frame *request);
};

extern const struct request_route command_requests[], file_requests[], context_requests[];

void export_folder(struct stream *stream, struct frame *request);
void port_connect(struct stream *stream, struct frame *request);

/* For streams on which the host has nothing more to say. */
static inline int refuse_frames(void *owner, struct frame *frame)
{
	return -EPROTO;
}
