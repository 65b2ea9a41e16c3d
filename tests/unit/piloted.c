/* A server's machine against a pilot that misbehaves, and a janitor that fails. */
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/linux.h"
#include "channel/channel.h"
#include "confine/filter.h"
#include "isolation/process/kept.h"
#include "unit/fake_agent.h"

#define DISK_BYTES (64 * MIB)

static struct kept kept;
static struct kept_machine machine;
static struct fake_agent pilot;
static pid_t pid;
static struct keeper_call *weighing;

static struct {
	size_t answers, reports;
	struct usage usage;
	bool has_stopped;
	struct error cause;
} heard;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
typeof(egress_attach) __wrap_egress_attach;
typeof(egress_keep_aliases_in) __wrap_egress_keep_aliases_in;
typeof(egress_audit_limit) __wrap_egress_audit_limit;
typeof(kept_template_janitor) __wrap_kept_template_janitor;
typeof(keeper_submit) __wrap_keeper_submit;

struct egress_link *__wrap_egress_attach(struct egress *egress, const char *id, bool is_setup,
                                         json_t *client_rules, int dns_fd, int tcp_fd)
{
	return NULL;
}

void __wrap_egress_keep_aliases_in(struct egress_link *link, int fd)
{
}

void __wrap_egress_audit_limit(struct egress *egress, const char *id, enum limit limit,
                               uint64_t value)
{
}

struct keeper *__wrap_kept_template_janitor(const struct kept_template *template)
{
	return NULL;
}

void __wrap_keeper_submit(struct keeper *keeper, struct keeper_call *call)
{
	buf_done(&call->fields);
	weighing = call;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void on_measured(void *owner, const struct usage *usage)
{
	heard.reports++;
	heard.usage = *usage;
}

static void on_stopped(void *owner, const struct error *err)
{
	heard.has_stopped = true;
	heard.cause = err ? *err : (struct error){ 0 };
}

static void on_answer(void *owner, struct span reply, const struct error *err)
{
	heard.answers++;
}

static void clean_up(struct process_machine *base)
{
}

/* Its one process takes that much memory, and waits. All of its limits are soft. */
static void start(uint64_t memory_limit, size_t taken_bytes)
{
	static const struct machine_events events = { .measured = on_measured,
		                                      .stopped = on_stopped };
	static const struct kept_level level;
	static const struct cgroup_home no_cgroups;
	struct machine_spec spec = { "id", .events = &events };

	pid = fork();
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
		explicit_bzero(xalloc(taken_bytes + 1), taken_bytes);
		poll(NULL, 0, 2 * WAIT_MAX_MS);
		_exit(0);
	}
	ARRAY_EACH(limit, spec.limits.of)
		*limit = UNLIMITED;
	spec.limits.of[LIMIT_DISK] = DISK_BYTES;
	spec.limits.of[LIMIT_MEMORY] = memory_limit;
	memset(&heard, 0, sizeof(heard));
	machine = (struct kept_machine){ .kept = &kept, .level = &level };
	process_machine_init(&machine.base, &kept.base, &spec, &spec.limits, &no_cgroups);
	machine.base.clean_up = clean_up;
	process_machine_take_pilot(&machine.base, fake_agent_start(&pilot), false);

	AUTO_FREE char *proc = xformat("/proc/%d", pid);
	machine.base.monitor.handles.proc_fd = fd_open(AT_FDCWD, proc, O_PATH | O_DIRECTORY, 0);
	process_machine_adopt(&machine.base, SYS(pidfd_open, pid, 0));
	RUN_UNTIL(pilot.request == FRAME_FOLLOW);
}

static void finish(void)
{
	if (!heard.has_stopped)
		process_machine_stop(&machine.base.base);
	fake_agent_done(&pilot);
	RUN_UNTIL(heard.has_stopped);
	assert_int_equal(waitpid(pid, NULL, 0), pid);
}

/* 0 stands for a failure. */
static void weigh(uint64_t bytes)
{
	AUTO_BUF struct buf reply = { 0 };

	field_add_number(&reply, FIELD_SIZE, bytes);
	disk_weigh(&machine);
	weighing->done(weighing, buf_span(&reply), NULL,
	               bytes ? NULL : &(struct error){ -EPIPE, "the janitor has gone" });
}

static void test_a_pilot_can_be_asked_any_number_of_times(void **state)
{
	start(UNLIMITED, 0);
	pilot.answers = true;
	for (size_t i = 0; i < 2 * (size_t)CHANNEL_STREAMS_MAX; i++)
		pilot_ask(machine.base.pilot, FRAME_CONTINUE, SPAN(""), on_answer);
	RUN_UNTIL(heard.answers == 2 * (size_t)CHANNEL_STREAMS_MAX);
	finish();
}

