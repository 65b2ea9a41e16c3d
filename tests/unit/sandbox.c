/*
 * The real fleet, sandboxes, calls and store, against an agent that has been taken over. Only the
 * isolation level is a stand-in.
 */
#include "sandbox/sandbox.h"

#include "base/alloc.h"
#include "fuzz/mutator.h"
#include "sandbox/call_cell.h"
#include "sandbox/call_command.h"
#include "sandbox/call_file.h"
#include "unit/fake_level.h"

#define WINDOW (256 * KIB)
#define LINES_MAX 8
#define MUTATED_ROUNDS 4000

#define STARTED                                                                                    \
	{                                                                                          \
		FRAME_STARTED, SPAN(WITH_PID("\7"))                                                \
	}
#define EXITED                                                                                     \
	{                                                                                          \
		FRAME_DONE, SPAN(WITH_STATUS("\0"))                                                \
	}
#define DONE                                                                                       \
	{                                                                                          \
		FRAME_DONE, SPAN("")                                                               \
	}

static struct policy policy;
static struct state state_folder;
static struct fleet *fleet;

/* The one sandbox, and the one call in it, as a front would see them. */
static struct client {
	struct sandbox_waiter waiter;
	bool answered;
	struct error refusal;
	char id[SANDBOX_ID_SIZE];

	struct call *call;
	size_t ends, outputs, output_bytes, processes;
	struct call_end end; /* without what it points to */
} client;

static int open_fleet(void **state)
{
	static const struct policy_context context = { .user = POLICY_FOR_SERVE };
	struct error err;

	fixture_set_up(state);
	fake_level_reset();
	policy_init(&policy, &context);
	expect(state_open(&state_folder, fixture_path(), true, &err) == 0, err.text);
	expect(fleet_open(&policy, &state_folder, &fleet, &err) == 0, err.text);
	RUN_UNTIL(level.running == 0);
	return 0;
}

static int close_fleet(void **state)
{
	fleet_close(fleet);
	state_done(&state_folder);
	policy_done(&policy);
	return fixture_tear_down(state);
}
#define FLEET_TEST(test) cmocka_unit_test_setup_teardown(test, open_fleet, close_fleet)

static void on_created(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                       const struct error *err)
{
	client.answered = true;
	memcpy(client.id, sandbox_info(sandbox)->id, sizeof(client.id));
	if (err)
		client.refusal = *err;
}

static struct sandbox *the_sandbox(void)
{
	return fleet_find(fleet, client.id);
}

static void create_sandbox(void)
{
	const struct sandbox_request request = { "host", "{}", *fleet_ceiling(fleet),
		                                 &(struct strv){ 0 } };
	struct error err;

	if (the_sandbox())
		sandbox_kill(the_sandbox(), NULL);
	RUN_UNTIL(level.running == 0);
	take_log();
	client = (struct client){ .waiter.done = on_created };
	assert_int_equal(sandbox_create(fleet, &request, &client.waiter, &err), 0);
	RUN_UNTIL(client.answered);
}

static void on_output(void *owner, enum call_stream stream, struct span bytes)
{
	assert_int_equal(client.ends, 0);
	client.outputs++;
	client.output_bytes += bytes.len;
}

static void on_process(void *owner, const struct process_entry *entry)
{
	client.processes++;
}

static void on_ended(void *owner, const struct call_end *end)
{
	client.ends++;
	client.end = *end;
}

