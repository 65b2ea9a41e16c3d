/*
 * Many streams over one byte stream, each with its own flow control. Host and agent run the same
 * code, and neither trusts the other to keep the rules.
 *
 * Callbacks come only from the event loop, never from inside a call made here. Any of them may end
 * any stream, or free the channel.
 */
#pragma once

#include "channel/frame.h"

#define CHANNEL_STREAMS_MAX 512

struct channel;
struct stream;

struct stream_ops {
	/* A negative result means that the peer broke the protocol, and fails the channel. */
	int (*frame)(void *owner, struct frame *frame);
	/* Optional: the stream is no longer congested. */
	void (*drained)(void *owner);
	/* The peer cancelled, or the channel ended. The stream is gone. */
	void (*lost)(void *owner);
};

struct channel_ops {
	/* For the host, optional: the agent has answered. */
	void (*ready)(void *owner);
	/* For the agent: a new stream, to be bound or finished. Without it, this is the host's end.
	 */
	void (*request)(void *owner, struct stream *stream, struct frame *frame);
	/* -EPIPE if the peer left. The owner must free the channel, now or later. */
	void (*failed)(void *owner, const struct error *err);
};

/* Takes over `fd`. The host may open streams at once. */
struct channel *channel_new(int fd, const struct channel_ops *ops, void *owner);
/* Every stream that is still open is lost first. */
void channel_free(struct channel *channel);
/* Has all been sent? Only a few descriptors can wait, so pass none that is optional if not. */
bool channel_is_clear(const struct channel *channel);
/* The bytes that all of its streams hold because the peer is not ready for them. */
size_t channel_backlog(const struct channel *channel);

/* Sends a request, taking over `fds` (which may be NULL). NULL if too many streams are open. */
struct stream *stream_open(struct channel *channel, uint8_t type, struct span fields,
                           struct fds *fds, const struct stream_ops *ops, void *owner);
void stream_bind(struct stream *stream, const struct stream_ops *ops, void *owner);

/* Always accepts, cutting data into frames. A sender of much should stop while congested. */
void stream_send(struct stream *stream, uint8_t type, struct span body);
/* Takes over `fd`. The frame overtakes any that wait for credit. */
void stream_send_fd(struct stream *stream, uint8_t type, struct span fields, int fd);
bool stream_congested(const struct stream *stream);
/* While paused, the peer gets no new credit. What it has already been allowed still arrives. */
void stream_pause(struct stream *stream, bool paused);

/* For the agent: sends DONE after all that is queued. The owner hears no more. */
void stream_finish(struct stream *stream, struct span fields);
void stream_fail(struct stream *stream, const struct error *err);
/* For the host: leaves the stream, dropping what is queued. Accepts NULL. */
void stream_close(struct stream *stream);
