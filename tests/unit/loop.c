#include "base/loop.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "fuzz/mutator.h"
#include "unit/support.h"

struct alarm {
	struct timer timer;
	unsigned rings;
	struct alarm *victim;
};

static uint64_t last_due_us;
static size_t rings;

static void on_alarm(struct timer *timer)
{
	struct alarm *alarm = CONTAINER_OF(timer, struct alarm, timer);

	assert_false(timer_active(timer));
	assert_in_range(timer->due_us, last_due_us, clock_monotonic_us());
	last_due_us = timer->due_us;
	alarm->rings++;
	rings++;
	if (alarm->victim) {
		timer_stop(&alarm->victim->timer);
		free(alarm->victim);
	}
}

static void test_timers_fire_once_in_order_and_never_early(void **state)
{
	static struct alarm alarms[600];
	uint64_t random = 1;

	rings = 0;
	ARRAY_EACH(alarm, alarms)
		timer_start(&alarm->timer, random_below(&random, 30), on_alarm);
	for (size_t i = 0; i < ARRAY_LEN(alarms); i += 3) {
		timer_stop(&alarms[i].timer);
		timer_start(&alarms[i + 1].timer, random_below(&random, 30), on_alarm);
	}
	assert_int_equal(rings, 0);

	RUN_UNTIL(rings >= 400);
	turn_loop(40);
	for (size_t i = 0; i < ARRAY_LEN(alarms); i++)
		assert_int_equal(alarms[i].rings, i % 3 != 0);
}

static void test_the_longest_delay_does_not_wrap_around(void **state)
{
	struct alarm never = { 0 }, soon = { 0 };

	timer_start(&never.timer, UINT64_MAX, on_alarm);
	timer_start(&soon.timer, 2, on_alarm);
	RUN_UNTIL(soon.rings == 1);
	assert_true(timer_active(&never.timer));
	timer_stop(&never.timer);
}

static void test_a_timer_may_free_another_that_is_due(void **state)
{
	struct alarm first = { .victim = NEW(struct alarm) };

	rings = 0;
	timer_start(&first.timer, 0, on_alarm);
	timer_start(&first.victim->timer, 1, on_alarm);
	usleep(2000);
	turn_loop(0);
	assert_int_equal(rings, 1);
}

static struct watch *rivals[2];
static size_t wakings;

static void free_both(struct watch *watch, uint32_t events)
{
	wakings++;
	ARRAY_EACH(rival, rivals) {
		watch_close(*rival);
		free(*rival);
	}
}

static void test_a_watch_may_free_itself_and_another_that_is_ready(void **state)
{
	wakings = 0;
	ARRAY_EACH(rival, rivals) {
		*rival = NEW(struct watch);
		watch_start(*rival, eventfd(1, EFD_CLOEXEC), EPOLLIN, free_both);
	}
	settle();
	assert_int_equal(wakings, 1);
}

static void count_waking(struct watch *watch, uint32_t events)
{
	wakings++;
}

static void test_a_watch_without_events_is_silent_even_after_a_hang_up(void **state)
{
	struct watch watch;
	int ends[2];

	wakings = 0;
	assert_int_equal(pipe(ends), 0);
	watch_start(&watch, ends[0], EPOLLIN, count_waking);
	watch_set(&watch, 0);
	close(ends[1]);
	settle();
	assert_int_equal(wakings, 0);

	watch_set(&watch, EPOLLIN);
	turn_loop(0);
	assert_int_equal(wakings, 1);
	watch_close(&watch);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FIXTURE_TEST(test_timers_fire_once_in_order_and_never_early),
		FIXTURE_TEST(test_the_longest_delay_does_not_wrap_around),
		FIXTURE_TEST(test_a_timer_may_free_another_that_is_due),
		FIXTURE_TEST(test_a_watch_may_free_itself_and_another_that_is_ready),
		FIXTURE_TEST(test_a_watch_without_events_is_silent_even_after_a_hang_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
