#include "policy/policy.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/sha256.h"
#include "cli/options.h"
#include "policy/quantity.h"
#include "unit/support.h"

#define WORDS_MAX 8

static const struct strv outer_env = { (char *[]){ "TOKEN=secret", NULL }, 1 };
static const struct policy_context for_run = {
	.user = POLICY_FOR_RUN,
	.cwd = "/project",
	.home = "/home/ann",
	.state = "/state",
	.env = &outer_env,
	.host_memory = 8 * GIB,
};

/* What differs from the defaults, as the flags that would ask for it. */
static char *describe(const struct policy *policy)
{
	AUTO_BUF struct buf text = { 0 };
	struct policy defaults;

	policy_init(&defaults, policy->context);
	for (size_t i = 0; i < policy->mount_count; i++)
		buf_format(&text, " %s %s:%s", policy->mounts[i].writable ? "rw" : "ro",
		           policy->mounts[i].source, policy->mounts[i].dest);
	for (size_t i = 0; i < policy->output_count; i++)
		buf_format(&text, " out %s:%s", policy->outputs[i].path,
		           policy->outputs[i].host_dir);
	for (size_t i = 0; i < policy->env.count; i++)
		buf_format(&text, " env %s", policy->env.items[i]);
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (policy->limits.of[limit] != defaults.limits.of[limit])
			buf_format(&text, " %s %s", limit_name(limit),
			           limit_format(limit, policy->limits.of[limit]).text);
	for (size_t i = 0; policy->allow_named && i < policy->network.rule_count; i++)
		buf_format(&text, " allow %s",
		           host_pattern_format(&policy->network.rules[i].host).text);
	if (policy->allow_named && policy->network.rule_count == 0)
		buf_add(&text, SPAN(" allow none"));
	policy_done(&defaults);
	return span_dup(span_trim(buf_span(&text)));
}

struct file_case {
	const char *json;
	const char *result, *cause; /* one or the other */
};

static void check_file(const struct policy_context *context, const struct file_case *row)
{
	struct error err = { 0 };
	struct policy policy;

	policy_init(&policy, context);
	int r = policy_apply_json(&policy, span_of(row->json), &err);
	AUTO_FREE char *result = describe(&policy);
	policy_done(&policy);
	expect((r < 0) == (row->cause != NULL), row->json);
	if (row->cause)
		expect_words(err.text, row->cause);
	else
		assert_string_equal(result, row->result);
}

static void test_a_file_is_taken_whole_or_refused_by_name(void **state)
{
	static const struct file_case cases[] = {
		{ "{}", "" },
		{ "\xef\xbb\xbf{\"version\": 1}", "" },
		{ "{\"version\": 2}", .cause = "\"version\" must be 1" },
		{ "", .cause = "no JSON" },
		{ "[]", .cause = "must be an object" },
		{ "{\"pids\": 9, \"cpus\": 0.5, \"memory\": \"1G\"}", "memory 1G cpus 0.5 pids 9" },
		{ "{\"pids\": 9, \"pids\": \"none\"}", .cause = "duplicate" },
		{ "{\"pids\": null}", .cause = "\"pids\": must be a string" },
		{ "{\"pids\": [9]}", .cause = "\"pids\": must be a string" },
		{ "{\"memory\": \"lots\"}", .cause = "\"memory\": 'lots' is not a size" },
		{ "{\"memroy\": \"1G\"}", .cause = "did you mean \"memory\"" },
		{ "{\"privileged\": true}", .cause = "unknown key \"privileged\"" },
		{ "{\"isolation\": \"process\", \"template\": \"host\"}", "" },
		{ "{\"isolation\": \"none\"}", .cause = "no level 'none'" },
		{ "{\"template\": \"\"}", .cause = "name a template" },
		{ "{\"allow\": []}", "allow none" },
		{ "{\"allow\": [\"a.test\", \"none\"]}", "allow none" },
		{ "{\"allow\": [\"openai\", {\"host\": \"A.test:*\"}]}",
		  "allow api.openai.com allow a.test:*" },
		{ "{\"allow\": [{\"hots\": \"a.test\"}]}", .cause = "needs a \"host\"" },
		{ "{\"strict\": 1}", .cause = "must be true or false" },
		{ "{\"allow\": [\"\"]}", .cause = "\"allow\"" },
		{ "{\"env\": {\"A\": \"b=c\"}}", "env A=b=c" },
		{ "{\"env\": {\"A=b\": \"c\"}}", .cause = "a name without '='" },
		{ "{\"env\": {\"\": \"c\"}}", .cause = "needs a name" },
		{ "{\"env\": [\"TOKEN\", \"A=1\", \"A=\"]}", "env TOKEN=secret env A=" },
		{ "{\"env\": [\"TOKE\"]}", .cause = "TOKE is not set here" },
		{ "{\"ro\": [\"a\", 1]}", .cause = "a list of strings" },
		{ "{\"ro\": \"a\\u0000b\"}", .cause = "bad JSON" },
	};

	ARRAY_EACH(row, cases)
		check_file(&for_run, row);
}

