/* envd's process service. */
#include <ctype.h>
#include <sys/wait.h>

#include "api/e2b/connect.h"
#include "api/e2b/handlers.h"
#include "api/e2b/process_request.h"
#include "base/alloc.h"
#include "base/text.h"

#define KEEPALIVE_EVENT "\0\0\0\0\x1a{\"event\":{\"keepalive\":{}}}"

static void send_message(struct e2b_job *job, struct span json)
{
	AUTO_BUF struct buf frame = { 0 };

	connect_add_message(&frame, json);
	job_stream(job, CONNECT_STREAM_TYPE, buf_span(&frame));
}

/* Takes over `event`. */
static void send_event(struct e2b_job *job, const char *kind, json_t *event)
{
	AUTO_JSON json_t *message = json_pack("{s:{s:o}}", "event", kind, event);
	AUTO_BUF struct buf text = { 0 };

	json_add(&text, message);
	send_message(job, buf_span(&text));
}

static void on_started(void *owner, uint32_t pid)
{
	struct e2b_job *job = owner;

	send_event(job, "start", json_pack("{s:i}", "pid", (int)pid));
	job_keep_alive(job, process_keepalive_ms(job), SPAN(KEEPALIVE_EVENT));
}

static void on_output(void *owner, enum call_stream stream, struct span bytes)
{
	AUTO_BUF struct buf text = { 0 };

	buf_format(&text, "{\"event\":{\"data\":{\"%s\":\"",
	           stream == CALL_TERMINAL ? "pty"
	           : stream == CALL_STDERR ? "stderr"
	                                   : "stdout");
	text_add_base64(&text, bytes);
	buf_add(&text, SPAN("\"}}}"));
	send_message(owner, buf_span(&text));
}

/* In envd's words, which are Go's. */
static char *describe_status(int status)
{
	if (WIFEXITED(status))
		return xformat("exit status %d", WEXITSTATUS(status));

	const char *name = strsignal(WTERMSIG(status));
	return xformat("signal: %c%s%s", islower(name[1]) ? tolower(name[0]) : name[0], name + 1,
	               WCOREDUMP(status) ? " (core dumped)" : "");
}

static json_t *describe_end(const struct call_end *end)
{
	bool exited = WIFEXITED(end->status);
	AUTO_FREE char *status = describe_status(end->status);
	AUTO_FREE char *error =
		end->limit_hit ? xformat("%s: %s", status, end->limit_hit) : xstrdup(status);

	return json_pack("{s:i, s:b, s:s, s:s*}", "exitCode",
	                 exited ? WEXITSTATUS(end->status) : -1, "exited", exited, "status", status,
	                 "error", end->status ? error : NULL);
}

static void on_ended(void *owner, const struct call_end *end)
{
	struct e2b_job *job = owner;
	AUTO_BUF struct buf last_frame = { 0 };

	job->call = NULL;
	if (end->failure) {
		job_fail_call(job, end);
		return;
	}
	send_event(job, "end", describe_end(end));
	connect_add_end(&last_frame, NULL);
	job_stream(job, CONNECT_STREAM_TYPE, buf_span(&last_frame));
	job_end_stream(job);
}

static const struct call_ops following = { .started = on_started,
	                                   .output = on_output,
	                                   .ended = on_ended };

static void start_process(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	const struct call_target target = job_target(job, sandbox, &following);
	struct command_spec spec = { 0 };
	struct error err;

	if (process_read_timeout(job, &spec.timeout_ms, &err) < 0 ||
	    process_read_spec(body, &spec, &err) < 0 || call_command(&target, &spec, &err) < 0)
		job_fail_with(job, &err);
	strv_done(&spec.argv);
	strv_done(&spec.env);
}

/* Unlike that of a Start, this timeout ends only the stream. */
static void connect_to_process(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	const struct call_target target = job_target(job, sandbox, &following);
	struct command_selector which;
	uint64_t timeout_ms;
	struct error err;

	if (process_read_timeout(job, &timeout_ms, &err) < 0 ||
	    process_read_selector(body, &which, &err) < 0 || call_attach(&target, which, &err) < 0)
		job_fail_with(job, &err);
	else
		call_set_deadline(job->call, timeout_ms);
}

