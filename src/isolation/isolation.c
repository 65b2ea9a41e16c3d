/* Chooses the level. */
#include "isolation/isolation.h"

#include "isolation/landlock/level.h"
#include "isolation/process/process.h"
#include "isolation/report.h"
#include "policy/trifecta.h"

/* A level is never opened in the hope that its walls can be built later. */
static int check_opened(const struct policy *policy, struct isolation **isolation,
                        struct error *err)
{
	const struct protections *protections = &(*isolation)->protections;
	const struct isolation_ops *ops = (*isolation)->ops;
	int r = ops->offer ? ops->offer(*isolation, policy->level, &protections, err)
	                   : protections_refuse_soft(protections, policy, err);

	if (r < 0)
		isolation_close(TAKE_PTR(*isolation));
	return r;
}

int isolation_refuse_pods(enum level level, struct error *err)
{
	return level != LEVEL_KUBERNETES ? 0
	                                 : error_set(err, -ENOTSUP,
	                                             "only a server that is started with "
	                                             "--isolation kubernetes has that level");
}

int isolation_open_for_run(const struct policy *policy, struct isolation **out, struct error *err)
{
	int r = trifecta_enforce(policy, err);

	if (r == 0)
		r = policy->level != LEVEL_LANDLOCK ? process_open_direct(policy, out, err)
		                                    : landlock_open(policy, out, err);
	return r < 0 ? r : check_opened(policy, out, err);
}

int isolation_open_for_server(const struct policy *policy, const struct server_site *site,
                              struct isolation **out, struct error *err)
{
	int r = isolation_refuse_pods(policy->level, err) ?: trifecta_enforce(policy, err);

	if (r == 0)
		r = process_open_kept(policy, site, out, err);
	return r < 0 ? r : check_opened(policy, out, err);
}

int isolation_open_for_step(const struct policy *policy, const struct layer_draft *draft,
                            struct isolation **out, struct error *err)
{
	int r = isolation_refuse_pods(policy->level, err) ?: trifecta_enforce(policy, err);

	if (r == 0)
		r = process_open_step(policy, draft, out, err);
	return r < 0 ? r : check_opened(policy, out, err);
}

enum limit usage_new_hit(const struct usage *before, const struct usage *after)
{
	enum limit limit = 0;

	while (limit < LIMIT_COUNT && after->hits[limit] == before->hits[limit])
		limit++;
	return limit;
}
