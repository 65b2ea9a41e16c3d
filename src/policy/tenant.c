/* What a tenant has of the server's own policy. It is a list of what passes, so that a new field
 * does not. */
#include "base/alloc.h"
#include "policy/file.h"

static void copy_list(struct strv *to, const struct strv *from)
{
	for (size_t i = 0; i < from->count; i++)
		strv_add(to, from->items[i]);
}

static void inherit_rules(struct network *network, const struct network *server)
{
	for (size_t i = 0; i < server->rule_count; i++) {
		const struct allow_rule *rule = &server->rules[i];
		struct allow_rule copy = { .host = rule->host, .max_sent = rule->max_sent };

		/* That host was let in for the sake of the operator's secret. */
		if (rule->origin &&
		    strncmp(rule->origin, SECRET_ORIGIN, strlen(SECRET_ORIGIN)) == 0)
			continue;
		copy_list(&copy.methods, &rule->methods);
		copy_list(&copy.paths, &rule->paths);
		copy.origin = rule->origin ? xstrdup(rule->origin) : NULL;
		APPEND(network->rules, network->rule_count) = copy;
	}
}

int policy_apply_for_tenant(struct policy *policy, const struct policy *server,
                            const struct document *document, struct error *err)
{
	struct network *network = &policy->network;

	policy->level = server->level;
	policy->emulate = server->emulate;
	policy->isolation_named = server->isolation_named;
	policy->template = server->template ? xstrdup(server->template) : NULL;
	policy->template_named = server->template_named;
	policy->limits = server->limits;
	policy->strict = server->strict;
	policy->audit_path = server->audit_path ? xstrdup(server->audit_path) : NULL;

	int r = document ? policy_apply_document(policy, document, err) : 0;
	if (r < 0)
		return r;
	if (server->level == LEVEL_KUBERNETES && level_has_own_kernel(policy->level))
		return error_set(err, -ENOTSUP,
		                 "a server at the level 'kubernetes' cannot give a tenant '%s'; a "
		                 "template's `runtimeClassName` selects gVisor or Kata",
		                 level_name(policy->level));
	/* Each is the weakest that a client may get, and both hold. */
	policy->level = MAX(policy->level, server->level);
	if (!TAKE(policy->allow_named, true))
		inherit_rules(network, &server->network);
	for (size_t i = 0; i < server->network.mapping_count; i++)
		if (!network_find_mapping(network, &server->network.mappings[i].name))
			APPEND(network->mappings, network->mapping_count) =
				server->network.mappings[i];
	return policy_finish(policy, err);
}
