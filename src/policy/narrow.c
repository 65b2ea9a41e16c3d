/*
 * Only the fields in the table below can narrow, so a new field is withheld until it is added
 * there. None goes through its ordinary setter unless that can do nothing but narrow: a later rule
 * or mount usually adds to, or replaces, the operator's.
 */
#include "policy/narrow.h"

#include "base/alloc.h"
#include "base/path.h"
#include "policy/quantity.h"

/* What became of an entry. 0 means that it is in force, with nothing to say. */
enum {
	WITHHELD = 1,
	OVERRULED = 2,
};

struct narrower {
	struct narrowing *out;
	size_t operator_rules; /* the network's first rules, which are not this file's */
};

static int narrow_hide(struct policy *policy, const struct policy_entry *entry,
                       struct narrower *narrower, struct error *err)
{
	return policy_set(policy, entry->field, entry->text, err);
}

static int narrow_limit(struct policy *policy, const struct policy_entry *entry,
                        struct narrower *narrower, struct error *err)
{
	enum limit limit = (enum limit)entry->field->variant;
	uint64_t wanted, *current = &policy->limits.of[limit];
	CLEANUP(policy_done) struct policy defaults;

	policy_init(&defaults, policy->context);
	if (limit_parse(limit, span_of(entry->text), &wanted, err) < 0)
		return err->code;
	if (wanted >= *current)
		return wanted > *current ? WITHHELD : 0;
	return TAKE(*current, wanted) == defaults.limits.of[limit] ? 0 : OVERRULED;
}

/* For a switch or a level: the strict side always applies, and the lax side never. */
static int narrow_choice(struct policy *policy, const struct policy_entry *entry,
                         struct narrower *narrower, struct error *err)
{
	CLEANUP(policy_done) struct policy wanted;

	policy_init(&wanted, policy->context);
	wanted.strict = policy->strict;
	wanted.gpu = policy->gpu;
	wanted.emulate = policy->emulate;
	wanted.level = policy->level;
	if (policy_set(&wanted, entry->field, entry->text, err) < 0)
		return err->code;
	/* Another template is other code, perhaps fetched from the network, or the host's files. */
	if (wanted.template_named && strcmp(wanted.template ?: "", policy->template ?: "") != 0)
		return WITHHELD;
	if (wanted.strict < policy->strict || wanted.gpu > policy->gpu ||
	    wanted.emulate > policy->emulate || wanted.level < policy->level)
		return WITHHELD;

	bool overrules = wanted.gpu != policy->gpu || wanted.emulate != policy->emulate ||
	                 wanted.level != policy->level;
	policy->emulate = wanted.emulate;
	policy->strict = wanted.strict;
	policy->gpu = wanted.gpu;
	policy->level = wanted.level;
	return overrules ? OVERRULED : 0;
}

static bool is_writable(const struct policy *policy, const char *path)
{
	const struct policy_mount *mount = policy_mount_at(policy, path);

	return mount && mount->writable && strcmp(mount->source, mount->dest) == 0;
}

static int narrow_changes(struct policy *policy, const struct policy_entry *entry,
                          struct narrower *narrower, struct error *err)
{
	enum changes wanted = (enum changes)entry->field->variant;
	bool on;

	if (policy_parse_switch(entry->text, &on, err) < 0)
		return err->code;
	if (on == (policy->changes == wanted))
		return 0;
	if (!on || policy->changes != CHANGES_AS_MOUNTED ||
	    !is_writable(policy, policy->context->cwd))
		return WITHHELD;
	policy->changes = wanted;
	return OVERRULED;
}

static int narrow_rw(struct policy *policy, const struct policy_entry *entry,
                     struct narrower *narrower, struct error *err)
{
	AUTO_FREE char *path = policy_resolve_path(policy, span_of(entry->text));

	return !strchr(entry->text, ':') && is_writable(policy, path) ? 0 : WITHHELD;
}

static int add_read_only(struct policy *policy, const char *path, const char *place,
                         struct error *err)
{
	int r = policy_add_mount(policy, path, place, false, err);

