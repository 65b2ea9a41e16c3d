#include "build/rehearsal.h"

#include <sys/wait.h>

#include "base/alloc.h"
#include "build/session.h"
#include "isolation/step.h"

#define PLACE "finalize"

/*
 * $1 starts and $2 checks. The trap cuts a `wait` short, so everything slow is waited for. The last
 * second is for a start command that fails right after a ready command that checks nothing.
 */
static const char script[] =
	"shell=/bin/bash; [ -x $shell ] || shell=/bin/sh\n"
	"run() { $shell -l -c 'PATH=$1:$PATH; shift; '\"$1\" $shell \"$PATH\"; }\n"
	"trap 'exit 1' USR1\n"
	"{ run \"$1\" || { echo \"The start command failed with status $?\"; kill -USR1 $$; }; } "
	"&\n"
	"until run \"$2\" & wait $!; do sleep 1 & wait $!; done\n"
	"[ -z \"$1\" ] || { sleep 1 & wait $!; }\n"
	"exit 0\n";

static void on_output(void *owner, bool is_stderr, struct span bytes)
{
	const struct build_events *events = owner;

	events->output(events->owner, bytes);
}

static int run(const struct build_request *request, const struct template_store *store,
               const struct action *action, const struct strv *layer_paths, int *status,
               struct error *err)
{
	AUTO_LAYER_DRAFT struct layer_draft unused = { 0 };
	struct build_events events = request->events;
	struct policy policy = *request->policy;
	const struct build_step step = {
		.layer_paths = layer_paths,
		.argv = &action->args,
		.env = &action->env,
		.user = store->ids.kind == IDS_SINGLE ? NULL : action->user,
		.workdir = action->path,
		.output = on_output,
		.owner = &events,
	};
	int r = layer_draft_new(store, &unused, err);

	policy.limits.of[LIMIT_TIMEOUT] = MIN(policy.limits.of[LIMIT_TIMEOUT], READY_WITHIN_MS);
	return r < 0 ? r : build_step_run(&policy, &step, &unused, status, err);
}

int rehearse_start(const struct build_request *request, const struct template_store *store,
                   const struct template_record *record, const struct strv *layer_paths,
                   struct error *err)
{
	char *start = record->start_command, *ready = record->ready_command;
	char *argv[] = { "/bin/sh", "-c", (char *)script, "sh", start ?: "", ready ?: "", NULL };
	const struct action action = { ACTION_RUN,
		                       .args = { argv, ARRAY_LEN(argv) - 1 },
		                       .env = record->env,
		                       .path = record->workdir ?: "/",
		                       .actor = record->user,
		                       .is_from_home = !record->workdir };
	AUTO_SESSION struct session session = { 0 };
	int status = 0, r;

	if (!start && !ready)
		return 0;
	request->events.step(
		request->events.owner,
		&(struct step){ STEP_REMARK, PLACE, "Trying the start and ready commands" }, NULL);
	if ((r = session_open(&session, &action, layer_paths, err)) == 0)
		r = run(request, store, &session.action, layer_paths, &status, err);
	if (r == 0 && status == 0)
		return 0;
	if (r == 0)
		r = error_set(err, -ECHILD, "the start command `%.300s` failed", start ?: "");
	else if (r == -ECANCELED && ready)
		error_prefix(err, "the ready command `%.300s` did not succeed", ready);
	error_prefix(err, PLACE);
	return r;
}
