/* `hutch secret`. A value is never an argument, where other users could see it. */
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/terminal_guard.h"
#include "client/client.h"

#define VALUE_MAX (64 * KIB)

static const char *variable, *file;

static int ask_for_value(struct buf *out, struct error *err)
{
	struct terminal_guard guard;
	char key = 0;
	int r = terminal_guard_start(&guard, STDIN_FILENO) ?: terminal_guard_make_raw(&guard, true);

	if (r < 0)
		return error_sys(err, r, "cannot hide what is typed");
	fputs("Value: ", stderr);
	while (buf_len(out) < VALUE_MAX && read(STDIN_FILENO, &key, 1) == 1 &&
	       !strchr("\r\n\003\004", key)) {
		if (key != '\177' && key != '\b')
			buf_add_u8(out, (uint8_t)key);
		else if (buf_len(out) > 0)
			out->end--;
	}
	terminal_guard_restore_modes(&guard);
	terminal_guard_dismiss(&guard);
	fputc('\n', stderr);
	return key == '\003' ? error_set(err, -EINTR, "nothing was stored") : 0;
}

static int read_value(struct buf *out, struct error *err)
{
	if (variable) {
		buf_add(out, span_of(getenv(variable)));
		return getenv(variable) ? 0 : error_set(err, -EINVAL, "%s is not set", variable);
	}
	if (!file && isatty(STDIN_FILENO))
		return ask_for_value(out, err);

	AUTO_CLOSE int fd = file ? fd_open(AT_FDCWD, file, O_RDONLY, 0) : dup(STDIN_FILENO);
	int r = fd < 0 ? fd : fd_read_all(fd, out, VALUE_MAX);
	return r < 0 ? error_sys(err, r, "cannot read the value from %s", file ?: "stdin") : 0;
}

static int set_secret(const struct remote *remote, const char *name, struct error *err)
{
	AUTO_FREE char *path = url_with("/secrets/", name);
	AUTO_BUF struct buf text = { 0 }, shown = { 0 };
	AUTO_JSON json_t *stored = NULL;

	if (read_value(&text, err) < 0)
		return err->code;

	struct span value = buf_span(&text);
	while (span_ends_with(value, "\n") || span_ends_with(value, "\r"))
		value.len--;
	int r = remote_ask(remote, TO_SERVER, "POST", path,
	                   json_pack("{s:o}", "value", json_text(value)), &stored, err);
	if (r == -ENOENT)
		r = remote_ask(remote, TO_SERVER, "POST", "/secrets",
		               json_pack("{s:o, s:o}", "name", json_text(span_of(name)), "value",
		                         json_text(value)),
		               &stored, err);
	if (r < 0)
		return r;
	text_add_escaped(&shown, json_span(json_object_get(stored, "placeholder")));
	if (client.as_json)
		print_json(stored);
	else
		puts(buf_string(&shown));
	return 0;
}

static int list_secrets(const struct remote *remote, struct error *err)
{
	static const struct column columns[] = { { "name", "NAME" },
		                                 { "currentVersion", "VERSION" },
		                                 { "updatedAt", "UPDATED" },
		                                 { "placeholder", "PLACEHOLDER" },
		                                 { 0 } };
	AUTO_JSON json_t *all = json_array();
	AUTO_FREE char *path = xstrdup("/secrets");

	while (path) {
		AUTO_TRANSFER struct transfer transfer;

		transfer_init(&transfer, remote, TO_SERVER, "GET", path);
		if (transfer_run(&transfer, err) < 0)
			return err->code;

		AUTO_JSON json_t *page =
			json_loads(buf_string(&transfer.answer), JSON_ALLOW_NUL, NULL);
		json_array_extend(all, page);
		free(TAKE(path, transfer.next_token
		                        ? url_with("/secrets?nextToken=", transfer.next_token)
		                        : NULL));
	}
	if (client.as_json)
		print_json(all);
	else
		table_print(columns, all);
	return 0;
}

static int remove_secrets(const struct remote *remote, struct error *err)
{
	AUTO_JSON json_t *removed = json_array();
	int r = 0;

	for (size_t i = 1; r == 0 && i < client.words.count; i++) {
		AUTO_FREE char *path = url_with("/secrets/", client.words.items[i]);

		if ((r = remote_ask(remote, TO_SERVER, "DELETE", path, NULL, NULL, err)) == 0)
			json_array_append_new(removed,
			                      json_pack("{s:s}", "name", client.words.items[i]));
	}
	if (client.as_json)
		print_json(removed);
	return r;
}

int secret_command(char **args, struct error *err)
{
	static const struct own_option options[] = {
		{ "from-env", "NAME", "Take the value from that variable", &variable },
		{ "from-file", "FILE", "Or from that file; by default it is read from stdin",
		  &file },
		JSON_OPTION,
		SERVER_OPTION,
		{ 0 },
	};
	static const struct syntax syntax = {
		0, "hutch secret COMMAND [FLAGS]",
		"A server keeps secrets for its gateway to put into requests. Nothing reads one "
		"back.\n\n"
		"  set NAME    Store a value, and print the placeholder that a header rule takes\n"
		"  ls          List them\n"
		"  rm NAME...  Delete some",
		options
	};
	AUTO_REMOTE struct remote remote = { 0 };
	int r = client_parse(&syntax, args, 1, SIZE_MAX, err);

	if (r != 0)
		return r;

	const char *verb = client.words.items[0];
	size_t count = client.words.count - 1;
	if (strcmp(verb, "set") == 0 && count > 1)
		return error_set(
			err, -EINVAL,
			"other users can see a command's arguments; give the value on stdin, or "
			"with --from-env or --from-file");
	if (strcmp(verb, "ls") == 0
	            ? count > 0
	            : count == 0 || (strcmp(verb, "set") != 0 && strcmp(verb, "rm") != 0))
		return error_set(
			err, -EINVAL,
			"`hutch secret` takes set NAME, ls, or rm NAME...; see its --help");
	if (remote_open(&remote, &client.invocation, client.server, err) < 0)
		return err->code;
	return *verb == 's'   ? set_secret(&remote, client.words.items[1], err)
	       : *verb == 'l' ? list_secrets(&remote, err)
	                      : remove_secrets(&remote, err);
}