	if (r == 0)
		policy->mounts[policy_mount_at(policy, place) - policy->mounts].narrows = true;
	return r;
}

/* Wherever the sandbox could write to a path of the project, it no longer can. */
static int narrow_ro(struct policy *policy, const struct policy_entry *entry,
                     struct narrower *narrower, struct error *err)
{
	AUTO_FREE char *path = policy_resolve_path(policy, span_of(entry->text));
	const char *cwd = policy->context->cwd;
	AUTO_STRV struct strv places = { 0 };
	int outcome = 0;

	if (!*entry->text || strchr(entry->text, ':') || !path_within(path, cwd) ||
	    path_within(path, policy->context->state))
		return WITHHELD;
	for (size_t i = 0; i < policy->mount_count; i++) {
		struct policy_mount *mount = &policy->mounts[i];

		if (mount->writable && path_within(mount->source, path)) {
			mount->writable = false;
			outcome = OVERRULED;
		} else if (mount->writable && path_within(path, mount->source)) {
			AUTO_FREE char *place =
				xformat("%s%s", mount->dest, path + strlen(mount->source));

			if (policy_mount_at(policy, place) == mount)
				strv_add(&places, place);
		}
	}
	const struct policy_mount *holder = policy_mount_at(policy, path);
	if (policy->changes != CHANGES_AS_MOUNTED && strcmp(path, cwd) == 0) {
		policy->changes = CHANGES_AS_MOUNTED;
		outcome = OVERRULED;
	} else if (policy->changes != CHANGES_AS_MOUNTED &&
	           (!holder || path_within(cwd, holder->dest))) {
		strv_add(&places, path);
	}
	for (size_t i = 0; i < places.count; i++)
		if (add_read_only(policy, path, places.items[i], err) < 0)
			return err->code;
	return outcome;
}

/* Secrets go too, or their hosts would be left with neither a rule nor its limits. */
static int close_network(struct policy *policy, struct narrower *narrower)
{
	bool was_open = !network_is_closed(&policy->network) || policy->secrets.count > 0;

	network_allow_nothing(&policy->network);
	policy->network.host_port_count = narrower->operator_rules = 0;
	secrets_done(&policy->secrets);
	strv_done(&policy->optional_secrets);
	return was_open ? OVERRULED : 0;
}

static bool has_ports(const struct host_pattern *outer, const struct host_pattern *inner)
{
	return outer->port == PORTS_ANY || outer->port == inner->port ||
	       (inner->port > 0 && host_pattern_has_port(outer, (uint16_t)inner->port));
}

static bool picks_requests(const struct allow_rule *rule)
{
	return rule->methods.count + rule->paths.count > 0;
}

static void add_copy(struct network *network, const struct allow_rule *rule,
                     const struct host_pattern *host)
{
	struct allow_rule copy = { .host = *host, .max_sent = rule->max_sent };

	for (size_t i = 0; i < rule->methods.count; i++)
		strv_add(&copy.methods, rule->methods.items[i]);
	for (size_t i = 0; i < rule->paths.count; i++)
		strv_add(&copy.paths, rule->paths.items[i]);
	APPEND(network->rules, network->rule_count) = copy;
}

/* Applies the limits of `wanted` to the hosts and ports that it shares with an operator's rule. */
static int limit_overlap(struct network *network, size_t index, const struct allow_rule *wanted,
                         struct error *err)
{
	const struct allow_rule *given = &network->rules[index];
	bool holds_hosts = host_pattern_covers(&wanted->host, &given->host);
	bool holds_ports = has_ports(&wanted->host, &given->host);
	struct host_pattern both = holds_hosts ? given->host : wanted->host;

