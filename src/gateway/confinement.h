/* What the gateway gives up before it reads a byte from outside. */
#pragma once

#include "base/error.h"

/* Afterwards it can write no file, and read only the system's. There must be no other thread. */
int gateway_confine(struct error *err);
