#include "sandbox/news.h"

#include "base/alloc.h"
#include "base/text.h"
#include "cluster/papers.h"
#include "cluster/records.h"
#include "sandbox/internal.h"
#include "sandbox/tenants.h"

static struct cluster *shared_cluster(void)
{
	const struct fleet *fleet = tenants_next_fleet(NULL);

	return fleet && fleet->lasts ? fleet->cluster : NULL;
}

bool news_may_come(void)
{
	return shared_cluster() != NULL;
}

bool news_await(enum news news, struct span id, struct mirror_waiter *waiter)
{
	struct cluster *cluster = shared_cluster();
	AUTO_FREE char *text = cluster && news == NEWS_OF_SANDBOX ? span_dup(id) : NULL;

	if (!cluster || news == NEWS_NONE ||
	    (text && (id.len != SANDBOX_ID_SIZE - 1 || strspn(text, ALPHABET_ID) != id.len)))
		return false;
	if (news == NEWS_OF_SECRETS)
		papers_catch_up(cluster, waiter);
	else
		records_catch_up(cluster, text, waiter);
	return true;
}
