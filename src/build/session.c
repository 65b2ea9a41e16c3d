#include "build/session.h"

#include "base/alloc.h"
#include "base/path.h"
#include "confine/users.h"
#include "layers/lookup.h"

#define DEFAULT_USER "user"

/* With no name, it is `user` if there is one, as in a server's sandbox. */
static const char *find_actor(const char *name, const struct strv *layer_paths,
                              struct image_user *out)
{
	AUTO_BUF struct buf passwd = { 0 }, group = { 0 };
	const char *const tried[] = { name ?: DEFAULT_USER, name ?: "root" };
	struct error ignored;

	layers_read(layer_paths, "/etc/passwd", &passwd, USER_DATABASE_MAX);
	layers_read(layer_paths, "/etc/group", &group, USER_DATABASE_MAX);
	ARRAY_EACH(actor, tried)
		if (image_user_resolve(*actor, buf_span(&passwd), buf_span(&group), out,
		                       &ignored) == 0)
			return *actor;
	return NULL;
}

int session_open(struct session *session, const struct action *action,
                 const struct strv *layer_paths, struct error *err)
{
	struct image_user user;
	const char *actor = find_actor(action->actor, layer_paths, &user);

	/* In E2B's words, which its users' tests look for. */
	if (!actor)
		return error_set(err, -ESRCH,
		                 "command failed: unauthenticated: invalid username: '%s'",
		                 action->actor);

	struct action *settled = &session->action;
	AUTO_FREE char *home = path_resolve("/", user.account.home);
	*settled = *action;
	settled->user = xstrdup(action->user ?: actor);
	settled->path = xformat("%s%s", action->is_from_home && home[1] ? home : "", action->path);
	settled->env = (struct strv){ 0 };
	if (action->kind == ACTION_RUN) {
		/* With one id the command runs as root, but is to find the same home as later. */
		env_set(&settled->env, "HOME", home);
		env_merge(&settled->env, &action->env);
		free(TAKE(settled->path, path_resolve("/", settled->path)));
	}
	return 0;
}

void session_done(struct session *session)
{
	free(session->action.user);
	free(session->action.path);
	strv_done(&session->action.env);
}
