/* Limits as people write them: 512M, 1.5GiB, 30s, 0.5, none. */
#pragma once

#include "base/error.h"
#include "base/limits.h"
#include "base/span.h"

struct quantity_text {
	char text[32];
};

/* The limit's name, which is also its flag and its policy key. */
const char *limit_name(enum limit limit);
int limit_parse(enum limit limit, struct span text, uint64_t *out, struct error *err);
/* In a form that limit_parse() accepts. */
struct quantity_text limit_format(enum limit limit, uint64_t value);
/* Any number of bytes, such as 100K. */
int size_parse(struct span text, uint64_t *out, struct error *err);
