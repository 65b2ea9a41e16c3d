/* What the agent does for each request. A handler binds its stream, or finishes it at once. */
#pragma once

#include "channel/channel.h"

void command_spawn(struct stream *stream, struct frame *request);
void command_signal(struct stream *stream, struct frame *request);
void command_list(struct stream *stream, struct frame *request);
void file_send(struct stream *stream, struct frame *request);
void file_receive(struct stream *stream, struct frame *request);
void export_folder(struct stream *stream, struct frame *request);
void context_execute(struct stream *stream, struct frame *request);
void port_connect(struct stream *stream, struct frame *request);

/* For streams on which the host has nothing more to say. */
static inline int refuse_frames(void *owner, struct frame *frame)
{
	return -EPROTO;
}
