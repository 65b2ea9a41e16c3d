/* `hutch allow`, `hutch publish` and `hutch names`. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/control.h"
#include "cli/options.h"
#include "isolation/egress/egress.h"

static const struct own_option no_options[] = { { 0 } };

struct request {
	const char *name;
	bool is_over;
	struct error *err;
	int result;
};

static int on_frame(void *owner, struct frame *frame)
{
	struct request *request = owner;
	AUTO_JSON json_t *blocked = NULL;
	struct span text;

	if (frame->type == FRAME_DONE) {
		request->result = field_error(frame->body, request->err);
		request->is_over = true;
		return 0;
	}
	if (frame->type != FRAME_ENTRY || !field_find(frame->body, FIELD_MESSAGE, &text) ||
	    json_parse_object(text, 0, &blocked, request->err) < 0)
		return -EPROTO;
	egress_explain(blocked, NULL);
	return 0;
}

static void on_lost(void *owner)
{
}

static void on_failed(void *owner, const struct error *err)
{
	struct request *request = owner;

	if (!TAKE(request->is_over, true))
		request->result = error_set(request->err, err->code,
		                            "%s has ended, or has too many clients", request->name);
}

/* Here too, since a suspended run cannot say that they make no sense. */
static int check_words(struct invocation *invocation, const char *flag, char **words,
                       struct error *err)
{
	int r = 0;

	invocation->context.user = POLICY_FOR_RUN;
	for (; r == 0 && *words; words++)
		r = policy_set(&invocation->policy, policy_find_field(span_of(flag)), *words, err);
	return r;
}

static int ask(struct invocation *invocation, uint8_t type, struct error *err)
{
	static const struct channel_ops channel_ops = { .failed = on_failed };
	static const struct stream_ops ops = { on_frame, NULL, on_lost };
	char **words = invocation->command + 1;
	AUTO_SLOT struct name_slot slot = { 0 };
	AUTO_BUF struct buf fields = { 0 };
	int r;

	if ((r = check_words(invocation, type == FRAME_ALLOW ? "allow" : "publish", words, err)) <
	            0 ||
	    (r = name_find_live(invocation->state, invocation->command[0], &slot, err)) < 0)
		return r;
	bool is_suspended = control_is_suspended(&slot);
	if (is_suspended && !*words)
		return error_set(err, -EAGAIN, "%s is suspended; continue it with `fg` or `bg`",
		                 slot.name);
	if ((r = loop_init()) < 0)
		return error_sys(err, r, "cannot start the event loop");
	if ((r = control_connect(&slot, err)) < 0)
		return r;

	struct request request = { slot.name, is_suspended, err };
	struct channel *channel = channel_new(r, &channel_ops, &request);
	for (; *words; words++)
		field_add_text(&fields, FIELD_ARG, *words);
	field_add_number(&fields, FIELD_FLAGS, is_suspended ? CONTROL_UNATTENDED : 0);
	stream_open(channel, type, buf_span(&fields), NULL, &ops, &request);
	/* With one terminal, this is how it is done: Ctrl-Z, this command, `fg`. */
	if (is_suspended)
		log_line("%s is suspended; it gets this when it is continued, and says so if it "
		         "refuses",
		         slot.name);
	while (!request.is_over)
		loop_run_once();
	channel_free(channel);
	return request.result;
}

static int exit_code(int r, const struct error *err)
{
	if (r < 0)
		log_line("%s", err->text);
	return r < 0 ? EXIT_HUTCH_FAILED : 0;
}

int allow_main(char **args)
{
	static const struct syntax syntax = {
		0,
		"hutch allow NAME [HOST[:PORT]...]",
		"Lets the live run NAME connect to more, as --allow would have, until it ends.\n"
		"With no host, lists what it has been refused.",
		no_options,
	};
	AUTO_INVOCATION struct invocation invocation;
	struct error err;
	int r = invocation_parse(&invocation, &syntax, args, &err);

	if (r == 0)
		r = invocation.command[0] ? ask(&invocation, FRAME_ALLOW, &err)
		                          : error_set(&err, -EINVAL, "usage: %s", syntax.usage);
	return exit_code(r, &err);
}

int publish_main(char **args)
{
	static const struct syntax syntax = {
		0,
		"hutch publish NAME [HOSTPORT:]PORT",
		"Lets the host's loopback reach a port of the live run NAME, until it ends.",
		no_options,
	};
	AUTO_INVOCATION struct invocation invocation;
	struct error err;
	int r = invocation_parse(&invocation, &syntax, args, &err);
	char **words = invocation.command;

	if (r == 0)
		r = words[0] && words[1] && !words[2]
		            ? ask(&invocation, FRAME_PUBLISH, &err)
		            : error_set(&err, -EINVAL, "usage: %s", syntax.usage);
	return exit_code(r, &err);
}

static void print_row(int width, const char *name, const char *state, const char *rest)
{
	AUTO_FREE char *row = xformat("%-*s  %-9s  %s", width, name, state, rest);
	AUTO_BUF struct buf shown = { 0 };

	text_add_escaped(&shown, span_trim(span_of(row)));
	puts(buf_string(&shown));
}

static void print_name(const char *state, const char *name, int width)
{
	bool is_live = false;
	struct error err;

	for (unsigned number = 1; number <= NAME_RUNS_MAX; number++) {
		AUTO_FREE char *wanted = xformat("%s@%u", name, number);
		AUTO_SLOT struct name_slot slot = { 0 };

		if (name_find_live(state, wanted, &slot, &err) < 0)
			continue;
		AUTO_FREE char *rest = xformat(
			"%-7lld  %s  %s", json_integer_value(json_object_get(slot.record, "pid")),
			json_get_string(slot.record, "folder") ?: "",
			json_get_string(slot.record, "command") ?: "");
		print_row(width, slot.name, control_is_suspended(&slot) ? "suspended" : "live",
		          rest);
		is_live = true;
	}
	if (!is_live)
		print_row(width, name, "kept", "");
}

static int print_names(const char *state, struct error *err)
{
	AUTO_STRV struct strv names = { 0 };
	int r = names_list(state, &names, err);
	size_t width = strlen("NAME");

	for (size_t i = 0; i < names.count; i++)
		width = MAX(width, strlen(names.items[i]) + strlen("@2"));
	if (names.count > 0)
		print_row((int)width, "NAME", "STATE", "PID      FOLDER AND COMMAND");
	for (size_t i = 0; i < names.count; i++)
		print_name(state, names.items[i], (int)width);
	return fflush(stdout) == 0 ? r : error_errno(err, "cannot write the list");
}

int names_main(char **args)
{
	static const struct syntax syntax = {
		0,
		"hutch names [rm NAME...]",
		"Lists the names that have a kept home folder, with their live runs, or removes "
		"some.",
		no_options,
	};
	AUTO_INVOCATION struct invocation invocation;
	struct error err;
	int r = invocation_parse(&invocation, &syntax, args, &err), code = 0;
	char **words = invocation.command;

	if (r == 0 && words[0] && (strcmp(words[0], "rm") != 0 || !words[1]))
		r = error_set(&err, -EINVAL, "usage: %s", syntax.usage);
	if (r != 0)
		return exit_code(r, &err);
	if (!words[0])
		return exit_code(print_names(invocation.state, &err), &err);
	while (*++words)
		code |= exit_code(name_remove(invocation.state, *words, &err), &err);
	return code;
}
