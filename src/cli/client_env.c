#include "cli/client_env.h"

#include "base/alloc.h"

/* Otherwise the key, and all that is run, would be sent to the company's proxy. */
static void bypass_proxy(struct span url, struct span domain, const struct strv *current,
                         struct strv *out)
{
	bool is_secure = span_take_prefix(&url, "https://");
	const char *const proxies[] = { is_secure ? "HTTPS_PROXY" : "HTTP_PROXY",
		                        is_secure ? "https_proxy" : "http_proxy", "ALL_PROXY",
		                        "all_proxy" };
	const char *others = env_get(current, "no_proxy") ?: env_get(current, "NO_PROXY") ?: "";
	struct span host = SPAN(""), ports = SPAN("");

	span_take_prefix(&url, "http://");
	span_take_item(&url, span_take_prefix(&url, "[") ? ']' : ':', &host);
	span_take_item(&domain, ':', &ports);
	/* A proxy would take such a name for its own machine. */
	ports = span_ends_with(ports, ".localhost") ? ports : SPAN("");
	ARRAY_EACH(proxy, proxies) {
		if (!env_get(current, *proxy) || strcmp(others, "*") == 0)
			continue;
		AUTO_FREE char *list =
			xformat("%s%s%.*s%s%.*s", others, *others ? "," : "", SPAN_SHOWN(host),
		                ports.len > 0 ? "," : "", SPAN_SHOWN(ports));
		env_set(out, "NO_PROXY", list);
		env_set(out, "no_proxy", list);
	}
}

void client_env_build(const char *whereabouts, const char *api_key, const struct strv *current,
                      struct strv *out)
{
	struct span rest = span_of(whereabouts), first = SPAN("");

	span_take_item(&rest, ' ', &first);
	AUTO_FREE char *url = span_dup(first), *domain = span_dup(rest);
	env_set(out, "E2B_API_KEY", api_key);
	env_set(out, "E2B_API_URL", url);
	env_set(out, "E2B_SANDBOX_URL", url);
	env_set(out, "E2B_VOLUME_API_URL", url);
	env_set(out, "E2B_DOMAIN", domain);
	bypass_proxy(first, rest, current, out);
}
