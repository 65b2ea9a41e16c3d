#include "cli/run_result.h"

#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/program.h"
#include "isolation/report.h"
#include "policy/quantity.h"

#define REPORT_FORMAT 1
#define BLOCKED_SAID 10
#define FINDINGS_SAID 20

int run_result_exit_code(const struct run_result *result)
{
	if (result->ended_by == LIMIT_TIMEOUT)
		return EXIT_TIMEOUT;
	if (result->exec_failed)
		return program_exec_failure_code(result->failure.code);
	if (result->failure.code || !result->has_status || (result->output_lost && !result->status))
		return EXIT_HUTCH_FAILED;
	return program_exit_code(result->status);
}

/* A limit that a command got past by itself did not stop it. */
static enum limit stopped_by(const struct run_result *result)
{
	if (result->ended_by != LIMIT_COUNT || (result->has_status && result->status == 0))
		return result->ended_by;
	return usage_new_hit(&(struct usage){ 0 }, &result->usage);
}

static bool was_hit(const struct run_result *result, enum limit limit)
{
	return result->usage.hits[limit] > 0 || result->ended_by == limit;
}

void run_result_explain(const struct run_result *result, const struct limits *limits)
{
	size_t count = json_array_size(result->blocked);

	for (size_t i = 0; i < MIN(count, BLOCKED_SAID); i++)
		egress_explain(json_array_get(result->blocked, i), NULL);
	if (count > BLOCKED_SAID)
		log_line("more was blocked; --report or --audit lists it");
	count = json_array_size(result->findings);
	for (size_t i = 0; i < MIN(count, FINDINGS_SAID); i++)
		log_line("%s", json_get_string(json_array_get(result->findings, i), "message"));
	if (count > FINDINGS_SAID)
		log_line("%zu more were found in the project; --report lists them",
		         count - FINDINGS_SAID);
	if (result->failure.code)
		log_line("%s", result->failure.text);
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (was_hit(result, limit))
			log_line("%s the %s limit (%s); raise it with --%s",
			         limit == stopped_by(result) ? "stopped by"
			                                     : "the command ran into",
			         limit_name(limit), limit_format(limit, limits->of[limit]).text,
			         limit_name(limit));
}

static json_t *seconds(uint64_t microseconds)
{
	return json_real((double)microseconds / 1e6);
}

int run_report_write(int fd, const struct run_result *result, const struct limits *limits,
                     const struct protections *protections, struct error *err)
{
	bool signalled = result->has_status && WIFSIGNALED(result->status);
	enum limit cause = stopped_by(result);
	json_t *hits = json_array();
	AUTO_BUF struct buf text = { 0 };

	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (was_hit(result, limit))
			json_array_append_new(hits, json_string(limit_name(limit)));

	/* clang-format off */
	AUTO_JSON json_t *report = json_pack(
		"{s:i, s:i, s:o?, s:s?, s:o, s:o?, s:s, s:o, s:o, s:I, s:o?, s:o, s:o, s:O?}",
		"version", REPORT_FORMAT,
		"exit_code", run_result_exit_code(result),
		"signal", signalled ? json_integer(WTERMSIG(result->status)) : NULL,
		"stopped_by", cause == LIMIT_COUNT ? NULL : limit_name(cause),
		"limits_hit", hits,
		"error", result->failure.code ? json_text(span_of(result->failure.text)) : NULL,
		"started_at", clock_format(result->started_unix_ms).text,
		"wall_seconds", seconds(result->wall_us),
		"cpu_seconds", seconds(MAX(result->cpu_us, result->usage.cpu_ms * 1000)),
		"peak_memory_bytes", (json_int_t)MAX(result->usage.peak_memory, result->largest_process),
		"protections", protections ? protections_to_json(protections, limits) : NULL,
		"blocked_connections", json_incref(result->blocked) ?: json_array(),
		"project_findings", json_incref(result->findings) ?: json_array(),
		"review", result->review);
	/* clang-format on */
	json_add(&text, report);
	buf_add_u8(&text, '\n');

	/* Under --rw the guest may have written here too. */
	if (!(fcntl(fd, F_GETFL) & O_APPEND) && ftruncate(fd, 0) < 0 && errno != EINVAL)
		return error_errno(err, "cannot write the report");
	int r = fd_write_all(fd, buf_span(&text));
	return r < 0 ? error_sys(err, r, "cannot write the report") : 0;
}

int run_learned_write(int fd, const struct strv *reached, struct error *err)
{
	AUTO_STRV struct strv sorted = { 0 };
	AUTO_BUF struct buf text = { 0 };

	for (size_t i = 0; i < reached->count; i++)
		if (!strv_has(&sorted, reached->items[i]))
			strv_add(&sorted, reached->items[i]);
	strv_sort(&sorted);
	buf_add(&text, SPAN("{\n  \"version\": 1,\n  \"allow\": ["));
	for (size_t i = 0; i < sorted.count; i++) {
		buf_format(&text, "%s\n    ", i ? "," : "");
		json_add_quoted(&text, span_of(sorted.items[i]));
	}
	buf_add(&text, SPAN("\n  ]\n}\n"));

	int r = fd_write_all(fd, buf_span(&text));
	return r < 0 ? error_sys(err, r, "cannot write what --learn learned") : 0;
}
