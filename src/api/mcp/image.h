/* A model's API refuses a broken image, and from then on the whole conversation that holds it. */
#pragma once

#include "base/span.h"

/* Of bytes. Models take no more than 5M of base64. */
#define IMAGE_MAX (15 * MIB / 4)

/* Do these first bytes suggest one? */
bool image_may_begin(struct span bytes);
/* NULL unless it also ends as that type does, and is small enough. It is not decoded. */
const char *image_type(struct span bytes);
