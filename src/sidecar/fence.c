/*
 * Every pod is told the address of the Kubernetes API, and the server has seen a pod without the
 * NetworkPolicy connect to it. So a pod that cannot is fenced. Nothing is sent on the connection.
 */
#include <stdlib.h>

#include "base/inet.h"
#include "base/loop.h"
#include "policy/address.h"
#include "sidecar/sidecar.h"

#define ANSWER_WITHIN_MS 500
#define AGAIN_AFTER_MS 100
/* A lost packet, or a route that is late, must not pass for a fence. */
#define FAILURES_WANTED 3
#define RECHECK_EVERY_MS 10000

static union socket_address target;
static struct watch attempt;
static struct timer timer;
static uint64_t give_up_ms;
static unsigned failures;
static enum fence state;
static void (*on_settled)(void);

enum fence fence_state(void)
{
	return state;
}

static void on_due(struct timer *due);

static void conclude(bool is_reached)
{
	watch_close(&attempt);
	timer_stop(&timer);
	failures = is_reached ? 0 : failures + 1;
	if (is_reached ? state == FENCE_UNKNOWN && clock_monotonic_ms() < give_up_ms
	               : failures < FAILURES_WANTED) {
		timer_start(&timer, AGAIN_AFTER_MS, on_due);
		return;
	}

	enum fence found = is_reached ? FENCE_OPEN : FENCE_CLOSED;
	timer_start(&timer, RECHECK_EVERY_MS, on_due);
	if (TAKE(state, found) != found)
		on_settled();
}

static void on_silence(struct timer *due)
{
	conclude(false);
}

static void on_answer(struct watch *watch, uint32_t events)
{
	conclude(socket_dial_result(watch->fd) == 0);
}

static void on_due(struct timer *due)
{
	int fd = socket_dial_address(&target);

	if (fd < 0) {
		conclude(false);
		return;
	}
	watch_start(&attempt, fd, EPOLLOUT, on_answer);
	timer_start(&timer, ANSWER_WITHIN_MS, on_silence);
}

int fence_begin(uint64_t patience_ms, void (*settled)(void), struct error *err)
{
	uint16_t port;

	if (!port_parse(span_of(getenv("KUBERNETES_SERVICE_PORT")), &port) ||
	    !socket_address_parse(getenv("KUBERNETES_SERVICE_HOST") ?: "", port, &target))
		return error_set(err, -EINVAL,
		                 "KUBERNETES_SERVICE_HOST must be an address, to try the pod's "
		                 "NetworkPolicy on");
	give_up_ms = clock_monotonic_ms() + patience_ms;
	on_settled = settled;
	timer_start(&timer, 0, on_due);
	return 0;
}
