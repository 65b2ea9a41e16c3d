/* A policy file is refused with a cause, or gives a policy that the rest of hutch can rely on. */
#include "policy/policy.h"

#include "base/path.h"
#include "fuzz/target.h"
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
	return 0;
}