/* Answers with what the job has gathered. */
static void on_unary_ended(void *owner, const struct call_end *end)
{
	struct e2b_job *job = owner;

	job->call = NULL;
	if (end->failure)
		process_fail(job, end);
	else
		job_reply(job, 200, json_pack("{s:O*}", "processes", job->state));
}

static const struct call_ops unary = { .ended = on_unary_ended };

static void signal_process(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	const struct call_target target = job_target(job, sandbox, &unary);
	struct command_selector which;
	struct error err;
	int signal;

	if (process_read_selector(body, &which, &err) < 0 ||
	    process_read_signal(body, &signal, &err) < 0 ||
	    call_signal(&target, which, signal, &err) < 0)
		job_fail_with(job, &err);
}

static void resize_terminal(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	const struct call_target target = job_target(job, sandbox, &unary);
	struct command_selector which;
	struct terminal_size size;
	struct error err;

	if (process_read_selector(body, &which, &err) < 0 ||
	    process_read_size(body, &size, &err) < 0 || call_resize(&target, which, size, &err) < 0)
		job_fail_with(job, &err);
}

static json_t *optional_text(const char *text)
{
	return text ? json_text(span_of(text)) : NULL;
}

static json_t *describe_env(const struct strv *env)
{
	json_t *object = json_object();

	for (size_t i = 0; i < env->count; i++) {
		struct span value = span_of(env->items[i]), name;

		if (span_take_until(&value, '=', &name)) {
			AUTO_JSON json_t *key = json_text(name);

			json_object_set_new(object, json_string_value(key), json_text(value));
		}
	}
	return object;
}

static void on_listed(void *owner, const struct process_entry *entry)
{
	struct e2b_job *job = owner;
	json_t *args = json_array();

	for (size_t i = 1; i < entry->argv.count; i++)
		json_array_append_new(args, optional_text(entry->argv.items[i]));
	json_array_append_new(
		job->state,
		json_pack("{s:i, s:o*, s:{s:o*, s:o, s:o, s:o*}}", "pid", (int)entry->pid, "tag",
	                  optional_text(entry->tag), "config", "cmd",
	                  optional_text(entry->argv.count ? entry->argv.items[0] : NULL), "args",
	                  args, "envs", describe_env(&entry->env), "cwd",
	                  optional_text(entry->cwd)));
}

static void free_json(void *state)
{
	json_decref(state);
}

static void list_processes(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	static const struct call_ops ops = { .process = on_listed, .ended = on_unary_ended };
	const struct call_target target = job_target(job, sandbox, &ops);
	struct error err;

	job->state = json_array();
	job->free_state = free_json;
	if (call_list_commands(&target, &err) < 0)
		job_fail_with(job, &err);
}

const struct route e2b_process_routes[] = {
	{ ENVD, "POST", "/process.Process/Start", start_process, DIALECT_RPC_STREAM, 2 * MIB },
	{ ENVD, "POST", "/process.Process/Connect", connect_to_process, DIALECT_RPC_STREAM, MIB },
	{ ENVD, "POST", "/process.Process/SendInput", process_send_input, DIALECT_RPC,
	  PROCESS_INPUT_MAX },
	{ ENVD, "POST", "/process.Process/StreamInput", process_stream_input, DIALECT_RPC_STREAM },
	{ ENVD, "POST", "/process.Process/CloseStdin", process_close_stdin, DIALECT_RPC, MIB },
	{ ENVD, "POST", "/process.Process/Update", resize_terminal, DIALECT_RPC, MIB },
	{ ENVD, "POST", "/process.Process/SendSignal", signal_process, DIALECT_RPC, MIB },
	{ ENVD, "POST", "/process.Process/List", list_processes, DIALECT_RPC, MIB },
	{ 0 },
};
