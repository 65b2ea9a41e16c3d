/* `hutch logs`. */
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/text.h"
#include "client/client.h"

#define LOOK_EVERY_US 250000

struct reader {
	struct remote remote;
	json_t *notes; /* of the last answer */
	json_int_t serial;
};

static const char *text_of(const json_t *event, const char *key)
{
	return json_get_string(event, key) ?: "";
}

static void describe_traffic(const json_t *event, struct buf *out)
{
	const json_t *allowed = json_object_get(event, "allowed");
	json_int_t port = json_integer_value(json_object_get(event, "port"));
	json_int_t status = json_integer_value(json_object_get(event, "status"));

	buf_format(out, "%s%s %s", json_is_false(allowed) ? "blocked " : "",
	           text_of(event, "event"), text_of(event, "host"));
	if (port)
		buf_format(out, ":%lld", port);
	if (*text_of(event, "method"))
		buf_format(out, " %s %s", text_of(event, "method"), text_of(event, "path"));
	if (status)
		buf_format(out, " %lld", status);
	if (json_is_true(allowed) && json_object_get(event, "sent"))
		buf_format(out, ", %lld bytes out, %lld in",
		           json_integer_value(json_object_get(event, "sent")),
		           json_integer_value(json_object_get(event, "received")));

	const char *more = json_get_string(event, "reason") ?: json_get_string(event, "secret") ?: json_get_string(event, "limit");
	if (more)
		buf_format(out, ": %s", more);
}

static void print_event(const json_t *event)
{
	bool is_red =
		json_is_false(json_object_get(event, "allowed")) && takes_colour(STDOUT_FILENO);
	AUTO_BUF struct buf line = { 0 }, shown = { 0 };

	if (client.as_json) {
		print_json(event);
		return;
	}
	buf_format(&line, "%s  %s", text_of(event, "time"), text_of(event, "message"));
	if (!json_object_get(event, "message"))
		describe_traffic(event, &line);
	text_add_escaped(&shown, buf_span(&line));
	printf(is_red ? "\033[31m%s\033[0m\n" : "%s\n", buf_string(&shown));
}

static bool was_printed(const struct reader *reader, const json_t *note)
{
	const json_t *earlier;
	size_t i;

	json_array_foreach(reader->notes, i, earlier) {
		if (json_equal(earlier, note))
			return true;
	}
	return false;
}

static int print_news(struct reader *reader, struct error *err)
{
	AUTO_FREE char *path = xformat("/hutch/v1/sandboxes/%s/events?after=%lld",
	                               reader->remote.sandbox_id, reader->serial);
	AUTO_JSON json_t *news = NULL;

	if (remote_ask(&reader->remote, TO_SERVER, "GET", path, NULL, &news, err) < 0)
		return err->code;

	json_t *notes = json_object_get(news, "notes"), *network = json_object_get(news, "network");
	for (size_t a = 0, b = 0; a < json_array_size(notes) || b < json_array_size(network);) {
		json_t *note = json_array_get(notes, a), *event = json_array_get(network, b);

		if (note &&
		    (!event || strcmp(text_of(note, "time"), text_of(event, "time")) <= 0)) {
			if (!was_printed(reader, note))
				print_event(note);
			a++;
			continue;
		}

		json_int_t serial = json_integer_value(json_object_get(event, "serial"));
		if (serial > reader->serial + 1)
			log_line("%lld events are left out here; the server's audit trail has them",
			         serial - reader->serial - 1);
		reader->serial = serial;
		print_event(event);
		b++;
	}
	json_decref(TAKE(reader->notes, json_incref(notes)));
	return flush_results(err);
}

int logs_command(char **args, struct error *err)
{
	static const char *follows;
	static const struct own_option options[] = {
		{ "follow", "", "Or -f: go on, until the sandbox ends", &follows },
		{ "json", "", "Print a JSON object on each line", &client.as_json },
		SERVER_OPTION,
		{ 0 },
	};
	static const struct syntax syntax = {
		0, "hutch logs [FLAGS] ID",
		"Shows what has happened to a sandbox, and what it has tried to reach.\n" ID_HELP,
		options
	};
	struct reader reader = { 0 };
	int r = client_parse(&syntax, args, 1, 1, err)
	                ?: sandbox_find(&reader.remote, client.words.items[0], err)
	                ?: print_news(&reader, err);

	while (r == 0 && follows) {
		usleep(LOOK_EVERY_US);
		r = print_news(&reader, err);
		if (r == -ENOENT) {
			log_line("the sandbox has ended");
			r = 1;
		}
	}
	json_decref(reader.notes);
	remote_done(&reader.remote);
	return r;
}