/* In a new sandbox. Each call has only the callbacks that its kind needs, as in a front. */
static void begin_timed(uint8_t request, uint64_t timeout_ms)
{
	static const struct call_ops with_output = { .output = on_output, .ended = on_ended };
	static const struct call_ops with_list = { .process = on_process, .ended = on_ended };
	static const struct call_ops plain = { .ended = on_ended };
	const struct command_spec command = { { (char *[]){ "true", NULL }, 1 },
		                              .timeout_ms = timeout_ms };
	struct error err;
	int r;

	create_sandbox();
	struct call_target target = { .sandbox = the_sandbox(),
		                      .ops = &with_output,
		                      .out = &client.call };
	assert_non_null(target.sandbox);
	if (request == FRAME_SPAWN) {
		r = call_command(&target, &command, &err);
	} else if (request == FRAME_EXECUTE) {
		r = call_cell(&target, language_of_context(SPAN("python")), SPAN("{}"), &err);
	} else if (request == FRAME_READ_FILE) {
		r = call_file(&target, &(struct file_request){ VERB_READ, .path = "/a" }, &err);
	} else if (request == FRAME_LIST) {
		target.ops = &with_list;
		r = call_list_commands(&target, &err);
	} else {
		target.ops = &plain;
		r = call_file(&target, &(struct file_request){ VERB_WRITE, .path = "/a" }, &err);
	}
	assert_int_equal(r, 0);
	RUN_UNTIL(level.last->agent.requests > 0);
}

static void begin(uint8_t request)
{
	begin_timed(request, UNLIMITED);
}

static void expect_success(const char *name)
{
	RUN_UNTIL(client.ends > 0);
	expect(client.ends == 1 && client.end.failure == CALL_SUCCEEDED && the_sandbox(), name);
}

/* The client and the operator both hear why, and the sandbox is ended. */
static void expect_abort(const char *name, const char *cause)
{
	RUN_UNTIL(client.ends > 0);
	expect(client.ends == 1 && client.end.failure == CALL_SANDBOX_GONE && !the_sandbox(), name);
	expect_words(client.end.error.text, cause);
	expect_words(take_log(), cause);
	RUN_UNTIL(level.running == 0);
}

struct script {
	const char *name;
	uint8_t request;
	const char *cause; /* NULL if it keeps the rules */
	struct line lines[LINES_MAX];
};

static void play(const struct script *script)
{
	begin(script->request);
	fake_agent_say(&level.last->agent, script->lines);
	if (script->cause)
		expect_abort(script->name, script->cause);
	else
		expect_success(script->name);
}

static const struct script honest[] = {
	{ "a command",
	  FRAME_SPAWN,
	  NULL,
	  { STARTED, { FRAME_DATA, SPAN("out") }, { FRAME_STDERR, SPAN("err") }, EXITED } },
	{ "a cell",
	  FRAME_EXECUTE,
	  NULL,
	  { { FRAME_CREDIT, SPAN("\0\0\0\2") },
	    { FRAME_EVENT, SPAN("{}\n") },
	    { FRAME_DATA, SPAN("out") },
	    DONE } },
	{ "a download",
	  FRAME_READ_FILE,
	  NULL,
	  { { FRAME_DATA, SPAN("contents") }, { FRAME_DONE, SPAN(WITH_PATH("\2", "/a")) } } },
	{ "an upload", FRAME_WRITE_FILE, NULL, { { FRAME_DONE, SPAN(WITH_PATH("\2", "/a")) } } },
	{ "a list",
	  FRAME_LIST,
	  NULL,
	  { { FRAME_ENTRY, SPAN(WITH_PID("\7") WITH_ARG("\2", "sh") WITH_ARG("\2", "-c")) },
	    DONE } },
};

static void test_an_honest_agent_is_served(void **state)
{
	ARRAY_EACH(script, honest)
		play(script);
	assert_int_equal(client.processes, 1);
}

static void test_a_bad_greeting_fails_the_start(void **state)
{
	const struct {
		struct span greeting;
		const char *cause;
	} cases[] = {
		{ SPAN("\0\0\0\x0d\0\0\0\0\1\0" NUMBER_FIELD("\1", "\x63")), "another version" },
		{ SPAN("\0\0\0\x0d\0\0\0\0\1\0" NUMBER_FIELD("\1", "\1")), "not asked for" },
		{ SPAN("\0\0\0\0\0\0\0\1\4\0"), "before the greeting" },
		{ SPAN("Segmentation fault\n"), "a frame of more than" },
	};

	ARRAY_EACH(row, cases) {
		level.greeting = row->greeting;
		create_sandbox();
		expect_words(client.refusal.text, row->cause);
		assert_null(the_sandbox());
	}
	level.greeting = (struct span){ 0 };
	create_sandbox();
	assert_non_null(the_sandbox());
}

