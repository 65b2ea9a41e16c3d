#include "build/served.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/loop.h"
#include "base/text.h"
#include "build/builder.h"
#include "layers/build_order.h"
#include "policy/for_build.h"

/* Of a step's output, in the reason for its failure. */
#define TAIL_MAX 1000

struct reporter {
	char step[16];
	struct buf line, tail;
	size_t output_bytes;
};

/* Clients print these on a terminal, so only line breaks are left as they are. */
static void report(const struct reporter *reporter, const char *level, struct span message)
{
	AUTO_BUF struct buf escaped = { 0 }, text = { 0 };
	struct span line;

	for (message = span_head(message, BUILD_LINE_MAX); span_take_item(&message, '\n', &line);) {
		text_add_escaped(&escaped, line);
		if (message.len > 0)
			buf_add_u8(&escaped, '\n');
	}

	AUTO_JSON json_t *event =
		json_pack("{s:s, s:s, s:o}", "level", level, "step", reporter->step, "message",
	                  json_text(buf_span(&escaped)));
	json_add(&text, event);
	buf_add_u8(&text, '\n');
	fd_write_all(STDOUT_FILENO, buf_span(&text));
}

static void end_line(struct reporter *reporter)
{
	struct span line = buf_span(&reporter->line);

	if (line.len == 0)
		return;
	buf_add(&reporter->tail, line);
	buf_add_u8(&reporter->tail, '\n');
	if (buf_len(&reporter->tail) > TAIL_MAX)
		buf_consume(&reporter->tail, buf_len(&reporter->tail) - TAIL_MAX);
	if (reporter->output_bytes < BUILD_OUTPUT_MAX) {
		report(reporter, "info", line);
		reporter->output_bytes += line.len + BUILD_LINE_COST;
		if (reporter->output_bytes >= BUILD_OUTPUT_MAX)
			report(reporter, "warn",
			       SPAN("the steps have printed 1 MiB; what they print from here on is "
			            "left out"));
	}
	buf_done(&reporter->line);
}

static void on_output(void *owner, struct span bytes)
{
	struct reporter *reporter = owner;
	uint8_t byte;

	while (span_take_u8(&bytes, &byte)) {
		if (byte != '\n' && byte != '\r')
			buf_add_u8(&reporter->line, byte == '\t' ? ' ' : byte);
		if (byte == '\n' || byte == '\r' || buf_len(&reporter->line) == BUILD_LINE_MAX)
			end_line(reporter);
	}
}

static void enter_step(struct reporter *reporter, struct span place)
{
	end_line(reporter);
	span_take_prefix(&place, "step ");
	if (!span_is(place, reporter->step))
		buf_done(&reporter->tail);
	snprintf(reporter->step, sizeof(reporter->step), "%.*s", SPAN_SHOWN(place));
}

static void on_step(void *owner, const struct step *step, const char *note)
{
	struct reporter *reporter = owner;
	AUTO_FREE char *line = xformat("[%s] %.500s%s%s%s", step->place, step->text,
	                               note ? " (" : "", note ?: "", note ? ")" : "");

	enter_step(reporter, span_of(step->place));
	buf_done(&reporter->tail);
	if (step->text[0])
		report(reporter, "info", span_of(line));
}

static void on_warning(void *owner, const char *text)
{
	end_line(owner);
	report(owner, "warn", span_of(text));
}

/* An error starts with its place, if it has one. */
static void report_failure(struct reporter *reporter, const struct recipe *recipe,
                           const struct error *err)
{
	struct span rest = span_of(err->text), place;
	const struct step *step = recipe->steps;
	AUTO_BUF struct buf text = { 0 };

	end_line(reporter);
	if (span_take_until(&rest, ':', &place) && !span_is(place, "base")) {
		while (step < recipe->steps + recipe->count && !span_is(place, step->place))
			step++;
		if (step < recipe->steps + recipe->count) {
			enter_step(reporter, place);
			if (step->kind == STEP_RUN && err->code != -EDQUOT)
				buf_format(&text, "%s: failed to run command '%.300s':%.*s",
				           step->place, step->args.items[0],
				           (int)MIN(rest.len, 700), rest.data);
		}
	}
	if (buf_len(&text) == 0)
		buf_add(&text, span_of(err->text));
	if (buf_len(&reporter->tail) > 0)
		buf_format(&text, "\n%s", buf_string(&reporter->tail));
	report(reporter, "error", buf_span(&text));
}

