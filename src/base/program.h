/* Other programs on the host: the system's helpers, and hutch's own parts. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Runs the program at argv[0] to its end, with no input. Returns its wait status, or -errno. */
int program_run(char *const argv[], bool quiet);
/* Runs a shell command, and keeps its output. Returns as above; it is killed if it takes or says
 * too much. */
int program_capture(const char *command, uint64_t within_ms, struct buf *out, size_t most);
/* The same, but it is killed, with -ECANCELED, once `cancel_fd` can be read. */
int program_capture_unless(int cancel_fd, const char *command, uint64_t within_ms, struct buf *out,
                           size_t most);
/* The folder of hutch's other programs, found from where this one is. On the heap. */
int program_find_libexec(char **out, struct error *err);
/* The exit code that a shell gives for a wait status. */
int program_exit_code(int status);
/* The exit code that a shell gives when exec fails with a negative errno. */
int program_exec_failure_code(int code);
