#include "api/e2b/process_request.h"

#include <signal.h>

#include "base/text.h"

#define KEEPALIVE_DEFAULT_S 90
#define TAG_MAX 256

/* In protobuf's JSON, null stands for a field that is absent. */
static json_t *member(json_t *object, const char *key)
{
	json_t *value = json_object_get(object, key);

	return json_is_null(value) ? NULL : value;
}

/* There a number may be in quotes, and 0 is left out. */
static bool read_number(json_t *value, uint64_t most, uint64_t *out)
{
	*out = (uint64_t)json_integer_value(value);
	return (!value || json_is_integer(value) ||
	        (json_is_string(value) && span_to_u64(json_span(value), out))) &&
	       *out <= most;
}

uint64_t process_keepalive_ms(const struct e2b_job *job)
{
	uint64_t seconds = KEEPALIVE_DEFAULT_S;

	span_to_u64(http_header(http_request(job->exchange), "Keepalive-Ping-Interval"), &seconds);
	return MIN(MAX(seconds, 1), 3600) * 1000;
}

int process_read_timeout(const struct e2b_job *job, uint64_t *out_ms, struct error *err)
{
	struct span timeout = http_header(http_request(job->exchange), "Connect-Timeout-Ms");

	*out_ms = 0;
	if (timeout.data && !span_to_u64(timeout, out_ms))
		return error_set(err, -EINVAL, "Connect-Timeout-Ms must be a whole number");
	*out_ms = *out_ms ?: UNLIMITED;
	return 0;
}

static int read_argv(json_t *process, struct strv *argv, struct error *err)
{
	json_t *args = member(process, "args"), *arg;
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

int process_read_spec(json_t *message, struct command_spec *spec, struct error *err)
{
	json_t *process = member(message, "process"), *has_stdin = member(message, "stdin");
	int r;

	if (has_stdin && !json_is_boolean(has_stdin))
		return error_set(err, -EINVAL, "stdin must be true or false");
	/* The oldest clients do not have the field, and expect a pipe. */
	spec->has_stdin = !json_is_false(has_stdin);
	spec->has_terminal = member(message, "pty") != NULL;
	if ((spec->has_terminal && (r = process_read_size(message, &spec->size, err)) < 0) ||
	    (r = read_argv(process, &spec->argv, err)) < 0 ||
	    (r = json_to_env(member(process, "envs"), "process.envs", &spec->env, err)) < 0 ||
	    (r = json_optional_string(process, "cwd", &spec->cwd, err)) < 0 ||
	    (r = json_optional_string(message, "tag", &spec->tag, err)) < 0)
		return r;
	if (span_of(spec->tag).len > TAG_MAX || span_of(spec->cwd).len >= 4096)
		return error_set(err, -EINVAL, "a tag has at most 256 bytes, and a folder 4095");
	return 0;
}

int process_read_selector(json_t *message, struct command_selector *out, struct error *err)
{
	json_t *selector = member(message, "process"), *pid = member(selector, "pid");
	uint64_t number;

	if (json_optional_string(selector, "tag", &out->tag, err) < 0 || !pid == !out->tag ||
	    !read_number(pid, UINT32_MAX, &number) || span_of(out->tag).len > TAG_MAX)
		return error_set(err, -EINVAL,
		                 "process must have either a pid or a tag of at most 256 bytes");
	out->pid = (uint32_t)number;
	return 0;
}

int process_read_size(json_t *message, struct terminal_size *out, struct error *err)
{
	json_t *pty = member(message, "pty"), *size = member(pty, "size");
	uint64_t rows, columns;

	if (!json_is_object(pty) || (size && !json_is_object(size)) ||
	    !read_number(member(size, "rows"), UINT16_MAX, &rows) ||
	    !read_number(member(size, "cols"), UINT16_MAX, &columns))
		return error_set(err, -EINVAL, "pty.size must have rows and cols, up to 65535");
	*out = (struct terminal_size){ (uint16_t)rows, (uint16_t)columns };
	return 0;
}

int process_read_signal(json_t *message, int *out, struct error *err)
{
	static const struct {
		const char *name;
		int number;
	} signals[] = { { "SIGNAL_SIGKILL", SIGKILL }, { "SIGNAL_SIGTERM", SIGTERM } };
	json_t *given = member(message, "signal");

	ARRAY_EACH(known, signals) {
		if (span_is(json_span(given), known->name) ||
		    json_integer_value(given) == known->number) {
			*out = known->number;
			return 0;
		}
	}
	return error_set(err, -EINVAL, "signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");
}

int process_read_input(json_t *message, struct buf *out, bool *to_terminal, struct error *err)
{
	json_t *input = member(message, "input");
	json_t *piped = member(input, "stdin"), *typed = member(input, "pty");

	if (!piped == !typed || !json_is_string(piped ?: typed) ||
	    !text_decode_base64(out, json_span(piped ?: typed)))
		return error_set(err, -EINVAL, "input must have either stdin or pty, in base64");
	*to_terminal = typed != NULL;
	return 0;
}

void process_fail(struct e2b_job *job, const struct call_end *end)
{
	if (end->failure == CALL_FAILED && end->error.code == -EPIPE)
		job_fail(job, 412, "%s", end->error.text);
	else
		job_fail_call(job, end);
}
