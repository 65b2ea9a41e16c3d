/* What a pilot and hutch-init say to each other, as messages of their link. */
#pragma once

enum order {
	/* From outside. Each is answered with ORDER_DONE, in turn. */
	/* To a guest whose kernel has just booted: how to make its root, and its limits. */
	ORDER_FURNISH = 1,
	/* To one that was restored: the time, entropy, its new ids and its volumes. */
	ORDER_RENEW,
	/* Before it is saved: it stops its guests, and makes its disk whole. */
	ORDER_REST,
	ORDER_WAKE, /* undoes that, and sets the clock */
	ORDER_MEASURE,
	ORDER_FREEZE, /* a run's guests, or thaws them */

	/* From inside. */
	ORDER_DONE = 64, /* ERRNO and MESSAGE, or results */
	ORDER_USAGE,     /* a limit has stopped something */
	ORDER_ENDED,     /* the agent has gone */
};
