/* `hutch exec`, in a server's sandbox. Input, sizes and signals each go as a request of their own.
 */
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/terminal_guard.h"
#include "client/client.h"
#include "client/command.h"
#include "policy/quantity.h"

#define INPUT_PIECE (256 * KIB)
#define INPUT_AGAIN_MS 50
#define TELL_WITHIN_S 3L
#define CAPTURED_MAX (64 * MIB)
#define RPC "/process.Process/"

struct session {
	struct remote remote;
	struct command command;
	struct terminal_guard guard;
	bool has_terminal, reads_input;
	int signal_fd;
	int ending_signal; /* that we got */
	bool is_signal_due, is_resize_due;
	struct transfer feeding;
	struct buf input; /* that is on its way */
	uint64_t feed_after_ms;
	struct buf captured[2];
};

static const char *user, *cwd, *timeout, *wants_terminal;
static struct strv variables;

static int on_output(struct command *command, bool is_stderr, struct span bytes)
{
	struct session *session = CONTAINER_OF(command, struct session, command);

	if (client.as_json) {
		buf_add(&session->captured[is_stderr], bytes);
		return buf_len(&session->captured[is_stderr]) > CAPTURED_MAX ? -EFBIG : 0;
	}
	if (session->guard.changes)
		screen_modes_follow(&session->guard.changes->screen, bytes);
	return fd_write_all(is_stderr ? STDERR_FILENO : STDOUT_FILENO, bytes);
}

static json_t *terminal_size(void)
{
	struct winsize size = { 0 };

	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	return json_pack("{s:{s:i, s:i}}", "size", "rows", size.ws_row ?: 24, "cols",
	                 size.ws_col ?: 80);
}

/* Takes over `value`. */
static json_t *about_it(const struct session *session, const char *key, json_t *value)
{
	json_t *message = json_pack("{s:{s:I}}", "process", "pid", session->command.pid);

	if (key)
		json_object_set_new(message, key, value);
	return message;
}

/* If one of these fails, the command has ended, and its stream says how. */
static void tell(struct session *session, const char *path, const char *key, json_t *value)
{
	AUTO_TRANSFER struct transfer transfer;
	struct error err;

	transfer_init(&transfer, &session->remote, TO_SANDBOX, "POST", path);
	transfer_set_json(&transfer, about_it(session, key, value));
	/* No signal is heeded meanwhile. */
	curl_easy_setopt(transfer.easy, CURLOPT_TIMEOUT, TELL_WITHIN_S);
	transfer_run(&transfer, &err);
}

static void end_it(struct session *session, bool at_once)
{
	tell(session, RPC "SendSignal", "signal",
	     json_string(at_once ? "SIGNAL_SIGKILL" : "SIGNAL_SIGTERM"));
}

static void feed(struct session *session)
{
	struct error err;

	if (session->feeding.is_over) {
		int r = transfer_outcome(&session->feeding, &err);

		transfer_done(&session->feeding);
		if (r == -EAGAIN)
			session->feed_after_ms = clock_monotonic_ms() + INPUT_AGAIN_MS;
		else
			buf_done(&session->input);
		if (r < 0 && r != -EAGAIN && r != -EPIPE && r != -ENOENT) {
			log_line("its input was lost, so the command is ended: %s", err.text);
			end_it(session, true);
		}
		session->reads_input &= r == 0 || r == -EAGAIN;
	}
	if (session->feeding.easy || buf_len(&session->input) == 0 ||
	    clock_monotonic_ms() < session->feed_after_ms)
		return;

	AUTO_BUF struct buf encoded = { 0 };
	text_add_base64(&encoded, buf_span(&session->input));
	transfer_init(&session->feeding, &session->remote, TO_SANDBOX, "POST", RPC "SendInput");
	transfer_set_json(&session->feeding,
	                  about_it(session, "input",
	                           json_pack("{s:s}", session->has_terminal ? "pty" : "stdin",
	                                     buf_string(&encoded))));
	transfer_start(&session->feeding);
}

