/* Calls on a sandbox's files. */
#pragma once

#include "sandbox/call.h"

int call_read_file(const struct call_target *target, const char *path, struct error *err);
/* Follow with call_send() and call_send_end(). */
int call_write_file(const struct call_target *target, const char *path, struct error *err);