static void test_a_malformed_frame_ends_the_sandbox(void **state)
{
	const struct script scripts[] = {
		{ "the largest",
		  FRAME_READ_FILE,
		  NULL,
		  { { FRAME_DATA, zeros(FRAME_BODY_MAX) }, DONE } },
		{ "a byte more",
		  FRAME_READ_FILE,
		  "more than 65536 bytes",
		  { { FRAME_DATA, zeros(FRAME_BODY_MAX + 1) }, DONE } },
		{ "4G announced",
		  FRAME_READ_FILE,
		  "more than 65536 bytes",
		  { { 0, SPAN("\xff\xff\xff\xff") } } },
		{ "a cut field",
		  FRAME_READ_FILE,
		  "do not add up",
		  { { FRAME_DONE, SPAN(WITH_PATH("\3", "/a")) } } },
		{ "pid 0",
		  FRAME_SPAWN,
		  "type 6",
		  { { FRAME_STARTED, SPAN(WITH_PID("\0")) }, EXITED } },
		{ "pid -1",
		  FRAME_SPAWN,
		  "type 6",
		  { { FRAME_STARTED, SPAN("\x0b\0\0\0\x08\0\0\0\0\xff\xff\xff\xff") }, EXITED } },
		{ "no status", FRAME_SPAWN, "type 4", { STARTED, DONE } },
	};

	ARRAY_EACH(script, scripts)
		play(script);
}

static void test_a_misplaced_frame_ends_the_sandbox(void **state)
{
	static const struct script scripts[] = {
		{ "output before the start",
		  FRAME_SPAWN,
		  "type 16",
		  { { FRAME_DATA, SPAN("x") }, STARTED, EXITED } },
		{ "an end without a start", FRAME_SPAWN, "type 4", { EXITED } },
		{ "two starts", FRAME_SPAWN, "type 6", { STARTED, STARTED, EXITED } },
		{ "a command's event",
		  FRAME_SPAWN,
		  "type 18",
		  { STARTED, { FRAME_EVENT, SPAN("x") }, EXITED } },
		{ "a command's entry",
		  FRAME_SPAWN,
		  "type 7",
		  { STARTED, { FRAME_ENTRY, SPAN("") }, EXITED } },
		{ "a file's start", FRAME_READ_FILE, "type 6", { STARTED, DONE } },
		{ "a file's stderr",
		  FRAME_READ_FILE,
		  "type 17",
		  { { FRAME_STDERR, SPAN("x") }, DONE } },
		{ "an upload's data",
		  FRAME_WRITE_FILE,
		  "type 16",
		  { { FRAME_DATA, SPAN("x") }, DONE } },
		{ "a list's data", FRAME_LIST, "type 16", { { FRAME_DATA, SPAN("x") }, DONE } },
		{ "a cancel", FRAME_LIST, "type 3", { { FRAME_CANCEL, SPAN("") }, DONE } },
		{ "an unknown type", FRAME_LIST, "type 15", { { 15, SPAN("") }, DONE } },
		{ "a request",
		  FRAME_LIST,
		  "a request that it may not make",
		  { { FRAME_READ_FILE, SPAN(WITH_PATH("\2", "/a")) }, DONE } },
		{ "a second greeting",
		  FRAME_LIST,
		  "not asked for",
		  { { FRAME_HELLO, SPAN(NUMBER_FIELD("\1", "\1")) }, DONE } },
		/* It may have been sent before a cancel arrived. */
		{ "a stream that is not open",
		  FRAME_LIST,
		  NULL,
		  { { 0, SPAN("\0\0\0\1\0\0\0\x63\x10\0x") }, DONE } },
	};

	ARRAY_EACH(script, scripts)
		play(script);
}

