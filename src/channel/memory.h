/*
 * Requests to an agent whose machine's memory is saved and copied. As in protocol.h, the numbers
 * never change.
 */
#pragma once

enum memory_frame {
	/*
	 * Starts a warm Python in the sandbox, and is DONE once that is warm. It has EXECUTE's ARG,
	 * ENV and USER or IMAGE_USER, and a MODULE for each import. From then on the agent forks
	 * kernels from it by itself, so an EXECUTE needs no SPAWN_WARM. After an error, or if a
	 * guest kills it, they start cold.
	 */
	FRAME_WARM = 120,
	/*
	 * This sandbox is a copy, and has new entropy by now. ENV... are its variables, as EXECUTE
	 * has them. Each live kernel takes those that have changed, and reseeds, before any further
	 * cell. DONE comes at once, and need not be awaited. Not for a sandbox that merely resumes.
	 */
	FRAME_RENEW = 121,
};

enum memory_tag {
	FIELD_WARM_MODULE = 120,
};
