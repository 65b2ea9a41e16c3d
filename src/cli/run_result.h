/* How a run ended: as an exit code, in words on stderr, and as the JSON of `--report`. */
#pragma once

#include "cli/options.h"
#include "isolation/isolation.h"

struct run_result {
	bool has_status;
	int status;           /* as wait() gives it */
	struct error failure; /* hutch's own, or the command's failure to start */
	bool exec_failed;
	bool output_lost;
	enum limit ended_by; /* the limit for which hutch ended the run, or LIMIT_COUNT */
	struct usage usage;
	json_t *blocked, *findings; /* may be NULL */
	json_t *review;             /* the same */
	uint64_t started_unix_ms, wall_us, cpu_us, largest_process;
};

int run_result_exit_code(const struct run_result *result);
/* Says nothing if all went well. */
void run_result_explain(const struct run_result *result, const struct limits *limits);

/* `protections` is NULL if no sandbox could be set up. */
int run_report_write(int fd, const struct run_result *result, const struct limits *limits,
                     const struct protections *protections, struct error *err);
/* For --learn: the smallest policy that allows these destinations. */
int run_learned_write(int fd, const struct strv *reached, struct error *err);
