/* A policy file is refused with a cause, or gives a policy that the rest of hutch can rely on. */
#include "policy/policy.h"

#include "base/path.h"
#include "fuzz/target.h"
#include "policy/narrow.h"
#include "policy/quantity.h"

static bool is_clean(const char *path)
{
	return path[0] == '/' && (path[1] == '\0' || path_is_plain(span_of(path + 1)));
}

static bool may_be_covered(const char *path)
{
	return is_clean(path) && strcmp(path, "/") != 0 && !path_within(path, "/proc") &&
	       !path_within(path, GUEST_PROGRAMS) &&
	       (!path_within(path, "/dev") || path_within(path, "/dev/shm"));
}

/* The gateway must read the very rules that the operator gave. */
static void check_network(const struct network *network)
{
	CLEANUP(network_done) struct network read_back = { 0 };
	AUTO_JSON json_t *sent = network_to_json(network);
	struct error err;

	REQUIRE(network_from_json(&read_back, sent, &err) == 0);
	AUTO_JSON json_t *again = network_to_json(&read_back);
	REQUIRE(json_equal(sent, again) && read_back.rule_count == network->rule_count);
	for (size_t i = 0; i < network->rule_count; i++)
		REQUIRE(read_back.rules[i].host.kind == network->rules[i].host.kind);
}

static void check(const struct policy *policy)
{
	struct error err;
	uint64_t value;

	check_network(&policy->network);
	for (size_t i = 0; i < policy->mount_count; i++) {
		const struct policy_mount *mount = &policy->mounts[i];

		REQUIRE(is_clean(mount->source) && may_be_covered(mount->dest));
		REQUIRE(policy_mount_at(policy, mount->dest) == mount);
	}
	for (size_t i = 0; i < policy->output_count; i++)
		REQUIRE(is_clean(policy->outputs[i].host_dir) &&
		        may_be_covered(policy->outputs[i].path));
	for (size_t i = 0; i < policy->env.count; i++)
		REQUIRE(strchr(policy->env.items[i], '=') && policy->env.items[i][0] != '=');
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
		struct quantity_text text = limit_format(limit, policy->limits.of[limit]);

		REQUIRE(limit_parse(limit, span_of(text.text), &value, &err) == 0);
		REQUIRE(value > 0 && value == policy->limits.of[limit]);
	}
}

static void init_as_operator(struct policy *policy, const struct policy_context *context)
{
	static const char text[] =
		"{\"rw\": \".\", \"ro\": \"lib\", \"pids\": 99, \"secret\": \"TOKEN=s.test\", "
		"\"allow\": "
		"[\"*.a.test\", \"11.0.0.0/8:*\", {\"host\": \"s.test\", \"methods\": [\"GET\"]}]}";
	struct error err;

	policy_init(policy, context);
	REQUIRE(policy_apply_json(policy, span_of(text), &err) == 0 &&
	        policy_finish(policy, &err) == 0);
}

static bool lets_post(const struct policy *policy, const struct destination *to)
{
	return network_judge(&policy->network, NULL, to).rule &&
	       network_permits_request(&policy->network, to, "POST", SPAN("/"));
}

/* As a project's untrusted file, it leaves the sandbox nothing that it did not have. */
static void check_narrowing(const struct policy_context *context, struct span text)
{
	CLEANUP(narrowing_done) struct narrowing outcome = { 0 };
	CLEANUP(policy_done) struct policy given, narrowed;
	AUTO_DOCUMENT struct document document;
	struct error err;

	init_as_operator(&given, context);
	init_as_operator(&narrowed, context);
	if (document_parse(&document, "", text, &err) < 0 ||
	    policy_narrow(&narrowed, &document, &outcome, &err) < 0)
		return;
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		REQUIRE(narrowed.limits.of[limit] <= given.limits.of[limit]);
	for (size_t i = 0; i < narrowed.mount_count; i++) {
		const struct policy_mount *mount = &narrowed.mounts[i];
		const struct policy_mount *before = policy_mount_at(&given, mount->dest);

		REQUIRE(before && mount->writable <= before->writable &&
		        strcmp(mount->source, mount->dest) == 0);
	}
	for (size_t i = 0; i < narrowed.network.rule_count; i++) {
		const struct host_pattern *host = &narrowed.network.rules[i].host;
		const struct destination to = { host->name, host->range.first,
			                        host->port > 0 ? (uint16_t)host->port : 443 };

		REQUIRE(network_covers(&given.network, host));
		REQUIRE(lets_post(&narrowed, &to) <= lets_post(&given, &to));
	}
	REQUIRE(narrowed.env.count + narrowed.exempt.count + narrowed.file_count == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct strv env = { (char *[]){ "TOKEN=1", NULL }, 1 };
	const struct policy_context context = {
		.user = POLICY_FOR_RUN,
		.cwd = "/project",
		.home = "/home/ann",
		.state = "/state",
		.env = &env,
		.host_memory = 8 * GIB,
	};
	struct error err = { 0 };
	struct policy policy;

	policy_init(&policy, &context);
	if (policy_apply_json(&policy, (struct span){ (const char *)data, size }, &err) < 0)
		REQUIRE(err.code < 0 && err.text[0] != '\0');
	else
		check(&policy);
	policy_done(&policy);
	check_narrowing(&context, (struct span){ (const char *)data, size });
	return 0;
}
