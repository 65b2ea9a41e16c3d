/*
 * A client's requests may each come to another server, and this one hears of what the others have
 * done only a moment later. A request that could tell waits for that here.
 */
#pragma once

#include "base/span.h"
#include "kube/mirror.h"

enum news {
	NEWS_NONE,
	NEWS_OF_SANDBOX,
	NEWS_OF_ALL_SANDBOXES,
	NEWS_OF_SECRETS,
};

/* Are there other servers, perhaps? */
bool news_may_come(void);
/* False if there is nothing to wait for. Else the waiter hears soon, from the loop. */
bool news_await(enum news news, struct span id, struct mirror_waiter *waiter);
