/* The streams that follow one command. Each gets every byte since it joined, or an error. */
#pragma once

#include "agent/output.h"

#define READERS_MAX 64

struct audience;

/*
 * Takes over `output`, which is NULL if the command's streams do not pass through the agent.
 * `deserted` is called whenever the last reader leaves before the end. Unless `may_doze`, the
 * command waits for its only reader for ever.
 */
struct audience *audience_new(struct output *output, bool may_doze, void (*deserted)(void *owner),
                              void *owner);
bool audience_is_full(const struct audience *audience);
/* Binds the stream. */
void audience_admit(struct audience *audience, struct stream *stream);
/* For news that may be dropped: readers that lag do not get it. */
void audience_notify(struct audience *audience, uint8_t frame_type, struct span fields);
/* Stops pacing the output, as far as the backlog allows. Returns whether any reader lags. */
bool audience_hurry(struct audience *audience);
/* Readers get the rest of the output, and then DONE. The audience frees itself after the last. */
void audience_end(struct audience *audience, struct span outcome);