static void test_a_frame_cut_at_any_byte_is_not_acted_on(void **state)
{
	AUTO_BUF struct buf wire = { 0 };

	frame_add(&wire, 1, FRAME_DONE, 0, SPAN(WITH_PATH("\2", "/a")));
	for (size_t len = 0; len < buf_len(&wire); len++) {
		begin(FRAME_READ_FILE);
		fake_agent_send_raw(&level.last->agent, span_head(buf_span(&wire), len));
		fake_agent_hang_up(&level.last->agent);
		expect_abort("a cut frame", "was closed");
	}
	begin(FRAME_READ_FILE);
	fake_agent_send_raw(&level.last->agent, buf_span(&wire));
	expect_success("a whole frame");
}

static void test_credit_cannot_be_invented(void **state)
{
	static const struct script scripts[] = {
		{ "what a cell's request took",
		  FRAME_EXECUTE,
		  NULL,
		  { { FRAME_CREDIT, SPAN("\0\0\0\x40") }, DONE } },
		{ "a byte more",
		  FRAME_EXECUTE,
		  "never sent",
		  { { FRAME_CREDIT, SPAN("\0\0\0\x41") }, DONE } },
		{ "4G",
		  FRAME_EXECUTE,
		  "never sent",
		  { { FRAME_CREDIT, SPAN("\xff\xff\xff\xff") }, DONE } },
		{ "half a number",
		  FRAME_EXECUTE,
		  "credit",
		  { { FRAME_CREDIT, SPAN("\0\0") }, DONE } },
	};

	ARRAY_EACH(script, scripts)
		play(script);
}

static void fill_window_of_slow_client(void)
{
	begin(FRAME_READ_FILE);
	call_pause_output(client.call, true);
	for (size_t sent = 0; sent < WINDOW; sent += FRAME_BODY_MAX)
		fake_agent_send(&level.last->agent, FRAME_DATA, zeros(FRAME_BODY_MAX));
}

static void test_a_slow_client_is_sent_one_window_at_most(void **state)
{
	fill_window_of_slow_client();
	fake_agent_send(&level.last->agent, FRAME_DONE, SPAN(""));
	expect_success("a window");

	fill_window_of_slow_client();
	fake_agent_send(&level.last->agent, FRAME_DATA, SPAN("x"));
	expect_abort("a byte more", "more data than it had credit for");
	assert_int_equal(client.output_bytes, WINDOW);
}

/* A front wraps each piece of output in a message, so even an empty one takes memory. */
static void test_empty_frames_are_no_way_around_the_window(void **state)
{
	fill_window_of_slow_client();
	for (int i = 0; i < 1000; i++)
		fake_agent_send(&level.last->agent, FRAME_DATA, SPAN(""));
	fake_agent_send(&level.last->agent, FRAME_DONE, SPAN(""));
	RUN_UNTIL(client.ends > 0);
	assert_int_equal(client.outputs, WINDOW / FRAME_BODY_MAX);
}

static void test_a_window_holds_only_so_many_tiny_frames(void **state)
{
	for (size_t extra = 0; extra < 2; extra++) {
		begin(FRAME_READ_FILE);
		call_pause_output(client.call, true);
		for (size_t i = 0; i < WINDOW / 64 + extra; i++)
			fake_agent_send(&level.last->agent, FRAME_DATA, SPAN("x"));
		fake_agent_send(&level.last->agent, FRAME_DONE, SPAN(""));
		if (extra)
			expect_abort("one more", "more data than it had credit for");
		else
			expect_success("a window of them");
	}
}

static void test_a_list_is_capped(void **state)
{
	AUTO_BUF struct buf entry = { 0 };

	field_add(&entry, FIELD_SIZE, zeros(60 * KIB));
	begin(FRAME_LIST);
	for (int i = 0; i < 400; i++)
		fake_agent_send(&level.last->agent, FRAME_ENTRY, buf_span(&entry));
	fake_agent_send(&level.last->agent, FRAME_DONE, SPAN(""));
	RUN_UNTIL(client.ends > 0);
	assert_in_range(client.processes, 200, 16 * MIB / (60 * KIB));
}

