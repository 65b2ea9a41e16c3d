#include "cli/client_env.h"

#include "base/alloc.h"

char *client_domain(const char *authority)
{
	return xformat("hutch.localhost%s", strrchr(authority, ':') ?: "");
}

/* Otherwise the key, and all that is run, would be sent to the company's proxy. */
static void bypass_proxy(const char *authority, const struct strv *current, struct strv *out)
{
	static const char *const proxies[] = { "HTTP_PROXY", "http_proxy", "ALL_PROXY",
		                               "all_proxy" };
	const char *others = env_get(current, "no_proxy") ?: env_get(current, "NO_PROXY") ?: "";
	struct span rest = span_of(authority), host = rest;

	span_take_until(&rest, span_take_prefix(&rest, "[") ? ']' : ':', &host);
	ARRAY_EACH(proxy, proxies) {
		if (!env_get(current, *proxy) || strcmp(others, "*") == 0)
			continue;
		AUTO_FREE char *list =
			xformat("%s%s%.*s", others, *others ? "," : "", SPAN_SHOWN(host));
		env_set(out, "NO_PROXY", list);
		env_set(out, "no_proxy", list);
	}
}

void client_env_build(const char *authority, const char *api_key, const struct strv *current,
                      struct strv *out)
{
	AUTO_FREE char *url = xformat("http://%s", authority);
	AUTO_FREE char *domain = client_domain(authority);

	env_set(out, "E2B_API_KEY", api_key);
	env_set(out, "E2B_API_URL", url);
	env_set(out, "E2B_SANDBOX_URL", url);
	env_set(out, "E2B_VOLUME_API_URL", url);
	env_set(out, "E2B_DOMAIN", domain);
	bypass_proxy(authority, current, out);
}
