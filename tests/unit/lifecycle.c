/* Levels, seeds and images in the real fleet and store, on a level that can be made to fail. */
#include <stdio.h>
#include <sys/stat.h>

#include "channel/memory.h"
#include "isolation/seeds.h"
#include "sandbox/snapshots.h"
#include "unit/fake_level.h"

#define SHELF "seeds/operator"

static struct policy_context context = { .user = POLICY_FOR_SERVE };
static struct policy policy;
static struct state folder;
static struct fleet *fleet;

struct answer {
	struct sandbox_waiter waiter;
	bool has_come;
	struct error err;
	char id[SANDBOX_ID_SIZE];
};

static void on_done(struct sandbox_waiter *waiter, struct sandbox *sandbox, const struct error *err)
{
	struct answer *answer = CONTAINER_OF(waiter, struct answer, waiter);

	answer->has_come = true;
	answer->err = err ? *err : (struct error){ 0 };
	memcpy(answer->id, sandbox_info(sandbox)->id, sizeof(answer->id));
}

static struct sandbox_waiter *waiter_of(struct answer *answer)
{
	*answer = (struct answer){ .waiter.done = on_done };
	return &answer->waiter;
}

/* `r` is what asking returned. */
static struct answer await(struct answer *answer, int r)
{
	RUN_UNTIL(r < 0 || answer->has_come);
	answer->err.code = r ?: answer->err.code;
	return *answer;
}

static void serve(enum level floor)
{
	struct error err;

	fleet_leave(TAKE_PTR(fleet));
	policy.level = floor;
	expect(fleet_open(&policy, &folder, &fleet, &err) == 0, err.text);
	settle();
	level.boots = level.restores = 0;
}

static int set_up(void **state)
{
	struct error err;

	fixture_set_up(state);
	fake_level_reset();
	level.answers = true;
	level.seed_key = "first";
	context.state = fixture_path();
	policy_init(&policy, &context);
	expect(state_open(&folder, fixture_path(), false, &err) == 0, err.text);
	serve(LEVEL_PROCESS);
	return 0;
}

static int tear_down(void **state)
{
	fleet_close(TAKE_PTR(fleet));
	assert_int_equal(level.running, 0);
	state_done(&folder);
	policy_done(&policy);
	return fixture_tear_down(state);
}
#define FLEET_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

static int ask(struct answer *answer, struct sandbox_request request)
{
	request.template_name = "host";
	request.metadata = "{}";
	request.env = &(struct strv){ 0 };
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		request.limits.of[limit] = request.limits.of[limit] ?: policy.limits.of[limit];
	return sandbox_create(fleet, &request, waiter_of(answer), &answer->err);
}

static struct answer try_create(struct sandbox_request request)
{
	struct answer answer;

	return await(&answer, ask(&answer, request));
}

static struct answer succeed(struct answer answer)
{
	expect(answer.err.code == 0, answer.err.text);
	return answer;
}

static struct answer create(enum level at)
{
	return succeed(try_create((struct sandbox_request){ .level = &at }));
}

static struct sandbox *found(const struct answer *made)
{
	struct sandbox *sandbox = fleet_find_any(fleet, made->id);

	assert_non_null(sandbox);
	return sandbox;
}

static struct answer try_pause(const struct answer *made, bool keeps_memory)
{
	struct answer answer;

	return await(&answer,
	             sandbox_pause(found(made), keeps_memory, waiter_of(&answer), &answer.err));
}

static struct answer try_resume(const struct answer *made)
{
	struct answer answer;

	return await(&answer, sandbox_resume(found(made), &(struct sandbox_resumption){ 60000 },
	                                     waiter_of(&answer), &answer.err));
}

static struct answer try_fork(const struct answer *made, enum copy_mode mode)
{
	struct answer answer;

	return await(&answer,
	             sandbox_fork(found(made), mode, 60000, waiter_of(&answer), &answer.err));
}

static bool has_processes_of(const struct answer *made, const struct answer *origin)
{
	return strcmp(fake_level_find(made->id)->booted_as, origin->id) == 0;
}

static const char *last_note(const struct answer *made)
{
	uint64_t unix_ms;

	return sandbox_read_note(found(made), sandbox_count_notes(found(made)) - 1, &unix_ms);
}