/* The fixture checks that none of these is left open. */
static void test_a_cell_gets_one_kernel_for_one_descriptor(void **state)
{
	static const struct script scripts[] = {
		{ "none", FRAME_EXECUTE, "type 8", { { FRAME_KERNEL_WANTED, SPAN("") }, DONE } },
		{ "claimed only",
		  FRAME_EXECUTE,
		  "broke the protocol",
		  { { FRAME_KERNEL_WANTED, SPAN(""), 1, 0 }, DONE } },
		{ "255 claimed",
		  FRAME_EXECUTE,
		  "broke the protocol",
		  { { FRAME_KERNEL_WANTED, SPAN(""), 255, FDS_MAX }, DONE } },
		{ "two",
		  FRAME_EXECUTE,
		  "broke the protocol",
		  { { FRAME_KERNEL_WANTED, SPAN(""), 2, 2 }, DONE } },
		{ "for a file",
		  FRAME_READ_FILE,
		  "type 8",
		  { { FRAME_KERNEL_WANTED, SPAN(""), 1, 1 }, DONE } },
		{ "one, twice",
		  FRAME_EXECUTE,
		  NULL,
		  { { FRAME_KERNEL_WANTED, SPAN(""), 1, 1 },
		    { FRAME_KERNEL_WANTED, SPAN(""), 1, 1 },
		    DONE } },
	};

	ARRAY_EACH(script, scripts) {
		play(script);
		expect(level.last->kernels_forked == (script->cause ? 0 : 1), script->name);
	}
}

static void test_a_descriptor_that_was_not_asked_for_ends_the_sandbox(void **state)
{
	static const struct script scripts[] = {
		{ "with data",
		  FRAME_READ_FILE,
		  "broke the protocol",
		  { { FRAME_DATA, SPAN("x"), 1, 1 }, DONE } },
		{ "with the end",
		  FRAME_READ_FILE,
		  "broke the protocol",
		  { { FRAME_DONE, SPAN(""), 1, 1 } } },
	};

	ARRAY_EACH(script, scripts)
		play(script);
}

/* They may arrive ahead of their frame, so a few have to be held. */
static void test_descriptors_that_no_frame_claims_do_not_pile_up(void **state)
{
	static const struct line stuffed[] = { { FRAME_DATA, SPAN("x"), 0, FDS_MAX }, { 0 } };

	begin(FRAME_READ_FILE);
	size_t before = count_open_fds();
	for (int i = 0; i < 50; i++) {
		fake_agent_say(&level.last->agent, stuffed);
		turn_loop(0);
	}
	assert_in_range(count_open_fds(), 0, before + FDS_MAX);
}

static void test_an_agents_own_error_is_passed_on_and_ends_nothing(void **state)
{
	begin(FRAME_READ_FILE);
	fake_agent_send(&level.last->agent, FRAME_DONE,
	                SPAN(WITH_ERRNO("\2") WITH_MESSAGE("\4", "gone")));
	RUN_UNTIL(client.ends > 0);
	assert_true(client.end.failure == CALL_FAILED && client.end.error.code == -ENOENT);
	assert_string_equal(client.end.error.text, "gone");
	assert_non_null(the_sandbox());
}

static void test_an_agent_cannot_talk_its_way_out_of_a_timeout(void **state)
{
	begin_timed(FRAME_SPAWN, 1);
	uint32_t command = level.last->agent.stream;
	fake_agent_send(&level.last->agent, FRAME_STARTED, SPAN(WITH_PID("\7")));
	RUN_UNTIL(level.last->agent.requests == 2);

	level.last->agent.stream = command;
	fake_agent_send(&level.last->agent, FRAME_DATA, SPAN("late"));
	fake_agent_send(&level.last->agent, FRAME_DONE, SPAN(WITH_STATUS("\0")));
	RUN_UNTIL(client.ends > 0);
	assert_int_equal(client.end.failure, CALL_TIMED_OUT);
	assert_int_equal(client.outputs, 0);
}

