#include "sandbox/call_memory.h"

#include "base/log.h"
#include "channel/memory.h"
#include "sandbox/call_command.h"
#include "sandbox/call_kind.h"
#include "sandbox/task.h"

/* It takes some 100M of the sandbox's own. */
#define WARM_FROM_BYTES (256 * MIB)
#define WARM_WITHIN_MS 120000
#define SHELL_WITHIN_MS 10000

static void on_warmed(void *owner, const struct call_end *end)
{
	struct sandbox *sandbox = owner;

	if (end->failure && end->failure != CALL_SANDBOX_GONE)
		log_line("the template %s has no warm Python, so its kernels start cold: %s",
		         sandbox->info.template_name, end->error.text);
	task_go_on(sandbox, AWAIT_STARTUP, NULL);
}

int sandbox_warm_up(struct sandbox *sandbox, const struct strv *modules, struct error *err)
{
	static const struct call_kind warming = { FRAME_WARM, .may_stay_silent = true };
	static const struct call_ops ops = { .ended = on_warmed };
	const struct strv *python = sandbox_python(sandbox);
	AUTO_BUF struct buf fields = { 0 };
	struct call *call;

	if (modules->count == 0 || python->count == 0 || python->items[0][0] != '/' ||
	    sandbox->info.limits.of[LIMIT_MEMORY] < WARM_FROM_BYTES)
		return 0;
	field_add_list(&fields, FIELD_ARG, python);
	field_add_list(&fields, FIELD_ENV, &sandbox->env);
	field_add_list(&fields, FIELD_WARM_MODULE, modules);

	int r = call_begin(&(struct call_target){ sandbox, NULL, &ops, sandbox, &call }, &warming,
	                   &fields, err);
	if (r < 0)
		return r;
	call_set_deadline(call, sandbox_allow_ms(sandbox, WARM_WITHIN_MS));
	return task_await(sandbox, AWAIT_STARTUP);
}

static void on_output(void *owner, enum call_stream stream, struct span bytes)
{
}

/* A template need not have a shell. */
static void on_shell_ended(void *sandbox, const struct call_end *end)
{
	task_go_on(sandbox, AWAIT_STARTUP, NULL);
}

int sandbox_prime_shell(struct sandbox *sandbox, struct error *err)
{
	static const struct call_ops ops = { .output = on_output, .ended = on_shell_ended };
	char *argv[] = { "/bin/bash", "-l", "-c", ":", NULL };
	const struct command_spec spec = { .argv = { argv, ARRAY_LEN(argv) - 1 },
		                           .timeout_ms =
		                                   sandbox_allow_ms(sandbox, SHELL_WITHIN_MS) };
	struct call *call;

	return call_command(&(struct call_target){ sandbox, NULL, &ops, sandbox, &call }, &spec,
	                    err)
	               ?: task_await(sandbox, AWAIT_STARTUP);
}

int sandbox_renew_kernels(struct sandbox *sandbox, struct error *err)
{
	static const struct call_kind renewing = { FRAME_RENEW };
	AUTO_BUF struct buf fields = { 0 };
	struct call *call;

	field_add_list(&fields, FIELD_ENV, &sandbox->env);
	return call_begin(&(struct call_target){ sandbox, .out = &call }, &renewing, &fields, err);
}