static void read_input(struct session *session)
{
	ssize_t len = fd_read_into(STDIN_FILENO, &session->input, INPUT_PIECE);

	if (len > 0 || len == -EAGAIN || len == -EINTR)
		return;
	session->reads_input = false;
	if (session->has_terminal) {
		buf_add_u8(&session->input, CEOF);
		return;
	}
	transfer_init(&session->feeding, &session->remote, TO_SANDBOX, "POST", RPC "CloseStdin");
	transfer_set_json(&session->feeding, about_it(session, NULL, NULL));
	transfer_start(&session->feeding);
}

/* False once the user has insisted. */
static bool take_signals(struct session *session)
{
	struct signalfd_siginfo info;

	while (read(session->signal_fd, &info, sizeof(info)) == sizeof(info)) {
		if (info.ssi_signo == SIGWINCH) {
			session->is_resize_due = session->has_terminal;
		} else if (TAKE(session->ending_signal, (int)info.ssi_signo)) {
			return false;
		} else {
			session->is_signal_due = true;
		}
	}
	return true;
}

static void converse(struct session *session)
{
	while (!session->command.transfer.is_over && take_signals(session)) {
		bool has_started = session->command.pid != 0;
		/* curl does not report a hang-up, so we look for ourselves. */
		bool wants = has_started && session->reads_input && buf_len(&session->input) == 0;
		struct curl_waitfd others[] = { { session->signal_fd, CURL_WAIT_POLLIN },
			                        { STDIN_FILENO, CURL_WAIT_POLLIN } };

		transfers_wait(others, 1 + wants);
		if (wants && poll(&(struct pollfd){ STDIN_FILENO, POLLIN }, 1, 0) > 0)
			read_input(session);
		feed(session);
		if (has_started && TAKE(session->is_resize_due, false))
			tell(session, RPC "Update", "pty", terminal_size());
		/* A shell on a terminal ignores SIGTERM. */
		if (has_started && TAKE(session->is_signal_due, false))
			end_it(session, session->has_terminal);
	}
	if (session->command.pid && !session->command.end &&
	    (!session->command.transfer.is_over || session->command.transfer.taking_failed))
		end_it(session, true);
}

static json_t *build_request(const struct session *session)
{
	static char *const shell[] = { "/bin/bash", "-l", NULL };
	json_t *request = command_request(client.words.count > 1 ? client.words.items + 1 : shell);
	json_t *env = json_object();

	if (session->has_terminal) {
		json_object_set_new(request, "pty", terminal_size());
		json_object_set_new(env, "TERM", json_text(span_of(getenv("TERM") ?: "xterm")));
	}
	for (size_t i = 0; i < variables.count; i++) {
		struct span value = span_of(variables.items[i]), name = value;

		if (!span_take_until(&value, '=', &name))
			value = span_of(getenv(variables.items[i]));
		if (value.data)
			json_object_setn_new(env, name.data, name.len, json_text(value));
	}
	json_object_set_new(request, "stdin",
	                    json_boolean(session->reads_input && !session->has_terminal));
	json_object_update_new(
		json_object_get(request, "process"),
		json_pack("{s:o, s:o*}", "envs", env, "cwd", cwd ? json_text(span_of(cwd)) : NULL));
	return request;
}

static int prepare(struct session *session, struct error *err)
{
	static const int heeded[] = { SIGINT, SIGTERM, SIGHUP, SIGWINCH };
	bool has_keyboard = isatty(STDIN_FILENO);
	sigset_t signals;

	session->has_terminal =
		wants_terminal || (has_keyboard && isatty(STDOUT_FILENO) && !client.as_json);
	/* In the background, reading the keyboard would stop us. */
	session->reads_input = !has_keyboard || tcgetpgrp(STDIN_FILENO) == getpgrp();
	if (session->has_terminal && has_keyboard && session->reads_input) {
		int r = terminal_guard_start(&session->guard, STDIN_FILENO)
		                ?: terminal_guard_make_raw(&session->guard, false);

		if (r < 0)
			return error_sys(err, r, "cannot take over the terminal");
	}
	sigemptyset(&signals);
	ARRAY_EACH(signal, heeded)
		sigaddset(&signals, *signal);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	session->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	return session->signal_fd < 0 ? error_errno(err, "cannot watch for signals") : 0;
}

