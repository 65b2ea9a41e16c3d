/* envd's process service. */
#include <signal.h>
#include <sys/wait.h>

#include "api/e2b/connect.h"
#include "api/e2b/handlers.h"
#include "base/alloc.h"
#include "base/text.h"
#include "sandbox/call_command.h"

#define KEEPALIVE_DEFAULT_S 90
#define KEEPALIVE_EVENT "\0\0\0\0\x1a{\"event\":{\"keepalive\":{}}}"
#define TAG_MAX 256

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
	uint64_t seconds = KEEPALIVE_DEFAULT_S;

	send_event(job, "start", json_pack("{s:i}", "pid", (int)pid));
	span_to_u64(http_header(http_request(job->exchange), "Keepalive-Ping-Interval"), &seconds);
	job_keep_alive(job, MIN(MAX(seconds, 1), 3600) * 1000, SPAN(KEEPALIVE_EVENT));
}

static void on_output(void *owner, enum call_stream stream, struct span bytes)
{
	AUTO_BUF struct buf text = { 0 };

	buf_format(&text, "{\"event\":{\"data\":{\"%s\":\"",
	           stream == CALL_STDERR ? "stderr" : "stdout");
	text_add_base64(&text, bytes);
	buf_add(&text, SPAN("\"}}}"));
	send_message(owner, buf_span(&text));
}

static json_t *describe_end(const struct call_end *end)
{
	bool exited = WIFEXITED(end->status);
	AUTO_FREE char *status = exited ? xformat("exit status %d", WEXITSTATUS(end->status))
	                                : xformat("signal: %s", strsignal(WTERMSIG(end->status)));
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

static int read_argv(json_t *process, struct strv *argv, struct error *err)
{
	json_t *args = json_object_get(process, "args"), *arg;
	const char *program;
	size_t i;

	if (json_optional_string(process, "cmd", &program, err) < 0 || !program || !*program)
		return error_set(err, -EINVAL, "process.cmd must name a program");
	if (args && !json_is_array(args))
		return error_set(err, -EINVAL, "process.args must be a list");
	strv_add(argv, program);
	json_array_foreach(args, i, arg) {
		if (!json_is_string(arg) || span_has(json_span(arg), '\0'))
			return error_set(err, -EINVAL, "process.args must be strings without NUL");
		strv_add(argv, json_string_value(arg));
	}
	return 0;
}

static int read_spec(const struct http_request *request, json_t *body, struct command_spec *spec,
                     struct error *err)
{
	struct span timeout = http_header(request, "Connect-Timeout-Ms");
	json_t *process = json_object_get(body, "process");
	int r;

	if (json_is_object(json_object_get(body, "pty")) ||
	    json_is_true(json_object_get(body, "stdin")))
		return error_set(
			err, -ENOTSUP,
			"this version of hutch gives commands no terminal and no stdin; write "
			"the input to a file");
	if (timeout.data && !span_to_u64(timeout, &spec->timeout_ms))
		return error_set(err, -EINVAL, "Connect-Timeout-Ms must be a whole number");
	if ((r = read_argv(process, &spec->argv, err)) < 0 ||
	    (r = json_to_env(json_object_get(process, "envs"), "process.envs", &spec->env, err)) <
	            0 ||
	    (r = json_optional_string(process, "cwd", &spec->cwd, err)) < 0 ||
	    (r = json_optional_string(body, "tag", &spec->tag, err)) < 0)
		return r;
	if (span_of(spec->tag).len > TAG_MAX || span_of(spec->cwd).len >= 4096)
		return error_set(err, -EINVAL, "a tag has at most 256 bytes, and a folder 4095");
	return 0;
}

static void start_process(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	static const struct call_ops ops = { on_started, on_output, .ended = on_ended };
	const struct call_target target = job_target(job, sandbox, &ops);
	struct command_spec spec = { .timeout_ms = UNLIMITED };
	struct error err;

	if (read_spec(http_request(job->exchange), body, &spec, &err) < 0 ||
	    call_command(&target, &spec, &err) < 0)
		job_fail_with(job, &err);
	strv_done(&spec.argv);
	strv_done(&spec.env);
}

/* Answers with what the job has gathered. */
static void on_unary_ended(void *owner, const struct call_end *end)
{
	struct e2b_job *job = owner;

	job->call = NULL;
	if (end->failure)
		job_fail_call(job, end);
	else
		job_reply(job, 200, json_pack("{s:O*}", "processes", job->state));
}

static void signal_process(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	static const struct call_ops ops = { .ended = on_unary_ended };
	const struct call_target target = job_target(job, sandbox, &ops);
	json_t *selector = json_object_get(body, "process");
	json_int_t pid = json_integer_value(json_object_get(selector, "pid"));
	struct span name = json_span(json_object_get(body, "signal"));
	int signal = span_is(name, "SIGNAL_SIGKILL")   ? SIGKILL
	             : span_is(name, "SIGNAL_SIGTERM") ? SIGTERM
	                                               : 0;
	struct error err = { -EINVAL,
		             "a pid or tag is required, and SIGNAL_SIGKILL or SIGNAL_SIGTERM" };
	const char *tag;

	if (json_optional_string(selector, "tag", &tag, &err) < 0 || !signal ||
	    (!tag && (pid <= 0 || pid > UINT32_MAX)) ||
	    call_signal(&target, tag, (uint32_t)pid, signal, &err) < 0)
		job_fail_with(job, &err);
}

static json_t *optional_text(const char *text)
{
	return text ? json_text(span_of(text)) : NULL;
}

static void on_listed(void *owner, const struct process_entry *entry)
{
	struct e2b_job *job = owner;
	json_t *args = json_array();

	for (size_t i = 1; i < entry->argv.count; i++)
		json_array_append_new(args, optional_text(entry->argv.items[i]));
	json_array_append_new(
		job->state,
		json_pack("{s:i, s:o*, s:{s:o*, s:o, s:o*}}", "pid", (int)entry->pid, "tag",
	                  optional_text(entry->tag), "config", "cmd",
	                  optional_text(entry->argv.count ? entry->argv.items[0] : NULL), "args",
	                  args, "cwd", optional_text(entry->cwd)));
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
	{ ENVD, "POST", "/process.Process/SendSignal", signal_process, DIALECT_RPC, MIB },
	{ ENVD, "POST", "/process.Process/List", list_processes, DIALECT_RPC, MIB },
	{ 0 },
};
