#include "isolation/process/stillness.h"

#include <sys/eventfd.h>

#include "base/socket.h"

/* A process that is asleep stops at once, so the first sweeps follow one another. */
#define HASTY_STEPS 8
#define FIRST_LOOK_MS 100
#define STRIKES_MAX 4
#define SWEEP_FDS 4

/* Given up for each sweep. One that could open nothing would take every guest for restless. */
static struct fds reserve;

static void on_step_due(struct timer *timer);

void stillness_reserve(void)
{
	for (int fd; reserve.count < SWEEP_FDS && (fd = eventfd(0, EFD_CLOEXEC)) >= 0;)
		fds_push(&reserve, fd);
}

static void strike(struct stillness *stillness)
{
	if (++stillness->strikes >= STRIKES_MAX)
		stillness->changed(stillness, false);
	else
		timer_start(&stillness->timer, 0, on_step_due);
}

static void on_look_due(struct timer *timer)
{
	struct stillness *stillness = CONTAINER_OF(timer, struct stillness, timer);

	stillness->wait_ms = MIN(2 * stillness->wait_ms, stillness->look_within_ms);
	fds_done(&reserve);
	bool has_stirred = freezer_has_stirred(&stillness->freezer, stillness->proc_fd);
	stillness_reserve();
	if (has_stirred)
		strike(stillness);
	else
		timer_start(timer, stillness->wait_ms, on_look_due);
}

static void on_step_due(struct timer *timer)
{
	struct stillness *stillness = CONTAINER_OF(timer, struct stillness, timer);

	fds_done(&reserve);
	int r = freezer_step(&stillness->freezer, stillness->proc_fd);
	stillness_reserve();
	if (r > 0) {
		timer_start(timer, r == FREEZER_WAIT && ++stillness->steps > HASTY_STEPS,
		            on_step_due);
	} else if (r < 0) {
		strike(stillness);
	} else {
		stillness->wait_ms = FIRST_LOOK_MS;
		timer_start(timer, stillness->wait_ms, on_look_due);
		if (!TAKE(stillness->reported, true))
			stillness->changed(stillness, true);
	}
}

void stillness_begin(struct stillness *stillness)
{
	stillness->freezer.with_agent = true;
	stillness->steps = 0;
	stillness->reported = false;
	timer_start(&stillness->timer, 0, on_step_due);
}

void stillness_end(struct stillness *stillness)
{
	fds_done(&reserve);
	freezer_thaw(&stillness->freezer, stillness->proc_fd);
	stillness_reserve();
	stillness_done(stillness);
}

void stillness_done(struct stillness *stillness)
{
	timer_stop(&stillness->timer);
	stillness->strikes = 0;
	freezer_done(&stillness->freezer);
}
