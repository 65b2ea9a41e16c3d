/*
 * What differs for an agent that shares the host's namespaces, at the landlock level. It is started
 * as `hutch-agent sharing ABI CALLERS_HOME GUESTS_HOME`, and is a subreaper instead of PID 1.
 * kill(-1) still means "every guest": the walls keep it from any other process.
 */
#pragma once

#include "base/macros.h"
#include "channel/protocol.h"

/* The master of a terminal that, unlike later ones, the guest can also open by its name. */
#define SHARING_TERMINAL_FD (AGENT_FD + 1)

/* False unless these are such arguments, and those walls are there. */
bool sharing_begin(int argc, char **argv);
bool sharing_is_on(void);

/* The rest serve at every level. */

/* For a child that is about to become a guest: puts the agent out of its reach. */
int sharing_leave_agent(void);
/* The master of a new terminal. */
int sharing_open_terminal(void);
/* Where a path that the host has named really is. On the heap. */
char *sharing_locate(const char *path);
