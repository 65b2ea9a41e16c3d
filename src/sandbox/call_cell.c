#include "sandbox/call_cell.h"

#include "base/alloc.h"
#include "base/fd.h"
#include "sandbox/call_kind.h"

#define DEFAULT_CONTEXT "python"

static int on_kernel_wanted(struct call *call, struct frame *frame)
{
	struct machine *machine = call->sandbox->machine;

	if (frame->fds.count != 1)
		return -EPROTO;
	/* One for each cell at most, or an agent could keep the warm process forking. */
	if (!TAKE(call->kernel_asked_for, true) && machine->isolation->ops->fork_kernel)
		machine->isolation->ops->fork_kernel(machine, fds_shift(&frame->fds));
	return 0;
}

static int on_cell_frame(struct call *call, struct frame *frame)
{
	if (frame->type == FRAME_KERNEL_WANTED)
		return on_kernel_wanted(call, frame);
	if (frame->type != FRAME_DATA && frame->type != FRAME_STDERR && frame->type != FRAME_EVENT)
		return -EPROTO;
	call_pass_output(call, frame);
	return 0;
}

static const struct call_kind executing = { FRAME_EXECUTE, .runs_code = true,
	                                    .may_stay_silent = true, .frame = on_cell_frame };

int call_python(const struct call_target *target, struct span request, struct error *err)
{
	const struct isolation *isolation = target->sandbox->fleet->isolation;
	const struct guest_defaults *defaults = target->sandbox->machine->defaults;
	const struct strv *argv = defaults ? &defaults->python_argv : &isolation->python_argv;
	AUTO_BUF struct buf fields = { 0 };

	if (argv->count == 0)
		return error_set(
			err, -ENOENT,
			"the host has no /usr/bin/python3; install python3, and restart the "
			"server");
	field_add_text(&fields, FIELD_ID, DEFAULT_CONTEXT);
	field_add_list(&fields, FIELD_ARG, argv);
	field_add_text(&fields, FIELD_CWD, defaults ? defaults->workdir : NULL);
	field_add_list(&fields, FIELD_ENV, &target->sandbox->env);
	field_add_number(&fields, FIELD_FLAGS, isolation->ops->fork_kernel ? SPAWN_WARM : 0);

	int r = call_begin(target, &executing, &fields, err);
	if (r == 0) {
		call_send(*target->out, request);
		call_send_end(*target->out);
	}
	return r;
}
