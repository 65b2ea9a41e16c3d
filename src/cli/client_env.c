#include "cli/client_env.h"

#include <stdio.h>

#include "base/alloc.h"
#include "cli/table.h"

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

static void print_export(const char *assignment)
{
	size_t name_len = strcspn(assignment, "=");

	printf("export %.*s='", (int)name_len, assignment);
	for (const char *at = assignment + name_len + 1; *at; at++)
		printf(*at == '\'' ? "'\\%c'" : "%c", *at);
	printf("'\n");
}

int client_env_print(const char *whereabouts, const char *api_key, const struct strv *current,
                     bool as_json, struct error *err)
{
	AUTO_STRV struct strv variables = { 0 };
	AUTO_JSON json_t *object = json_object();

	client_env_build(whereabouts, api_key, current, &variables);
	for (size_t i = 0; i < variables.count; i++) {
		struct span value = span_of(variables.items[i]), name;

		if (as_json && span_take_until(&value, '=', &name))
			json_object_setn_new(object, name.data, name.len, json_text(value));
		else
			print_export(variables.items[i]);
	}
	if (as_json)
		print_json(object);
	else
		printf("unset " E2B_DEBUG_VARIABLE "\n");
	return flush_results(err);
}