static int read_recipe(const json_t *body, struct build_client *client, struct recipe *out,
                       struct error *err)
{
	AUTO_BUF struct buf text = { 0 };

	client->wants_image = json_get_string(body, "fromImage") != NULL;
	json_add(&text, body);

	int r = recipe_from_json(buf_span(&text), "the request", out, err);
	if (r == 0)
		recipe_adapt_to_e2b(out, client->wants_image);
	return r;
}

static int build(json_t *order, const struct policy *policy, struct recipe *recipe,
                 struct reporter *reporter, struct error *err)
{
	const json_t *names = json_object_get(order, "names");
	struct build_client client = {
		.owner = json_get_string(order, "owner"),
		.id = json_get_string(order, "id"),
		.login = json_get_string(order, "login"),
		.uploads = json_object_get(order, "uploads"),
		.cpu_millis = (uint64_t)json_integer_value(json_object_get(order, "cpu_millis")),
		.memory_bytes =
			(uint64_t)json_integer_value(json_object_get(order, "memory_bytes")),
		.layer_bytes = (uint64_t)json_integer_value(json_object_get(order, "layer_bytes")),
	};
	const struct build_request request = {
		.name = json_string_value(json_array_get(names, 0)),
		.source = "E2B's API",
		.recipe = recipe,
		.build_args = &(struct strv){ 0 },
		.context = { -1, &(struct strv){ 0 } },
		.policy = policy,
		.events = { on_step, on_output, on_warning, reporter },
		.client = &client,
	};
	const char *hash;
	json_t *fd;
	int r = read_recipe(json_object_get(order, "recipe"), &client, recipe, err);

	if (r < 0)
		return r;
	json_object_foreach(client.uploads, hash, fd)
		fcntl((int)json_integer_value(fd), F_SETFD, FD_CLOEXEC);
	for (size_t i = 1; i < json_array_size(names); i++)
		strv_add(&client.more_names, json_string_value(json_array_get(names, i)));
	r = build_template(&request, err);
	strv_done(&client.more_names);
	return r;
}

/* It may hold a password, so no program that we start inherits it, and no error quotes it. */
static int read_order(json_t **out, struct error *err)
{
	AUTO_CLOSE int null_fd = fd_open(AT_FDCWD, "/dev/null", O_RDONLY, 0);
	AUTO_BUF struct buf text = { 0 };

	if (fd_read_all(STDIN_FILENO, &text, BUILD_ORDER_MAX) < 0 ||
	    dup2(null_fd, STDIN_FILENO) < 0 ||
	    json_parse_object(buf_span(&text), 0, out, err) < 0 || !json_get_string(*out, "state"))
		return error_set(err, -EINVAL, "the builder cannot read its order");
	return 0;
}

int served_build(struct policy_context *context, struct policy *policy)
{
	struct reporter reporter = { .step = "base" };
	AUTO_RECIPE struct recipe recipe = { 0 };
	AUTO_JSON json_t *order = NULL;
	struct error err;
	int r = loop_init();

	signal(SIGPIPE, SIG_IGN);
	r = r < 0 ? error_sys(&err, r, "cannot start the event loop") : read_order(&order, &err);
	if (r == 0) {
		context->state = json_get_string(order, "state");
		r = policy_unpack_for_build(policy, json_object_get(order, "policy"), &err);
	}
	if (r == 0)
		r = build(order, policy, &recipe, &reporter, &err);
	if (r < 0)
		report_failure(&reporter, &recipe, &err);
	end_line(&reporter);
	buf_done(&reporter.tail);
	return r;
}
