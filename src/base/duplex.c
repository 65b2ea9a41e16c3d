#include "base/duplex.h"

#include <sys/socket.h>

#include "base/limits.h"

static int carry_one_way(struct pump *pump, int from, int to)
{
	int r = pump_run(pump, from, to, &(uint64_t){ UNLIMITED });

	if (r == PUMP_ENDED)
		shutdown(to, SHUT_WR);
	return r;
}

static void on_again(struct timer *timer);

static void carry(struct duplex *duplex)
{
	int in = carry_one_way(&duplex->inward, duplex->outer.fd, duplex->inner.fd);
	int out = carry_one_way(&duplex->outward, duplex->inner.fd, duplex->outer.fd);

	if (in < 0 || out < 0 || (in == PUMP_ENDED && out == PUMP_ENDED))
		duplex->ended(duplex);
	else if (in == PUMP_YIELDED || out == PUMP_YIELDED)
		timer_start(&duplex->again, 0, on_again);
}

static void on_again(struct timer *timer)
{
	carry(CONTAINER_OF(timer, struct duplex, again));
}

static void on_outer(struct watch *watch, uint32_t events)
{
	carry(CONTAINER_OF(watch, struct duplex, outer));
}

static void on_inner(struct watch *watch, uint32_t events)
{
	carry(CONTAINER_OF(watch, struct duplex, inner));
}

void duplex_hold(struct duplex *duplex, int outer_fd)
{
	watch_start(&duplex->outer, outer_fd, 0, on_outer);
}

void duplex_join(struct duplex *duplex, int inner_fd, void (*ended)(struct duplex *duplex))
{
	const uint32_t edges = EPOLLIN | EPOLLOUT | EPOLLET;

	duplex->ended = ended;
	watch_start(&duplex->inner, inner_fd, edges, on_inner);
	watch_set(&duplex->outer, edges);
}

void duplex_done(struct duplex *duplex)
{
	watch_close(&duplex->outer);
	watch_close(&duplex->inner);
	pump_done(&duplex->inward);
	pump_done(&duplex->outward);
	timer_stop(&duplex->again);
}
