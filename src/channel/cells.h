/* The code interpreter's part of the protocol. As in protocol.h, the numbers never change. */
#pragma once

/*
 * Each of these has a USER and the CWD of the default contexts, as EXECUTE has. An unknown ID is
 * answered with ENOENT.
 */
enum context_frame {
	FRAME_CONTEXT_CREATE =
		80,              /* ID, and perhaps PATH, its folder; DONE has the absolute PATH */
	FRAME_CONTEXT_LIST = 81, /* an ENTRY with ID and PATH for each, oldest first */
	FRAME_CONTEXT_RESTART = 82, /* ID */
	FRAME_CONTEXT_REMOVE = 83,  /* ID */
};

enum context_tag {
	/* For EXECUTE: the context is not made if it is missing, and STARTED says that it is not.
	 */
	FIELD_CONTEXT_MUST_EXIST = 80,
	/* For EXECUTE: there is no cell. DONE says that a warm kernel is ready, or cannot be had.
	 */
	FIELD_CONTEXT_ONLY_WARM = 81,
};

#define CONTEXTS_MAX 100
#define CELL_REQUEST_MAX (32 * MIB)

/* How an EXECUTE's DONE tells why the cell did not run to its end. */
#define CELL_LANGUAGE_MISSING ENOPKG
#define CELL_CONTEXT_RESET ECANCELED