static void test_a_level_may_be_stronger_but_not_weaker_or_absent(void **state)
{
	level.lacks = LEVEL_MICROVM;
	serve(LEVEL_GVISOR);
	struct answer made = succeed(try_create((struct sandbox_request){ 0 }));
	assert_int_equal(fake_level_find(made.id)->spec.level, LEVEL_GVISOR);
	made = try_create((struct sandbox_request){ .level = &(enum level){ LEVEL_PROCESS } });
	expect_words(made.err.text, "weaker than the server's 'gvisor'");
	made = try_create((struct sandbox_request){ .level = &(enum level){ LEVEL_MICROVM } });
	expect_words(made.err.text, "install the test's runner");

	level.lacks = LEVEL_PROCESS;
	made = create(LEVEL_MICROVM);
	assert_int_equal(fake_level_find(made.id)->spec.level, LEVEL_MICROVM);
}

static void test_a_stronger_server_keeps_a_weaker_sandbox_but_never_runs_it(void **state)
{
	struct answer running = create(LEVEL_GVISOR), paused = create(LEVEL_GVISOR);
	const struct fake_machine *machine = fake_level_find(running.id);

	succeed(try_pause(&paused, true));
	level.seed_key = NULL;
	serve(LEVEL_MICROVM);
	RUN_UNTIL(level.running == 0);
	assert_int_equal(machine->flushes, 1);
	expect_words(try_resume(&running).err.text, "started with --isolation gvisor");
	assert_int_equal(try_resume(&paused).err.code, -EPERM);
	assert_int_equal(try_fork(&paused, COPY_FILES).err.code, -EPERM);

	serve(LEVEL_PROCESS);
	succeed(try_resume(&running));
	succeed(try_resume(&paused));
	assert_int_equal(fake_level_find(running.id)->spec.level, LEVEL_GVISOR);
	assert_true(level.boots == 1 && level.restores == 1);
}

static void test_a_paused_sandbox_outlasts_the_loss_of_its_level(void **state)
{
	struct answer made = create(LEVEL_GVISOR);

	succeed(try_pause(&made, true));
	level.lacks = LEVEL_GVISOR;
	serve(LEVEL_PROCESS);
	expect_words(try_resume(&made).err.text, "install the test's runner");
	level.lacks = LEVEL_PROCESS;
	succeed(try_resume(&made));
	assert_int_equal(level.restores, 1);
}

static void test_creates_that_come_together_wait_for_one_seed(void **state)
{
	struct answer answers[5];

	ARRAY_EACH(answer, answers)
		assert_int_equal(
			ask(answer,
		            (struct sandbox_request){ .level = &(enum level){ LEVEL_MICROVM } }),
			0);
	ARRAY_EACH(answer, answers) {
		succeed(await(answer, 0));
		RUN_UNTIL(fake_level_find(answer->id)->agent.request == FRAME_RENEW);
	}
	assert_true(level.boots == 1 && level.restores == 5);

	serve(LEVEL_PROCESS);
	create(LEVEL_MICROVM);
	assert_int_equal(level.boots, 0);
}

static void test_a_seed_serves_only_what_it_was_grown_for(void **state)
{
	const struct sandbox_request small = { .limits.of[LIMIT_MEMORY] = 128 * MIB,
		                               .level = &(enum level){ LEVEL_MICROVM } };

	create(LEVEL_MICROVM);
	succeed(try_create(small));
	assert_int_equal(level.boots, 2);
	level.seed_key = "second";
	create(LEVEL_MICROVM);
	assert_int_equal(level.boots, 3);
	env_set(&policy.env, "A", "1");
	create(LEVEL_MICROVM);
	assert_int_equal(level.boots, 4);
	create(LEVEL_MICROVM);
	assert_int_equal(level.boots, 4);
}

static void test_seeds_are_bounded(void **state)
{
	for (uint64_t i = 0; i < SEEDS_MAX + 3; i++) {
		struct answer made = succeed(try_create(
			(struct sandbox_request){ .limits.of[LIMIT_MEMORY] = (64 + i) * MIB,
		                                  .level = &(enum level){ LEVEL_MICROVM } }));

		sandbox_kill(found(&made), NULL);
	}
	RUN_UNTIL(count_entries("stores/main/sandboxes") == SEEDS_MAX);
	RUN_UNTIL(count_entries(SHELF) == SEEDS_MAX);

	AUTO_DIR DIR *dir = dir_open(AT_FDCWD, SHELF);
	const struct timespec long_ago[2] = { { 1 }, { 1 } };
	assert_int_equal(utimensat(dirfd(dir), dir_next(dir)->d_name, long_ago, 0), 0);
	serve(LEVEL_PROCESS);
	RUN_UNTIL(count_entries(SHELF) == SEEDS_MAX - 1);
}

