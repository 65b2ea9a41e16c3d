/* How long a sandbox runs, and how long it may then stay paused. */
#include "policy/quantity.h"
#include "sandbox/shared.h"

void sandbox_meet_deadline(struct sandbox *sandbox)
{
	if (sandbox->state == SANDBOX_RUNNING)
		egress_audit_limit(sandbox->fleet->isolation->egress, sandbox->info.id,
		                   LIMIT_TIMEOUT, sandbox->info.ends_ms - sandbox->run_began_ms);
	if (sandbox->state == SANDBOX_RUNNING && sandbox->info.lifecycle.pauses)
		sandbox_pause_at_deadline(sandbox);
	else
		sandbox_kill(sandbox, NULL);
}

static void on_deadline(struct timer *timer)
{
	struct sandbox *sandbox = CONTAINER_OF(timer, struct sandbox, deadline);

	if (sandbox->stored)
		shared_check_deadline(sandbox);
	else
		sandbox_meet_deadline(sandbox);
}

uint64_t sandbox_expiry_ms(const struct sandbox *sandbox)
{
	uint64_t retention_ms = sandbox->info.lifecycle.retention_ms;

	return sandbox->state == SANDBOX_PAUSED && retention_ms
	               ? sandbox->info.ends_ms + retention_ms
	               : 0;
}

uint64_t sandbox_due_ms(const struct sandbox *sandbox)
{
	return sandbox->state == SANDBOX_RUNNING ? sandbox->info.ends_ms
	                                         : sandbox_expiry_ms(sandbox);
}

void sandbox_watch_deadline(struct sandbox *sandbox)
{
	uint64_t due_ms = sandbox_due_ms(sandbox), now_ms = clock_unix_ms();

	if (due_ms)
		timer_start(&sandbox->deadline, due_ms - MIN(now_ms, due_ms), on_deadline);
	else
		timer_stop(&sandbox->deadline);
}

uint64_t sandbox_latest_end_ms(const struct sandbox *sandbox)
{
	uint64_t ceiling_ms = fleet_ceiling(sandbox->fleet)->of[LIMIT_TIMEOUT];

	return ceiling_ms == UNLIMITED ? UNLIMITED : sandbox->run_began_ms + ceiling_ms;
}

int fleet_check_limits(const struct fleet *fleet, const struct limits *limits, struct error *err)
{
	const struct limits *ceiling = fleet_ceiling(fleet);

	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (limits->of[limit] > ceiling->of[limit])
			return error_set(
				err, -ERANGE,
				"that is above this server's %s limit (%s) for a sandbox; ask for "
				"less, or raise it with `hutch serve --%s`",
				limit_name(limit), limit_format(limit, ceiling->of[limit]).text,
				limit_name(limit));
	return 0;
}

static void end_at(struct sandbox *sandbox, uint64_t ends_ms)
{
	sandbox->info.ends_ms = MIN(ends_ms, sandbox_latest_end_ms(sandbox));
	sandbox_watch_deadline(sandbox);
}

int sandbox_set_lifetime(struct sandbox *sandbox, uint64_t lifetime_ms, struct error *err)
{
	int r = fleet_check_limits(sandbox->fleet,
	                           &(struct limits){ .of[LIMIT_TIMEOUT] = lifetime_ms }, err);

	if (r == 0)
		end_at(sandbox, clock_unix_ms() + lifetime_ms);
	return r;
}

void sandbox_prolong(struct sandbox *sandbox, uint64_t lifetime_ms)
{
	uint64_t ends_ms = clock_unix_ms() + lifetime_ms;

	if (ends_ms > sandbox->info.ends_ms)
		end_at(sandbox, ends_ms);
}

void sandbox_set_lifecycle(struct sandbox *sandbox, const struct sandbox_lifecycle *lifecycle)
{
	sandbox->info.lifecycle = *lifecycle;
	if (sandbox->state == SANDBOX_PAUSED)
		sandbox_watch_deadline(sandbox);
}
