/* Signed URLs, which let their holder read or write one path in one sandbox. */
#pragma once

#include "api/e2b/route.h"

route_guard signature_guard;
