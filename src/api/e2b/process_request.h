/* Reads the messages of envd's process service. Results borrow from the JSON. */
#pragma once

#include "api/e2b/job.h"
#include "sandbox/call_command.h"

/* Connect-Timeout-Ms, or UNLIMITED. */
int process_read_timeout(const struct e2b_job *job, uint64_t *out_ms, struct error *err);
/* How long a stream may be quiet, by Keepalive-Ping-Interval. */
uint64_t process_keepalive_ms(const struct e2b_job *job);
/* All of a Start but its timeout. The lists are the caller's to free, even after a failure. */
int process_read_spec(json_t *message, struct command_spec *spec, struct error *err);
/* These take the message that has "process", "pty", "signal" or "input" in it. */
int process_read_selector(json_t *message, struct command_selector *out, struct error *err);
int process_read_size(json_t *message, struct terminal_size *out, struct error *err);
int process_read_signal(json_t *message, int *out, struct error *err);
int process_read_input(json_t *message, struct buf *out, bool *to_terminal, struct error *err);

/* Ends a job whose call has failed. */
void process_fail(struct e2b_job *job, const struct call_end *end);

/* In process_input.c. */
#define PROCESS_INPUT_MAX (16 * MIB)
job_handler process_send_input, process_stream_input, process_close_stdin;
