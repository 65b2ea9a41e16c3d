/* The builds of templates that a fleet's clients ask for. */
#pragma once

#include "sandbox/sandbox.h"

/* Ends those that are running, and forgets them all. */
void fleet_end_builds(struct fleet *fleet);