static void test_a_seed_that_another_server_grows_is_awaited(void **state)
{
	AUTO_CLOSE int shelf_fd = -1, claim_fd = -1;
	struct answer answer;

	create(LEVEL_MICROVM);
	serve(LEVEL_PROCESS);
	shelf_fd = fd_open(AT_FDCWD, SHELF, O_RDONLY | O_DIRECTORY, 0);
	AUTO_DIR DIR *dir = dir_open(shelf_fd, ".");
	const char *name = dir_next(dir)->d_name;
	assert_int_equal(renameat(shelf_fd, name, AT_FDCWD, "aside"), 0);
	assert_true((claim_fd = seeds_claim(shelf_fd, name)) >= 0);

	ask(&answer, (struct sandbox_request){ .level = &(enum level){ LEVEL_MICROVM } });
	settle();
	assert_false(answer.has_come);
	assert_int_equal(renameat(AT_FDCWD, "aside", shelf_fd, name), 0);
	succeed(await(&answer, 0));
	assert_int_equal(level.boots, 0);
}

static void test_sandboxes_boot_where_seeds_fail(void **state)
{
	level.cannot_restore = true;
	for (int i = 0; i < 4; i++)
		create(LEVEL_MICROVM);
	assert_int_equal(level.boots, 4 + 2);
	RUN_UNTIL(count_entries(SHELF) == 0);

	serve(LEVEL_PROCESS);
	level.cannot_save = true;
	for (int i = 0; i < 4; i++)
		create(LEVEL_MICROVM);
	assert_int_equal(level.boots, 4 + 1);
	expect_words(take_log(), "the test's disk is full");
}

static void test_an_image_is_restored_once_at_most(void **state)
{
	struct answer made = succeed(try_create((struct sandbox_request){
		.level = &(enum level){ LEVEL_GVISOR }, .lifecycle.pauses = true }));

	succeed(try_pause(&made, true));
	assert_true(level.running == 0 && sandbox_has_memory(found(&made)));
	serve(LEVEL_PROCESS);
	succeed(try_resume(&made));
	assert_int_equal(level.restores, 1);

	/* A fork leaves an image, which the files then move on from. */
	succeed(try_fork(&made, COPY_MEMORY));
	machine_stop(&fake_level_find(made.id)->base);
	RUN_UNTIL(!fake_level_find(made.id));
	succeed(try_resume(&made));
	assert_false(fake_level_find(made.id)->base.is_restored);
}

static void test_a_failed_pause_or_resume_loses_nothing(void **state)
{
	struct answer made = create(LEVEL_GVISOR);

	level.cannot_save = true;
	expect_words(try_pause(&made, true).err.text, "runs on: the test's disk is full");
	assert_false(fake_level_find(made.id)->is_still);
	level.cannot_save = false;
	succeed(try_pause(&made, true));

	level.cannot_start = true;
	expect_words(try_resume(&made).err.text, "stays paused");
	level.cannot_start = false;
	serve(LEVEL_PROCESS);
	assert_true(sandbox_has_memory(found(&made)));

	level.cannot_restore = true;
	succeed(try_resume(&made));
	expect_words(last_note(&made), "booted from its files alone");
}

static void test_files_are_flushed_when_memory_is_not_kept(void **state)
{
	struct answer made = create(LEVEL_GVISOR);
	const struct fake_machine *machine = fake_level_find(made.id);

	succeed(try_pause(&made, false));
	assert_true(machine->flushes == 1 && !sandbox_has_memory(found(&made)));

	level.cannot_save = true;
	made = succeed(try_create((struct sandbox_request){ .limits.of[LIMIT_TIMEOUT] = 100,
	                                                    .level = &(enum level){ LEVEL_GVISOR },
	                                                    .lifecycle.pauses = true }));
	machine = level.last;
	RUN_UNTIL(level.running == 0);
	assert_true(machine->flushes == 1 && !sandbox_has_memory(found(&made)));
}

