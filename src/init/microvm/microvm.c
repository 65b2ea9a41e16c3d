/* What each order takes in a microVM. */
#include <sys/reboot.h>
#include <termios.h>
#include <unistd.h>

#include "init/init.h"
#include "init/microvm/agent.h"
#include "init/microvm/boot.h"
#include "init/microvm/files.h"
#include "init/microvm/guests.h"
#include "init/microvm/renewal.h"

static void furnish(struct span fields)
{
	static step_fn *const steps[] = {
		renew_moment,  files_mount_shares, files_mount_disk,
		renew_boot_id, agent_start,        renew_files,
		NULL,
	};

	steps_run(steps, fields);
}

/* The guests are thawed last, so none sees the old time or draws the old numbers. */
static void renew(struct span fields)
{
	static step_fn *const steps[] = {
		renew_moment, renew_boot_id, files_thaw, files_renew_shares,
		renew_files,  guests_thaw,   NULL,
	};

	steps_run(steps, fields);
}

static void rest(struct span fields)
{
	static step_fn *const steps[] = { guests_freeze, files_freeze, NULL };

	steps_run(steps, fields);
}

static void wake(struct span fields)
{
	static step_fn *const steps[] = { renew_moment, files_thaw, guests_thaw, NULL };

	steps_run(steps, fields);
}

static void freeze(struct span fields)
{
	static step_fn *const freezing[] = { guests_freeze, NULL };
	static step_fn *const thawing[] = { guests_thaw, NULL };

	steps_run(field_number(fields, ORDER_FROZEN, 0) ? freezing : thawing, fields);
}

static void cull(struct span fields)
{
	static step_fn *const steps[] = { guests_freeze, agent_kill_others, guests_thaw, NULL };

	steps_run(steps, fields);
}

/* A VMM ends when its guest reboots. */
static void halt(void)
{
	tcdrain(STDERR_FILENO);
	reboot(RB_AUTOBOOT);
}

const struct platform microvm_platform = {
	.boot = boot_microvm,
	.furnish = furnish,
	.renew = renew,
	.rest = rest,
	.wake = wake,
	.freeze = freeze,
	.cull = cull,
	.measure = guests_measure,
	.halt = halt,
};