static int conclude(struct session *session, struct error *err)
{
	struct command *command = &session->command;
	const char *error = json_get_string(command->end, "error") ?: "";
	const char *status = json_get_string(command->end, "status") ?: "";

	if (command->transfer.taking_failed == -EPIPE || !command->transfer.is_over) {
		client.exit_code = 128 + (session->ending_signal ?: SIGPIPE);
		return 0;
	}

	int r = command_outcome(command, err);
	client.exit_code = r >= 0            ? r
	                   : r == -ETIMEDOUT ? EXIT_TIMEOUT
	                   : r == -ENOENT    ? 127
	                   : r == -EACCES    ? 126
	                                     : EXIT_HUTCH_FAILED;
	if (client.as_json) {
		AUTO_JSON json_t *result = json_pack(
			"{s:i, s:o, s:o, s:o?}", "exitCode", client.exit_code, "stdout",
			json_text(buf_span(&session->captured[0])), "stderr",
			json_text(buf_span(&session->captured[1])), "error",
			r < 0 || *error ? json_text(span_of(r < 0 ? err->text : error)) : NULL);

		print_json(result);
	}
	/* Then it names a limit. */
	if (strlen(error) > strlen(status))
		log_line("%s", error);
	return MIN(r, 0);
}

static int run(struct session *session, uint64_t timeout_ms, struct error *err)
{
	int r = prepare(session, err);

	if (r == 0) {
		command_start(&session->command, &session->remote, build_request(session),
		              timeout_ms);
		converse(session);
	}
	if (session->guard.changes) {
		terminal_guard_restore_modes(&session->guard);
		terminal_guard_restore_screen(&session->guard);
		terminal_guard_dismiss(&session->guard);
	}
	return r ?: conclude(session, err);
}

int exec_command(char **args, struct error *err)
{
	static const struct own_option options[] = {
		{ "terminal", "",
		  "Or -t: give it a terminal, as it gets if stdin and stdout are one",
		  &wants_terminal },
		{ "user", "NAME", "Run it as that user, such as root", &user },
		{ "cwd", "FOLDER", "Run it there", &cwd },
		{ "env", "NAME[=VALUE]", "Pass a variable", .values = &variables },
		{ "timeout", "TIME", "End it after that long, such as 30s", &timeout },
		{ "json", "", "Print its exit code and its output as JSON", &client.as_json },
		SERVER_OPTION,
		{ 0 },
	};
	static const struct syntax syntax = {
		0, "hutch exec [FLAGS] NAME|ID [-- CMD [ARG...]]",
		"Runs a command, or else a shell, in the live run that was started with --name "
		"NAME,\n"
		"or in a server's sandbox, which the flags are for.\n" ID_HELP,
		options, .ends_at_word = 2
	};
	struct session session = { .command.output = on_output, .signal_fd = -1 };
	uint64_t timeout_ms = UNLIMITED;
	int r = client_parse(&syntax, args, 1, SIZE_MAX, err);

	if (r == 0 && timeout &&
	    (r = limit_parse(LIMIT_TIMEOUT, span_of(timeout), &timeout_ms, err)) < 0)
		error_prefix(err, "--timeout");
	if (r == 0 && (r = sandbox_enter(&session.remote, client.words.items[0], err)) == -ENOENT)
		r = error_set(err, r,
		              "no run named %s is live, and no sandbox's id begins so; `hutch ls` "
		              "lists both, `hutch names` the kept homes, and `hutch run --name %s` "
		              "starts a run",
		              client.words.items[0], client.words.items[0]);
	session.remote.user = user;
	if (r == 0)
		r = run(&session, timeout_ms, err);
	transfer_done(&session.feeding);
	command_done(&session.command);
	remote_done(&session.remote);
	fd_close(&session.signal_fd);
	buf_done(&session.input);
	ARRAY_EACH(captured, session.captured)
		buf_done(captured);
	strv_done(&variables);
	return r;
}