static void test_a_request_is_answered_once(void **state)
{
	start(UNLIMITED, 0);
	pilot_ask(machine.base.pilot, FRAME_SAVE, SPAN(""), on_answer);
	pilot_ask(machine.base.pilot, FRAME_CONTINUE, SPAN(""), on_answer);
	RUN_UNTIL(pilot.request == FRAME_SAVE);
	for (int i = 0; i < 3; i++)
		fake_agent_send(&pilot, FRAME_DONE, SPAN(""));
	settle();
	assert_int_equal(heard.answers, 1);
	fake_agent_send(&pilot, FRAME_DONE, SPAN(""));
	RUN_UNTIL(heard.answers == 2);
	finish();
}

/* It may have passed its channel to a process that outlives it. */
static void test_a_dead_pilots_channel_cannot_keep_its_machine(void **state)
{
	start(UNLIMITED, 0);
	pilot_ask(machine.base.pilot, FRAME_SAVE, SPAN(""), on_answer);
	kill(pid, SIGKILL);
	RUN_UNTIL(machine.base.has_exited && pilot.request == FRAME_SAVE);
	fake_agent_send(&pilot, FRAME_DONE, SPAN(""));
	RUN_UNTIL(heard.has_stopped);
	assert_int_equal(heard.answers, 1);
	finish();
}

static void test_a_soft_memory_limit_holds_the_pilot_too(void **state)
{
	start(GIB, 0);
	assert_int_equal(machine.base.monitor.usage.hits[LIMIT_MEMORY], 0);
	finish();

	start(16 * MIB, 32 * MIB);
	RUN_UNTIL(machine.base.has_exited);
	assert_true(heard.usage.hits[LIMIT_MEMORY] > 0 ||
	            machine.base.audited.hits[LIMIT_MEMORY] > 0);
	finish();
}

static void test_a_silent_pilot_is_given_up_on_as_its_layer_grows(void **state)
{
	start(UNLIMITED, 0);
	for (uint64_t i = 1; i < 5; i++)
		weigh(DISK_BYTES + i);
	settle();
	assert_int_equal(pilot.request, FRAME_CULL);
	assert_int_equal(heard.reports, 0);
	weigh(2 * DISK_BYTES);
	RUN_UNTIL(heard.reports > 0);
	assert_int_equal(heard.usage.stuck, LIMIT_DISK);
	finish();
}

static void test_so_is_one_that_never_finishes_its_boot(void **state)
{
	start(UNLIMITED, 0);
	buf_add(&machine.base.boot, SPAN("under way"));
	for (uint64_t i = 1; i <= 5; i++)
		weigh(DISK_BYTES + i);
	RUN_UNTIL(machine.base.has_exited);
	finish();
	expect_words(heard.cause.text, "past its disk limit");
}

static void test_a_layer_that_cannot_be_weighed_counts_as_full(void **state)
{
	const struct usage *usage = &machine.base.monitor.usage;

	start(UNLIMITED, 0);
	kept.growth.total = DISK_BYTES;
	for (int round = 0; round < 2; round++) {
		weigh(0);
		weigh(0);
		assert_false(usage->disk_full);
		assert_int_equal(machine.weighed_at_growth, round ? DISK_BYTES : 0);
		weigh(round ? 0 : MIB);
	}
	assert_true(usage->disk_full);
	assert_int_equal(usage->hits[LIMIT_DISK], 1);
	expect_words(take_log(), "counts as full: the janitor has gone");
	weigh(MIB);
	assert_false(usage->disk_full);
	finish();
}

static int errno_of_lease(enum filter filter)
{
	pid_t child = fork();
	int status;

	if (child == 0) {
		int fd = open("image", O_RDONLY | O_CLOEXEC);

		if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || filter_load(filter) < 0 ||
		    fcntl(fd, F_GETFL) < 0)
			_exit(255);
		_exit(fcntl(fd, F_SETLEASE, F_WRLCK) < 0 ? errno : 0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void test_the_filter_against_leases(void **state)
{
	make_file("image", SPAN(""));
	assert_int_equal(errno_of_lease(FILTER_NONE), 0);
	assert_int_equal(errno_of_lease(FILTER_NO_LEASES), EACCES);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FIXTURE_TEST(test_a_pilot_can_be_asked_any_number_of_times),
		FIXTURE_TEST(test_a_request_is_answered_once),
		FIXTURE_TEST(test_a_dead_pilots_channel_cannot_keep_its_machine),
		FIXTURE_TEST(test_a_soft_memory_limit_holds_the_pilot_too),
		FIXTURE_TEST(test_a_silent_pilot_is_given_up_on_as_its_layer_grows),
		FIXTURE_TEST(test_so_is_one_that_never_finishes_its_boot),
		FIXTURE_TEST(test_a_layer_that_cannot_be_weighed_counts_as_full),
		FIXTURE_TEST(test_the_filter_against_leases),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
