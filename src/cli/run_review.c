#include "cli/run_review.h"

int run_review_begin(struct invocation *invocation, struct run_review **out, struct error *err)
{
	if (!policy_needs_layer(&invocation->policy))
		return 0;
	return error_set(err, -ENOTSUP, "this version cannot keep changes for review");
}

void run_review_conclude(struct run_review *review, struct run_result *result)
{
}