static void test_every_call_ends_once_whatever_is_said(void **state)
{
	size_t succeeded = 0, broken = 0;
	uint64_t random = 1;

	for (int round = 0; round < MUTATED_ROUNDS; round++) {
		const struct script *script = &honest[random_below(&random, ARRAY_LEN(honest))];

		begin(script->request);
		fake_agent_garble(&level.last->agent, script->lines, &random);
		fake_agent_hang_up(&level.last->agent);
		RUN_UNTIL(level.running == 0);

		const char *logged = take_log();
		bool broke = strstr(logged, "broke the protocol: ");
		expect(client.ends == 1, script->name);
		expect(broke || strstr(logged, "was closed"), logged);
		if (client.end.failure == CALL_SANDBOX_GONE)
			expect_words(client.end.error.text,
			             broke ? "broke the protocol: " : "was closed");
		succeeded += client.end.failure == CALL_SUCCEEDED;
		broken += broke;
	}
	/* Or the damage is too slight, or too great, to prove anything. */
	assert_true(succeeded > MUTATED_ROUNDS / 100 && broken > MUTATED_ROUNDS / 10);
}

static void test_rules_beyond_the_ceiling_never_reach_the_machine(void **state)
{
	AUTO_JSON json_t *within = json_pack("{s:[s]}", "allow", "a.test");
	AUTO_JSON json_t *beyond = json_pack("{s:[s, s]}", "allow", "a.test", "10.0.0.0/8");
	AUTO_JSON json_t *unknown = json_pack("{s:[{s:s, s:{s:s}}]}", "headers", "host", "a.test",
	                                      "headers", "A", SECRET_REFERENCE_START "missing}");
	struct error err;

	assert_int_equal(network_allow(&policy.network, SPAN("a.test"), NULL, &err), 0);
	create_sandbox();
	assert_int_equal(sandbox_set_rules(the_sandbox(), within, &err), 0);
	assert_int_equal(sandbox_set_rules(the_sandbox(), beyond, &err), -ERANGE);
	expect_words(err.text, "10.0.0.0/8");
	assert_int_equal(sandbox_set_rules(the_sandbox(), unknown, &err), -EINVAL);
	expect_words(err.text, "no stored secret 'missing'");
	assert_true(json_equal(level.rules, within));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FLEET_TEST(test_an_honest_agent_is_served),
		FLEET_TEST(test_a_bad_greeting_fails_the_start),
		FLEET_TEST(test_a_malformed_frame_ends_the_sandbox),
		FLEET_TEST(test_a_misplaced_frame_ends_the_sandbox),
		FLEET_TEST(test_a_frame_cut_at_any_byte_is_not_acted_on),
		FLEET_TEST(test_credit_cannot_be_invented),
		FLEET_TEST(test_a_slow_client_is_sent_one_window_at_most),
		FLEET_TEST(test_empty_frames_are_no_way_around_the_window),
		FLEET_TEST(test_a_window_holds_only_so_many_tiny_frames),
		FLEET_TEST(test_a_list_is_capped),
		FLEET_TEST(test_a_cell_gets_one_kernel_for_one_descriptor),
		FLEET_TEST(test_a_descriptor_that_was_not_asked_for_ends_the_sandbox),
		FLEET_TEST(test_descriptors_that_no_frame_claims_do_not_pile_up),
		FLEET_TEST(test_an_agents_own_error_is_passed_on_and_ends_nothing),
		FLEET_TEST(test_an_agent_cannot_talk_its_way_out_of_a_timeout),
		FLEET_TEST(test_every_call_ends_once_whatever_is_said),
		FLEET_TEST(test_rules_beyond_the_ceiling_never_reach_the_machine),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
