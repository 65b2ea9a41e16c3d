/* Moving what rename() will not: to another mount, or a folder that an overlay has from below. */
#pragma once

#include "agent/place.h"

/* Copies it beside the destination, renames the copy, and then removes the source. It blocks. */
int relocate(const struct place *from, const struct place *to);