	if ((!holds_hosts && !host_pattern_covers(&given->host, &wanted->host)) ||
	    (!holds_ports && !has_ports(&given->host, &wanted->host)))
		return 0;
	both.port = holds_ports ? given->host.port : wanted->host.port;
	/* Two rules' requests add up, and to name an address lets it be the host's own. */
	if ((picks_requests(given) && picks_requests(wanted)) ||
	    (!holds_hosts && both.kind == HOST_RANGE))
		return error_set(
			err, -EPERM,
			"this cannot be combined with your own rule for %s unless the file "
			"is trusted; read it, and run `hutch policy trust`",
			host_pattern_format(&given->host).text);
	if (network->rule_count >= NETWORK_RULES_MAX)
		return error_set(err, -E2BIG, "more than %d rules", NETWORK_RULES_MAX);
	add_copy(network, wanted, &both);
	return 0;
}

static int narrow_rule(struct network *network, size_t given_count, const struct allow_rule *wanted,
                       struct error *err)
{
	bool has_limits = picks_requests(wanted) || wanted->max_sent != UNLIMITED, covered = false;

	for (size_t i = 0; i < given_count; i++) {
		const struct host_pattern *given = &network->rules[i].host;

		covered |= host_pattern_covers(given, &wanted->host) &&
		           has_ports(given, &wanted->host);
		if (has_limits && limit_overlap(network, i, wanted, err) < 0)
			return err->code;
	}
	return covered ? 0 : WITHHELD;
}

static int narrow_allow(struct policy *policy, const struct policy_entry *entry,
                        struct narrower *narrower, struct error *err)
{
	const struct policy_field *field = entry->field;
	CLEANUP(policy_done) struct policy wanted;

	policy_init(&wanted, policy->context);
	int r = entry->text ? field->set(&wanted, field->variant, entry->text, err)
	                    : field->set_object(&wanted, field->variant, entry->object, err);
	if (r == 0 && wanted.network.rule_count == 0)
		return close_network(policy, narrower);
	for (size_t i = 0; r >= 0 && i < wanted.network.rule_count; i++)
		r = narrow_rule(&policy->network, narrower->operator_rules,
		                &wanted.network.rules[i], err)
		            ?: r;
	return r;
}

static int narrow_setup_allow(struct policy *policy, const struct policy_entry *entry,
                              struct narrower *narrower, struct error *err)
{
	bool was_open = policy->setup.network.rule_count > 0;

	if (!span_is(span_of(entry->text), "none"))
		return WITHHELD;
	network_allow_nothing(&policy->setup.network);
	return was_open ? OVERRULED : 0;
}

static const struct way {
	const char *key;
	int (*narrow)(struct policy *policy, const struct policy_entry *entry,
	              struct narrower *narrower, struct error *err);
} ways[] = {
	{ "hide", narrow_hide },
	{ "ro", narrow_ro },
	{ "rw", narrow_rw },
	{ "scratch", narrow_changes },
	{ "review", narrow_changes },
	{ "memory", narrow_limit },
	{ "cpus", narrow_limit },
	{ "pids", narrow_limit },
	{ "disk", narrow_limit },
	{ "timeout", narrow_limit },
	{ "strict", narrow_choice },
	{ "gpu", narrow_choice },
	{ "isolation", narrow_choice },
	{ "emulate", narrow_choice },
	{ "template", narrow_choice },
	{ "allow", narrow_allow },
	{ "setup-allow", narrow_setup_allow },
};

static int narrow_entry(struct policy *policy, const struct policy_entry *entry, void *context,
                        struct error *err)
{
	struct narrower *narrower = context;
	const char *key = entry->field->name;
	int outcome = WITHHELD;

	ARRAY_EACH(way, ways) {
		if (strcmp(way->key, key) == 0)
			outcome = way->narrow(policy, entry, narrower, err);
	}
	struct strv *keys =
		outcome == WITHHELD ? &narrower->out->withheld : &narrower->out->overruled;
	if (outcome > 0 && !strv_has(keys, key))
		strv_add(keys, key);
	return MIN(outcome, 0);
}

int policy_narrow(struct policy *policy, const struct document *document, struct narrowing *out,
                  struct error *err)
{
	struct narrower narrower = { out, policy->network.rule_count };

	return policy_visit_document(policy, document, narrow_entry, &narrower, err);
}

void narrowing_done(struct narrowing *narrowing)
{
	strv_done(&narrowing->withheld);
	strv_done(&narrowing->overruled);
}
