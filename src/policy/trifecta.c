#include "policy/trifecta.h"

#include "base/alloc.h"

const char *trifecta_leg_name(enum trifecta_leg leg)
{
	static const char *const names[] = { "private data", "untrusted content", "a way out" };

	return names[leg];
}

/* Takes over `cause`. */
static void note(struct trifecta *out, enum trifecta_leg leg, char *cause)
{
	if (strv_has(&out->causes[leg], cause))
		free(cause);
	else
		strv_push(&out->causes[leg], cause);
}

static void note_two_way(struct trifecta *out, char *cause)
{
	note(out, LEG_UNTRUSTED_CONTENT, xstrdup(cause));
	note(out, LEG_WAY_OUT, cause);
}

static bool only_reads(const struct allow_rule *rule)
{
	for (size_t i = 0; i < rule->methods.count; i++)
		if (strcmp(rule->methods.items[i], "GET") != 0 &&
		    strcmp(rule->methods.items[i], "HEAD") != 0)
			return false;
	return rule->methods.count > 0;
}

/* A URL carries data too, but to one named host only its owner can read it. */
static bool is_read_only(const struct network *network, const struct allow_rule *rule)
{
	bool narrowed = false;

	for (size_t i = 0; rule->host.kind == HOST_NAME && i < network->rule_count; i++) {
		const struct allow_rule *other = &network->rules[i];
		bool has_its_ports =
			other->host.port == rule->host.port || other->host.port == PORTS_ANY ||
			(rule->host.port > 0 &&
		         host_pattern_has_port(&other->host, (uint16_t)rule->host.port));

		if (!host_pattern_covers(&other->host, &rule->host) ||
		    other->methods.count + other->paths.count == 0)
			continue;
		if (!only_reads(other))
			return false;
		narrowed |= has_its_ports;
	}
	return narrowed;
}

static char *describe_rule(const char *flag, const struct allow_rule *rule)
{
	struct span origin = span_of(rule->origin);

	if (span_take_prefix(&origin, "secret "))
		return xformat("--secret %s=%s", origin.data,
		               host_pattern_format(&rule->host).text);
	return xformat("%s %s", flag,
	               span_take_prefix(&origin, "preset ")
	                       ? origin.data
	                       : host_pattern_format(&rule->host).text);
}

static void assess_network(const struct policy *policy, struct trifecta *out)
{
	const struct network *network = &policy->network;

	for (size_t i = 0; i < network->rule_count; i++) {
		char *cause = describe_rule("--allow", &network->rules[i]);

		if (is_read_only(network, &network->rules[i]))
			note(out, LEG_UNTRUSTED_CONTENT, cause);
		else
			note_two_way(out, cause);
	}
	for (size_t i = 0; i < network->host_port_count; i++)
		note_two_way(out, xformat("--host-port %u", network->host_ports[i]));
	for (size_t i = 0; i < policy->published_count; i++)
		note_two_way(out, xformat("--publish %u", policy->published[i].port));
	/* What it fetched stays, but its way out is closed before the data appears. */
	for (size_t i = 0; i < policy->setup.network.rule_count; i++)
		note(out, LEG_UNTRUSTED_CONTENT,
		     describe_rule("--setup-allow", &policy->setup.network.rules[i]));
}

static void assess_devices_and_home(const struct policy *policy, struct trifecta *out)
{
	/* What a device holds or leads to is not known. */
	for (size_t i = 0; i < policy->devices.count; i++) {
		note(out, LEG_PRIVATE_DATA, xformat("--device %s", policy->devices.items[i]));
		note_two_way(out, xformat("--device %s", policy->devices.items[i]));
	}
	/* An earlier run, under another policy, may have left either in the home folder. */
	if (policy->name) {
		note(out, LEG_PRIVATE_DATA, xformat("--name %s (its home folder)", policy->name));
		note(out, LEG_UNTRUSTED_CONTENT,
		     xformat("--name %s (its home folder)", policy->name));
	}
}

void trifecta_assess(const struct policy *policy, struct trifecta *out)
{
	*out = (struct trifecta){ 0 };
	for (size_t i = 0; i < policy->mount_count; i++) {
		const struct policy_mount *mount = &policy->mounts[i];
		const char *layered = policy->changes == CHANGES_DROPPED ? "scratch" : "review";

		note(out, LEG_PRIVATE_DATA,
		     xformat("--%s %s%s",
		             mount->layered    ? layered
		             : mount->writable ? "rw"
		                               : "ro",
		             mount->source,
		             strcmp(mount->source, policy->context->cwd) == 0
		                     ? " (the current folder)"
		                     : ""));
	}
	for (size_t i = 0; i < policy->env.count; i++) {
		const char *variable = policy->env.items[i];

		if (looks_like_credential(variable))
			note(out, LEG_PRIVATE_DATA,
			     xformat("--env %.*s", (int)strcspn(variable, "="), variable));
	}
	/* The value stays out, but what it unlocks can be read. */
	for (size_t i = 0; i < policy->secrets.count; i++) {
		const struct secret *secret = &policy->secrets.items[i];

		note(out, LEG_PRIVATE_DATA, xformat("--secret %s", secret->name));
		if (secret->host_count == 0)
			note_two_way(out, xformat("--secret %s", secret->name));
	}
	assess_network(policy, out);
	assess_devices_and_home(policy, out);
}

void trifecta_done(struct trifecta *trifecta)
{
	ARRAY_EACH(causes, trifecta->causes)
		strv_done(causes);
}

bool trifecta_is_complete(const struct trifecta *trifecta)
{
	ARRAY_EACH(causes, trifecta->causes) {
		if (causes->count == 0)
			return false;
	}
	return true;
}

int trifecta_enforce(const struct policy *policy, struct error *err)
{
	CLEANUP(trifecta_done) struct trifecta found = { 0 };

	if (policy->strict)
		trifecta_assess(policy, &found);
	if (!trifecta_is_complete(&found))
		return 0;
	return error_set(
		err, -EPERM,
		"--strict refuses a sandbox with private data (%s), untrusted content (%s) and "
		"a way out (%s); drop one, or fetch first with --setup. `hutch policy check` "
		"lists every cause",
		found.causes[LEG_PRIVATE_DATA].items[0],
		found.causes[LEG_UNTRUSTED_CONTENT].items[0], found.causes[LEG_WAY_OUT].items[0]);
}
