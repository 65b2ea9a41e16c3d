/* What holds for every policy, tried on many that are drawn from a seed. */
#include "fuzz/mutator.h"
#include "policy/narrow.h"
#include "policy/policy.h"
#include "unit/support.h"

#define DRAWS 1500
#define RULES_MAX 4
#define PICK(seed, choices) (choices)[random_below(seed, ARRAY_LEN(choices))]
#define AUTO_POLICY CLEANUP(policy_done)

/* Few and alike, so that rules overlap. */
static const char *const names[] = { "a.test", "b.a.test", "c.b.a.test", "ba.test", "test.a" };
static const char *const port_words[] = { "", ":443", ":80", ":8080", ":*" };
static const uint16_t ports[] = { 80, 443, 8080, 22 };
static const char *const methods[] = { "GET", "POST" };
static const char *const path_patterns[] = { "/v1/*", "/v1/*/b", "/v2" };
static const char *const paths[] = { "/v1/a", "/v1/a/b", "/v2" };

static const struct policy_context context = {
	.user = POLICY_FOR_RUN,
	.cwd = "/project",
	.home = "/home/ann",
	.state = "/state",
	.env = &(const struct strv){ 0 },
	.host_memory = 8 * GIB,
};

static json_t *draw_rule(uint64_t *seed)
{
	const char *prefix = random_below(seed, 2) ? "*." : "";
	const char *name = PICK(seed, names);
	bool is_public = random_below(seed, 8) == 0;
	json_t *rule = json_pack("{s:s++}", "host", is_public ? "" : prefix,
	                         is_public ? "public" : name, PICK(seed, port_words));

	if (random_below(seed, 4) == 0)
		json_object_set_new(rule, "methods", json_pack("[s]", PICK(seed, methods)));
	if (random_below(seed, 4) == 0)
		json_object_set_new(rule, "paths", json_pack("[s]", PICK(seed, path_patterns)));
	if (random_below(seed, 4) == 0)
		json_object_set_new(rule, "max-sent", json_integer(1 + (int)random_below(seed, 9)));
	return rule;
}

static json_t *draw_rules(uint64_t *seed)
{
	json_t *rules = json_array();

	for (size_t left = 1 + random_below(seed, RULES_MAX); left > 0; left--)
		json_array_append_new(rules, draw_rule(seed));
	return rules;
}

static char *file_with(json_t *rules)
{
	AUTO_JSON json_t *file = json_pack("{s:O}", "allow", rules);

	return json_dumps(file, 0);
}

static void policy_from(struct policy *out, const char *file)
{
	struct error err = { 0 };

	policy_init(out, &context);
	expect(policy_apply_json(out, span_of(file), &err) == 0 && policy_finish(out, &err) == 0,
	       err.text);
}

#define PLACES (ARRAY_LEN(names) * ARRAY_LEN(ports))

static struct destination place(size_t index)
{
	struct destination to = { .port = ports[index % ARRAY_LEN(ports)] };

	assert_true(destination_parse_host(span_of(names[index / ARRAY_LEN(ports)]), &to));
	return to;
}

/* All that a guest could do at one place. */
struct reach {
	bool connects;
	unsigned requests; /* a bit for each method and path */
	uint64_t max_sent;
};

static struct reach reach_of(const struct policy *policy, const struct client_rules *client,
                             struct destination to)
{
	struct verdict verdict = network_judge(&policy->network, client, &to);
	struct reach reach = { true, 0, verdict.cap ? verdict.cap->max_sent : UNLIMITED };

	if (!verdict.rule)
		return (struct reach){ 0 };
	ARRAY_EACH(method, methods) {
		ARRAY_EACH(path, paths) {
			bool passes = !verdict.narrowed ||
			              network_permits_request(&policy->network, &to, *method,
			                                      span_of(*path));

			reach.requests = reach.requests << 1 | passes;
		}
	}
	return reach;
}

static bool is_within(struct reach inner, struct reach outer)
{
	return inner.connects <= outer.connects && (inner.requests & ~outer.requests) == 0 &&
	       inner.max_sent <= outer.max_sent;
}

/* The manual's meaning of a rule, from its text alone. */
static bool text_matches(const char *rule, struct destination to)
{
	size_t len = strcspn(rule, ":"), name_len = strlen(to.name.text);
	bool has_port =
		!rule[len] ? to.port == 80 || to.port == 443
			   : rule[len + 1] == '*' || strtol(rule + len + 1, NULL, 10) == to.port;

	if (rule[0] == '*')
		return has_port && name_len >= len &&
		       strncmp(to.name.text + name_len - (len - 1), rule + 1, len - 1) == 0;
	return has_port && (strncmp(rule, "public", len) == 0 ||
	                    (name_len == len && strncmp(rule, to.name.text, len) == 0));
}

