/* Chooses the level. */
#include "isolation/isolation.h"

#include "isolation/landlock/level.h"
#include "isolation/process/process.h"
#include "policy/quantity.h"
#include "policy/trifecta.h"

static int refuse_soft_limits(const struct policy *policy, struct isolation **isolation,
                              struct error *err)
{
	for (enum limit limit = 0; policy->strict && limit < LIMIT_COUNT; limit++) {
		const struct enforcement kept = (*isolation)->protections.limits[limit];

		if (kept.hard || policy->limits.of[limit] == UNLIMITED)
			continue;
		isolation_close(TAKE_PTR(*isolation));
		return error_set(err, -ENOTSUP,
		                 "--strict accepts only hard limits, and here the %s limit is soft "
		                 "(%s); %slift it with --%s none",
		                 limit_name(limit), kept.means,
		                 limit == LIMIT_DISK ? "" : "run hutch in a delegated cgroup, or ",
		                 limit_name(limit));
	}
	return 0;
}

int isolation_open_for_run(const struct policy *policy, struct isolation **out, struct error *err)
{
	int r = trifecta_enforce(policy, err);

	if (r == 0)
		r = policy->level != LEVEL_LANDLOCK ? process_open_direct(policy, out, err)
		                                    : landlock_open(policy, out, err);
	return r < 0 ? r : refuse_soft_limits(policy, out, err);
}

int isolation_open_for_server(const struct policy *policy, const struct server_site *site,
                              struct isolation **out, struct error *err)
{
	int r = trifecta_enforce(policy, err);

	if (r == 0)
		r = process_open_kept(policy, site, out, err);
	return r < 0 ? r : refuse_soft_limits(policy, out, err);
}

int isolation_open_for_step(const struct policy *policy, const struct layer_draft *draft,
                            struct isolation **out, struct error *err)
{
	int r = trifecta_enforce(policy, err);

	if (r == 0)
		r = process_open_step(policy, draft, out, err);
	return r < 0 ? r : refuse_soft_limits(policy, out, err);
}

enum limit usage_new_hit(const struct usage *before, const struct usage *after)
{
	enum limit limit = 0;

	while (limit < LIMIT_COUNT && after->hits[limit] == before->hits[limit])
		limit++;
	return limit;
}
