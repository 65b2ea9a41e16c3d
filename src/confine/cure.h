/* Why a host refuses to build the walls, and the narrowest change that would let it. */
#pragma once

#include "base/error.h"

/* Adds the cure to a failed start's error. `at_creation` means that no namespace came to be. */
void cure_suggest(struct error *err, bool at_creation);
