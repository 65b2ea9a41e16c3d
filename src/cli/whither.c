#include "cli/whither.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "state/state.h"

static const char *url_in(const struct strv *env)
{
	const char *url = env_get(env, "E2B_API_URL");

	return url && *url ? url : NULL;
}

bool url_is_loopback(const char *url)
{
	struct span rest = span_of(url), authority = SPAN(""), host = SPAN("");

	if (!span_take_prefix(&rest, "http://"))
		span_take_prefix(&rest, "https://");
	span_take_item(&rest, '/', &authority);
	if (span_take_prefix(&authority, "[::1]"))
		return true;
	span_take_item(&authority, ':', &host);
	return span_is(host, "127.0.0.1") || span_is(host, "localhost") ||
	       span_ends_with(host, ".localhost");
}

bool is_first_key_here(const struct invocation *invocation, const char *key)
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, invocation->state, O_PATH | O_DIRECTORY, 0);
	char first[API_KEY_SIZE];
	struct error err;

	return fd >= 0 && state_read_key(fd, invocation->state, first, &err) == 0 &&
	       strcmp(first, key) == 0;
}

/* After `eval "$(hutch env)"` the variables name the folder's own server, even once it has stopped.
 */
const char *whither_find(const struct invocation *invocation, const char *named)
{
	const char *url = url_in(&invocation->env), *key = env_get(&invocation->env, "E2B_API_KEY");

	if (named || !url)
		return named;

	bool is_announced = state_announced(invocation->state, url);
	bool is_own =
		key ? (is_announced || url_is_loopback(url)) && is_first_key_here(invocation, key)
		    : is_announced;
	return is_own ? NULL : url;
}

const char *whither_find_keys(const struct invocation *invocation, const char *named)
{
	AUTO_FREE char *first_key = path_resolve(invocation->state, API_KEY_FILE);
	const char *url = url_in(&invocation->env);

	if (named || !url)
		return named;
	return state_announced(invocation->state, url) ||
	                       (url_is_loopback(url) && access(first_key, F_OK) == 0)
	               ? NULL
	               : url;
}
