/* Calls on the code interpreter. */
#pragma once

#include "sandbox/call.h"

/* Runs a cell in the default Python context. `request` is JSON, for the kernel. */
int call_python(const struct call_target *target, struct span request, struct error *err);