static void test_files_are_read_as_people_save_them(void **state)
{
	static const struct file_case cases[] = {
		{ "{\r\n\t\"pids\": 1,\r\n}\r\n", "pids 1" },
		{ "// a\n# b\n{/* \" */\"pids\"/**/: 1// ,\n,/* c\n*/}//", "pids 1" },
		{ "{\"ro\": [\"/a\",\n],\xc2\xa0}", "ro /a:/a" },
		{ "{\"env\": {\"A\": \"//b /*c*/ #d ,] \\\" \\\\\",}}",
		  "env A=//b /*c*/ #d ,] \" \\" },
		{ "{\"$schema\": \"x\", \"version\": 1.0}", "" },
		{ "{\"memory\": \"512m\", \"disk\": \"1.5GiB\"}", "memory 512M disk 1536M" },
		{ "{\"allow\": [\"A.Test\", \"HTTPS://B.test/\", \"http://c.test:81\"]}",
		  "allow a.test allow b.test:443 allow c.test:81" },
		{ "{,}", .cause = "line 1: bad JSON" },
		{ "{\"ro\": [\"a\",,]}", .cause = "line 1: bad JSON" },
		{ "{\"pids\": 1/**/2}", .cause = "line 1: bad JSON" },
	};

	ARRAY_EACH(row, cases)
		check_file(&for_run, row);
}

static void test_an_error_gives_its_line(void **state)
{
	static const struct file_case cases[] = {
		{ "{\n\"pids\": 1\n\"cpus\": 1}", .cause = "line 3: bad JSON" },
		{ "{\r\r\"memory\": 512m}", .cause = "put text in double quotes" },
		{ "{\r\r\"memory\": \"x\"}", .cause = "line 3: \"memory\"" },
		{ "{\n'pids': 1}", .cause = "line 2: JSON takes only plain double quotes" },
		{ "{\n/* a\n\n}", .cause = "line 2: this comment has no */" },
		{ "{\n\"ro\": \"caf\xe9\"}", .cause = "line 2: bad JSON" },
		{ "{\"pids\": 1,\n\"pids\": 2}", .cause = "line 2: bad JSON: duplicate" },
		{ "/*\n*/\n[]", .cause = "line 3: the JSON must be an object" },
		{ "{\"ro\": [\"a\"],\r\n\"MEMORY\": 1}",
		  .cause = "line 2: unknown key \"MEMORY\"; did you mean \"memory\"" },
		{ "{\"memroy\": 1,\n\"version\": 2}", .cause = "line 2: \"version\"" },
		{ "{\"allow\": [{\"host\": \"a.test\", \"paths\": "
		  "[\"/a\",\n\"/b\"]},\n\"b.test\",\n\"b c\"]}",
		  .cause = "line 4: \"allow\": 'b c'" },
		{ "{\"allow\": [{\"host\": \"a.test\",\n\"methods\": [\"get\"]}]}",
		  .cause = "line 2: \"allow\": a.test: \"methods\"" },
		{ "{\"env\": {\"A\": \"a\",\n\n\"B\": true}}", .cause = "line 3: \"env\": 'B'" },
		{ "{\"file\": {\"path\": \"/a\", \"json\": [{}, []],\n\"mode\": 1}}",
		  .cause = "line 2: \"file\": \"mode\": unknown key" },
		{ "{\"file\": {\"path\": \"/a\"}}", .cause = "\"text\" or \"json\"" },
		{ "{\"file\": \"a=b\"}", .cause = "must start with / or ~/" },
		{ "{\"file\": \"/a/../proc/x=b\"}", .cause = "/proc belongs to the sandbox" },
	};

	ARRAY_EACH(row, cases)
		check_file(&for_run, row);
}

