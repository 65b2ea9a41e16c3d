#include "http/bridge.h"

#include "base/alloc.h"
#include "base/fd.h"
#include "base/inet.h"
#include "base/socket.h"
#include "http/side.h"

#define HANDSHAKE_WITHIN_MS 3000

struct bridge {
	struct side far, near;
	struct timer wakeup, deadline;
	bool is_connected;
	const struct bridge_ops *ops;
	void *owner;
};

static bool carry(struct side *from, struct side *to)
{
	bool changed = side_fill(from);

	if (buf_len(&to->out) == 0 && buf_len(&from->in) > 0) {
		buf_done(&to->out);
		to->out = TAKE(from->in, (struct buf){ 0 });
		changed = true;
	}
	return side_flush(to) || changed;
}

static void on_near(struct side *near);

static int open_near(struct bridge *bridge, struct error *err)
{
	AUTO_CLOSE int ours = -1, theirs = -1;
	int r = bridge->far.tls ? 0 : -ENOMEM;

	if (r == 0 && !TAKE(bridge->is_connected, true))
		r = socket_dial_result(bridge->far.watch.fd);
	if (r < 0)
		return error_set(err, r, "%s", strerror(-r));
	if ((r = side_handshake(&bridge->far, err)) <= 0)
		return r;
	if ((r = socket_pair(SOCK_STREAM, &ours, &theirs)) < 0)
		return error_sys(err, r, "cannot make a socket");
	timer_stop(&bridge->deadline);
	side_open(&bridge->near, TAKE_FD(ours), on_near);
	bridge->ops->opened(bridge->owner, theirs);
	return 0;
}

static void on_wakeup(struct timer *timer);

static void advance(struct bridge *bridge)
{
	struct error err = { -EPIPE, "the connection has ended" };
	int r = watch_active(&bridge->near.watch) ? 0 : open_near(bridge, &err);

	if (r == 0 && !watch_active(&bridge->near.watch))
		return;

	bool inwards = r == 0 && carry(&bridge->far, &bridge->near);
	bool outwards = r == 0 && carry(&bridge->near, &bridge->far);
	if (inwards || outwards)
		timer_start(&bridge->wakeup, 0, on_wakeup);
	else if (r < 0 || bridge->far.ended || bridge->far.broken || bridge->near.ended)
		bridge->ops->ended(bridge->owner, &err);
}

static void on_wakeup(struct timer *timer)
{
	advance(CONTAINER_OF(timer, struct bridge, wakeup));
}

static void on_near(struct side *near)
{
	advance(CONTAINER_OF(near, struct bridge, near));
}

static void on_far(struct side *far)
{
	advance(CONTAINER_OF(far, struct bridge, far));
}

static void on_deadline(struct timer *timer)
{
	struct bridge *bridge = CONTAINER_OF(timer, struct bridge, deadline);

	bridge->ops->ended(bridge->owner, &(struct error){ -ETIMEDOUT, "there was no answer" });
}

struct bridge *bridge_new(int fd, SSL *tls, const struct bridge_ops *ops, void *owner)
{
	struct bridge *bridge = NEW(struct bridge);

	bridge->ops = ops;
	bridge->owner = owner;
	side_open(&bridge->far, fd, on_far);
	if (tls)
		side_start_tls(&bridge->far, tls);
	timer_start(&bridge->deadline, HANDSHAKE_WITHIN_MS, on_deadline);
	return bridge;
}

void bridge_free(struct bridge *bridge)
{
	if (!bridge)
		return;
	side_close(&bridge->far);
	side_close(&bridge->near);
	timer_stop(&bridge->wakeup);
	timer_stop(&bridge->deadline);
	free(bridge);
}
