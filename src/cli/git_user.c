/*
 * git itself is asked, since people choose their email by `includeIf`. It is the system's git,
 * because PATH may lead into the project, and `git config --get-regexp` starts no other program.
 */
#include "cli/git_user.h"

#include "base/program.h"
#include "policy/git.h"

#define QUERY                                                                                      \
	"PATH=/usr/bin:/bin:/usr/local/bin exec git --no-pager config --null --show-scope "        \
	"--get-regexp '^user\\.(name|email)$' 2>/dev/null"
#define WITHIN_MS 5000
#define ANSWER_MAX (16 * KIB)

static void ask_git(struct buf *answer, const char **name, const char **email)
{
	struct span scope, value, key;

	if (program_capture(QUERY, WITHIN_MS, answer, ANSWER_MAX) != 0)
		return;
	for (struct span rest = buf_span(answer);
	     span_take_until(&rest, '\0', &scope) && span_take_until(&rest, '\0', &value);) {
		/* A repository's settings are seen inside anyway, but not the files that it
		 * includes.
		 */
		if (!span_is(scope, "local") && !span_is(scope, "worktree") &&
		    span_take_until(&value, '\n', &key))
			*(span_is(key, "user.name") ? name : email) = value.data;
	}
}

void git_user_configure(struct policy *policy)
{
	AUTO_BUF struct buf answer = { 0 };
	const char *name = NULL, *email = NULL;

	if (policy->tells_git_user) {
		ask_git(&answer, &name, &email);
		name = env_get(policy->context->env, "GIT_AUTHOR_NAME") ?: name;
		email = env_get(policy->context->env, "GIT_AUTHOR_EMAIL") ?: email;
	}
	policy_configure_git(policy, name, email);
}
