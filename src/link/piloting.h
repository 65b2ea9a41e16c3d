/*
 * What the host asks of a pilot, as requests on a channel of their own. A pilot may be older than
 * its server, so these numbers never change. To the host it is as hostile as an agent.
 *
 * Requests are carried out one at a time, in order, even if their streams are left. Each ends with
 * DONE, or with the pilot. That exits when its guest, its VMM or its driver has ended or hangs, or
 * a BOOT has failed. Unless the agent just ended, every open stream is first failed with the cause.
 */
#pragma once

/* AGENT_FD is as an agent's. This one too is a channel, or a socket that listens for channels. */
#define PILOT_CONTROL_FD 4
#define PILOT_DRIVER_FD 5

enum pilot_request {
	/*
	 * Once, first: DRIVER_START's fields and ORDER_FURNISH's, but for the request's own number
	 * and the moment. DONE, once the agent is up, has the driver's RESTORE or NOT_RESTORED.
	 * Channels to the agent wait until then.
	 */
	FRAME_BOOT = 112,
	/* Rests the guest and saves it. Even if that fails, only CONTINUE makes it go on. */
	FRAME_SAVE = 113,
	FRAME_CONTINUE = 114, /* harmless on a guest that runs */
	FRAME_MEASURE = 115,  /* DONE has the guest's measures; the last ones, if it is saved */
	/*
	 * An ENTRY with the measures whenever a limit has stopped something, and as the agent ends.
	 * DONE comes only as the pilot exits, and may say why.
	 */
	FRAME_FOLLOW = 116,
	FRAME_CULL = 118, /* kills all in the guest but its agent */
};

enum pilot_field {
	/* In SAVE: the guest only rests, and no image is written. */
	PILOT_RESTS_ONLY = 201,
};
