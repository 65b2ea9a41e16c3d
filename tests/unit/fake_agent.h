/* The far end of a channel. It answers a greeting, and otherwise says just what a test tells it. */
#pragma once

#include "channel/frame.h"
#include "unit/support.h"

struct fake_agent {
	struct watch watch; /* stopped once the host has hung up */
	struct buf in;
	struct span greeting; /* if set, is sent in place of the proper one */
	bool answers;         /* every request is DONE at once; no command is found */
	size_t requests;
	uint8_t request; /* the type of the latest */
	uint32_t stream; /* of the latest request */
};

/* One frame, as a row of a table gives it. A type of 0 stands for raw bytes. */
struct line {
	uint8_t type;
	struct span body;
	uint8_t fds_claimed, fds_sent;
};

/* Fields, as string literals. Each argument is one byte, or text of the length given. */
#define NUMBER_FIELD(tag, byte) tag "\0\0\0\x08\0\0\0\0\0\0\0" byte
#define TEXT_FIELD(tag, len, text) tag "\0\0\0" len text
#define WITH_ERRNO(byte) NUMBER_FIELD("\x03", byte)
#define WITH_MESSAGE(len, text) TEXT_FIELD("\x04", len, text)
#define WITH_ARG(len, text) TEXT_FIELD("\x05", len, text)
#define WITH_PID(byte) NUMBER_FIELD("\x0b", byte)
#define WITH_STATUS(byte) NUMBER_FIELD("\x0d", byte)
#define WITH_PATH(len, text) TEXT_FIELD("\x0e", len, text)
#define WITH_SIZE(byte) NUMBER_FIELD("\x10", byte)

/* Returns the host's end. */
int fake_agent_start(struct fake_agent *agent);
void fake_agent_done(struct fake_agent *agent);
/* These run the loop while the socket is full, and give up quietly if the host hangs up. */
void fake_agent_send_raw(struct fake_agent *agent, struct span bytes);
/* On the stream of the latest request. */
void fake_agent_send(struct fake_agent *agent, uint8_t type, struct span body);
/* The lines end with one that has no body. */
void fake_agent_say(struct fake_agent *agent, const struct line *lines);
/* The same, without descriptors, and damaged. */
void fake_agent_garble(struct fake_agent *agent, const struct line *lines, uint64_t *random);
void fake_agent_hang_up(struct fake_agent *agent);
