/* The id range that a state folder's files are stored in. */
#pragma once

#include "confine/ids.h"

/* Finds the ids, and records them in the state folder or checks them against its record. */
int identity_establish(int state_fd, struct ids *out, struct error *err);
