/* Chooses the level. */
#include "isolation/isolation.h"

#include "isolation/process/process.h"

int isolation_open_for_run(const struct policy *policy, struct isolation **out, struct error *err)
{
	return process_open_direct(policy, out, err);
}

int isolation_open_for_server(const struct policy *policy, int state_fd, const char *folder,
                              struct isolation **out, struct error *err)
{
	return process_open_kept(policy, state_fd, folder, out, err);
}

enum limit usage_new_hit(const struct usage *before, const struct usage *after)
{
	enum limit limit = 0;

	while (limit < LIMIT_COUNT && after->hits[limit] == before->hits[limit])
		limit++;
	return limit;
}