static void test_a_fork_has_the_memory_that_was_asked_for(void **state)
{
	struct answer source = create(LEVEL_GVISOR), weak = create(LEVEL_PROCESS);
	struct answer clone = succeed(try_fork(&source, COPY_WHAT_IT_CAN));

	assert_true(has_processes_of(&clone, &source));
	assert_int_equal(sandbox_info(found(&clone))->level, LEVEL_GVISOR);
	clone = succeed(try_fork(&source, COPY_FILES));
	assert_true(has_processes_of(&clone, &clone));
	assert_int_equal(try_fork(&weak, COPY_MEMORY).err.code, -EINVAL);

	succeed(try_pause(&source, true));
	clone = succeed(try_fork(&source, COPY_MEMORY));
	assert_true(has_processes_of(&clone, &source));
	level.cannot_restore = true;
	expect_words(try_fork(&source, COPY_MEMORY).err.text, "cannot be restored");
	succeed(try_fork(&source, COPY_WHAT_IT_CAN));

	succeed(try_pause(&clone, false));
	assert_int_equal(try_fork(&clone, COPY_MEMORY).err.code, -EEXIST);
}

static void test_a_snapshot_keeps_its_level_and_its_memory_at_its_size(void **state)
{
	struct answer source = create(LEVEL_GVISOR), made;
	char id[SANDBOX_ID_SIZE];

	succeed(await(&made, sandbox_snapshot(found(&source), COPY_WHAT_IT_CAN, NULL,
	                                      waiter_of(&made), id, &made.err)));
	serve(LEVEL_PROCESS);
	struct sandbox_request request = { .snapshot = fleet_find_snapshot(fleet, id) };
	made = succeed(try_create(request));
	assert_true(has_processes_of(&made, &source));
	assert_int_equal(fake_level_find(made.id)->spec.level, LEVEL_GVISOR);

	request.limits.of[LIMIT_MEMORY] = 128 * MIB;
	made = succeed(try_create(request));
	assert_true(has_processes_of(&made, &made));
	request.level = &(enum level){ LEVEL_MICROVM };
	expect_words(try_create(request).err.text, "keeps its level");

	serve(LEVEL_MICROVM);
	request = (struct sandbox_request){ .snapshot = fleet_find_snapshot(fleet, id) };
	assert_int_equal(try_create(request).err.code, -EPERM);
}

static struct sandbox_request from_snapshot_of(const struct answer *source)
{
	struct answer made;
	char id[SANDBOX_ID_SIZE];

	succeed(await(&made, sandbox_snapshot(found(source), COPY_MEMORY, NULL, waiter_of(&made),
	                                      id, &made.err)));
	return (struct sandbox_request){ .snapshot = fleet_find_snapshot(fleet, id) };
}

static void test_no_new_sandbox_gets_memory_that_was_set_up_under_another_policy(void **state)
{
	struct answer source = create(LEVEL_GVISOR), made;
	struct sandbox_request request = from_snapshot_of(&source);

	request.limits.of[LIMIT_PIDS] = 10;
	made = succeed(try_create(request));
	assert_true(has_processes_of(&made, &made));

	/* Memory keeps its old setup through a pause and a fork. */
	succeed(try_pause(&source, true));
	policy.network.host_ports[policy.network.host_port_count++] = 8080;
	serve(LEVEL_PROCESS);
	succeed(try_resume(&source));
	struct answer clone = succeed(try_fork(&source, COPY_MEMORY));
	made = succeed(try_create(from_snapshot_of(&clone)));
	assert_true(has_processes_of(&made, &made));

	source = create(LEVEL_MICROVM);
	clone = succeed(try_fork(&source, COPY_MEMORY));
	made = succeed(try_create(from_snapshot_of(&clone)));
	assert_true(fake_level_find(made.id)->base.is_restored);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FLEET_TEST(test_a_level_may_be_stronger_but_not_weaker_or_absent),
		FLEET_TEST(test_a_stronger_server_keeps_a_weaker_sandbox_but_never_runs_it),
		FLEET_TEST(test_a_paused_sandbox_outlasts_the_loss_of_its_level),
		FLEET_TEST(test_creates_that_come_together_wait_for_one_seed),
		FLEET_TEST(test_a_seed_serves_only_what_it_was_grown_for),
		FLEET_TEST(test_seeds_are_bounded),
		FLEET_TEST(test_a_seed_that_another_server_grows_is_awaited),
		FLEET_TEST(test_sandboxes_boot_where_seeds_fail),
		FLEET_TEST(test_an_image_is_restored_once_at_most),
		FLEET_TEST(test_a_failed_pause_or_resume_loses_nothing),
		FLEET_TEST(test_files_are_flushed_when_memory_is_not_kept),
		FLEET_TEST(test_a_fork_has_the_memory_that_was_asked_for),
		FLEET_TEST(test_a_snapshot_keeps_its_level_and_its_memory_at_its_size),
		FLEET_TEST(test_no_new_sandbox_gets_memory_that_was_set_up_under_another_policy),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
