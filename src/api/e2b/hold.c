#include "api/e2b/hold.h"

#include "base/alloc.h"

struct hold {
	struct mirror_waiter waiter;
	const struct e2b_front *front;
	struct http_exchange *exchange;
	hold_fn *then;
};

static void hold_free(void *owner)
{
	struct hold *hold = owner;

	list_remove(&hold->waiter.link);
	free(hold);
}

static void on_news(struct mirror_waiter *waiter)
{
	const struct hold hold = *CONTAINER_OF(waiter, struct hold, waiter);

	hold_free(CONTAINER_OF(waiter, struct hold, waiter));
	hold.then(hold.front, hold.exchange);
}

void hold_for_news(const struct e2b_front *front, struct http_exchange *exchange, enum news news,
                   struct span id, hold_fn *then)
{
	static const struct http_exchange_ops waiting = { .closed = hold_free };
	AUTO_FREE struct hold *hold = NEW(struct hold);

	*hold = (struct hold){ { .done = on_news }, front, exchange, then };
	if (!news_await(news, id, &hold->waiter)) {
		then(front, exchange);
		return;
	}
	http_pause_body(exchange, true);
	http_bind(exchange, &waiting, TAKE_PTR(hold));
}