static void test_a_place_is_reached_just_if_a_rule_names_it(void **state)
{
	for (uint64_t seed = 1, draw = 0; draw < DRAWS; draw++) {
		AUTO_JSON json_t *rules = draw_rules(&seed);
		AUTO_FREE char *file = file_with(rules);
		AUTO_POLICY struct policy policy;

		policy_from(&policy, file);
		for (size_t at = 0; at < PLACES; at++) {
			bool is_named = false;

			for (size_t i = 0; i < json_array_size(rules); i++)
				is_named |= text_matches(
					json_get_string(json_array_get(rules, i), "host"),
					place(at));
			expect(reach_of(&policy, NULL, place(at)).connects == is_named, file);
		}
	}
}

static void test_neither_order_nor_repeats_change_what_rules_mean(void **state)
{
	for (uint64_t seed = 2, draw = 0; draw < DRAWS; draw++) {
		AUTO_JSON json_t *rules = draw_rules(&seed), *mixed = json_array();
		AUTO_POLICY struct policy one, other;

		for (size_t i = 0; i < 2 * json_array_size(rules); i++)
			json_array_insert(mixed, random_below(&seed, i + 1),
			                  json_array_get(rules, i / 2));

		AUTO_FREE char *file = file_with(rules), *mixed_file = file_with(mixed);
		policy_from(&one, file);
		policy_from(&other, mixed_file);
		for (size_t at = 0; at < PLACES; at++) {
			struct reach a = reach_of(&one, NULL, place(at));
			struct reach b = reach_of(&other, NULL, place(at));

			expect(is_within(a, b) && is_within(b, a), mixed_file);
		}
	}
}

static void test_a_clients_rules_never_widen(void **state)
{
	size_t narrowed = 0;

	for (uint64_t seed = 3, draw = 0; draw < DRAWS; draw++) {
		AUTO_JSON json_t *rules = draw_rules(&seed), *allowed = draw_rule(&seed);
		AUTO_JSON json_t *denied = draw_rule(&seed);
		AUTO_JSON json_t *asked =
			json_pack("{s:[O], s:[O]}", "allow", json_object_get(allowed, "host"),
		                  "deny", json_object_get(denied, "host"));
		CLEANUP(client_rules_done) struct client_rules client = { 0 };
		AUTO_FREE char *file = file_with(rules);
		AUTO_POLICY struct policy policy;
		struct error err = { 0 };

		policy_from(&policy, file);
		expect(client_rules_from_json(&client, asked, &err) == 0, err.text);
		for (size_t at = 0; at < PLACES; at++) {
			struct reach given = reach_of(&policy, NULL, place(at));
			struct reach left = reach_of(&policy, &client, place(at));

			expect(is_within(left, given), file);
			narrowed += !is_within(given, left);
		}
	}
	assert_true(narrowed > DRAWS / 10);
}

static void test_an_untrusted_file_never_widens(void **state)
{
	size_t narrowed = 0;

	for (uint64_t seed = 4, draw = 0; draw < 4UL * DRAWS; draw++) {
		AUTO_JSON json_t *rules = draw_rules(&seed), *projects = draw_rules(&seed);
		AUTO_FREE char *file = file_with(rules), *untrusted = file_with(projects);
		AUTO_FREE char *row = xformat("%s, and then %s", file, untrusted);
		CLEANUP(narrowing_done) struct narrowing outcome = { 0 };
		AUTO_POLICY struct policy given, merged;
		AUTO_DOCUMENT struct document document;
		struct error err = { 0 };

		policy_from(&given, file);
		policy_from(&merged, file);
		expect(document_parse(&document, "", span_of(untrusted), &err) == 0, err.text);
		if (policy_narrow(&merged, &document, &outcome, &err) < 0)
			continue;
		for (size_t at = 0; at < PLACES; at++) {
			struct reach before = reach_of(&given, NULL, place(at));
			struct reach after = reach_of(&merged, NULL, place(at));

			expect(is_within(after, before), row);
			narrowed += !is_within(before, after);
		}
	}
	assert_true(narrowed > DRAWS / 10);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_place_is_reached_just_if_a_rule_names_it),
		cmocka_unit_test(test_neither_order_nor_repeats_change_what_rules_mean),
		cmocka_unit_test(test_a_clients_rules_never_widen),
		cmocka_unit_test(test_an_untrusted_file_never_widens),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
