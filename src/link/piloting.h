/*
 * What the host asks of a pilot, as requests on a channel of their own. A pilot may be older than
 * its server, so these numbers never change. To the host it is as hostile as an agent.
 */
#pragma once

/* AGENT_FD is as an agent's. This one too is a channel, or a socket that listens for channels. */
#define PILOT_CONTROL_FD 4
#define PILOT_DRIVER_FD 5

enum pilot_request {
	/* DRIVER_START's fields, and those of ORDER_FURNISH and ORDER_RENEW. DONE: the agent is up.
	 */
	FRAME_BOOT = 112,
	FRAME_SAVE = 113,
	FRAME_CONTINUE = 114,
	FRAME_MEASURE = 115, /* DONE has the guest's own account of its usage */
	FRAME_FOLLOW = 116,  /* an ENTRY with the same, whenever a limit has stopped something */
	FRAME_FREEZE = 117,
};