/* The values are those of FIPS 180's examples. */
static void test_the_digest_that_ties_trust_to_content_is_sha256(void **state)
{
	assert_string_equal(sha256_of(SPAN("abc")).text,
	                    "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
	assert_string_equal(
		sha256_of(SPAN("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq")).text,
		"248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
}

static void test_paths_are_cleaned_before_they_are_judged(void **state)
{
	static const struct file_case cases[] = {
		{ "{\"ro\": \"src/../lib/\"}", "ro /project/lib:/project/lib" },
		{ "{\"rw\": \"~/data:~\"}", "rw /home/ann/data:/home/ann" },
		{ "{\"ro\": [\"/a/b\", \"/a\"]}", "ro /a:/a ro /a/b:/a/b" },
		{ "{\"rw\": \"/a:/x\", \"ro\": \"/b:/x/\"}", "ro /b:/x" },
		{ "{\"ro\": \"\"}", .cause = "is not PATH" },
		{ "{\"ro\": \"a:\"}", .cause = "is not PATH" },
		{ "{\"ro\": \"a:b\"}", .cause = "must start with /" },
		{ "{\"ro\": \"/a:/x/..\"}", .cause = "the sandbox's own root" },
		{ "{\"ro\": \"/a:/process\"}", "ro /a:/process" },
		{ "{\"ro\": \"/a:/proc\"}", .cause = "/proc belongs to the sandbox" },
		{ "{\"ro\": \"/a://x/../proc/sys\"}", .cause = "/proc belongs to the sandbox" },
		{ "{\"rw\": \"/a:/.hutch/x\"}", .cause = "/.hutch belongs to the sandbox" },
		{ "{\"rw\": \"/a:/dev/shm/x\"}", "rw /a:/dev/shm/x" },
		{ "{\"rw\": \"/a:/dev/shm/../null\"}", .cause = "/dev belongs to the sandbox" },
		{ "{\"out\": \"/out:results\"}", "out /out:/project/results" },
		{ "{\"out\": \"/out\"}", .cause = "is not PATH:HOSTDIR" },
		{ "{\"out\": \"/proc/1:results\"}", .cause = "/proc belongs to the sandbox" },
	};

	ARRAY_EACH(row, cases)
		check_file(&for_run, row);
}

static void test_a_server_takes_only_its_own_fields(void **state)
{
	struct policy_context for_serve = for_run;

	for_serve.user = POLICY_FOR_SERVE;
	check_file(&for_serve, &(struct file_case){ "{\"ro\": \"/a\"}", "ro /a:/a" });
	check_file(&for_serve,
	           &(struct file_case){ "{\"out\": \"/a:b\"}", .cause = "`hutch run` only" });
}

static void test_the_innermost_mount_decides_and_mounts_are_capped(void **state)
{
	struct policy policy;
	struct error err;

	policy_init(&policy, &for_run);
	assert_int_equal(policy_add_mount(&policy, "/s", "/a/b", false, &err), 0);
	assert_false(policy_writes_to_host(&policy));
	assert_int_equal(policy_add_mount(&policy, "/s", "/a", true, &err), 0);
	assert_true(policy_writes_to_host(&policy));
	assert_string_equal(policy_mount_at(&policy, "/a/b/c")->dest, "/a/b");
	assert_string_equal(policy_mount_at(&policy, "/a/bc")->dest, "/a");
	assert_null(policy_mount_at(&policy, "/ab"));

	while (policy.mount_count < POLICY_MOUNTS_MAX) {
		AUTO_FREE char *dest = xformat("/%zu", policy.mount_count);

		assert_int_equal(policy_add_mount(&policy, "/s", dest, false, &err), 0);
	}
	assert_int_equal(policy_add_mount(&policy, "/s", "/more", false, &err), -E2BIG);
	policy_done(&policy);
}

static int parse_flags(struct invocation *out, char **words, struct error *err)
{
	static const struct own_option none[] = { { 0 } };
	static const struct syntax syntax = { POLICY_FOR_RUN, "", "", none };

	return invocation_parse(out, &syntax, words, err);
}

static void test_flags_end_where_the_command_begins(void **state)
{
	struct {
		char *words[WORDS_MAX];
		const char *result, *command;
	} cases[] = {
		{ { "--pids", "9", "--cpus=2", "--", "ls" }, "cpus 2 pids 9", "ls" },
		{ { "--pids", "9", "--", "--pids", "none" }, "pids 9", "--pids" },
		{ { "--pids", "9", "ls", "--pids", "none" }, "pids 9", "ls" },
		{ { "--env", "A=--rw /", "--", "--" }, "env A=--rw /", "--" },
		{ { "--pids", "9", "--policy", "policy.json", "ls" }, "cpus 3 pids 9", "ls" },
	};
	struct error err;

	make_file("policy.json", SPAN("{\"pids\": 5, \"cpus\": 3}"));
	ARRAY_EACH(row, cases) {
		AUTO_INVOCATION struct invocation invocation;

		expect(parse_flags(&invocation, row->words, &err) == 0, row->result);
		AUTO_FREE char *result = describe(&invocation.policy);
		assert_string_equal(result, row->result);
		assert_string_equal(invocation.command[0], row->command);
	}
}

static void test_a_bad_flag_is_refused_by_name(void **state)
{
	struct {
		char *words[WORDS_MAX];
		const char *cause;
	} cases[] = {
		{ { "--memroy", "1G" }, "did you mean --memory?" },
		{ { "-memory", "1G" }, "did you mean --memory?" },
		{ { "--mem", "1G" }, "unknown flag --mem" },
		{ { "--memory" }, "--memory needs a value" },
		{ { "--memory", "--", "ls" }, "--memory needs a value" },
		{ { "--memory=" }, "--memory: '' is not a size" },
		{ { "--policy", "missing.json" }, "cannot read the policy file missing.json" },
		{ { "--policy", "/dev/zero" }, "larger than 1M" },
	};
	struct error err;

	ARRAY_EACH(row, cases) {
		AUTO_INVOCATION struct invocation invocation;

		expect(parse_flags(&invocation, row->words, &err) < 0, row->cause);
		expect_words(err.text, row->cause);
	}
}

static void test_a_planted_link_cannot_widen_a_mount(void **state)
{
	AUTO_INVOCATION struct invocation inside, outside;
	struct error err;

	assert_true(mkdir("private", 0700) == 0 && mkdir("project", 0700) == 0);
	assert_true(chdir("project") == 0 && mkdir("real", 0700) == 0);
	assert_true(symlink("real", "in") == 0 && symlink("../private", "out") == 0);

	assert_int_equal(parse_flags(&inside, (char *[]){ "--rw", "in", NULL }, &err), 0);
	assert_int_equal(parse_flags(&outside, (char *[]){ "--rw", "out/new", NULL }, &err),
	                 -ELOOP);
	expect_words(err.text, "/private");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FIXTURE_TEST(test_a_file_is_taken_whole_or_refused_by_name),
		FIXTURE_TEST(test_files_are_read_as_people_save_them),
		FIXTURE_TEST(test_an_error_gives_its_line),
		FIXTURE_TEST(test_the_digest_that_ties_trust_to_content_is_sha256),
		FIXTURE_TEST(test_paths_are_cleaned_before_they_are_judged),
		FIXTURE_TEST(test_a_server_takes_only_its_own_fields),
		FIXTURE_TEST(test_the_innermost_mount_decides_and_mounts_are_capped),
		FIXTURE_TEST(test_flags_end_where_the_command_begins),
		FIXTURE_TEST(test_a_bad_flag_is_refused_by_name),
		FIXTURE_TEST(test_a_planted_link_cannot_widen_a_mount),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
