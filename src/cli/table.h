/* Results on stdout: a table for people, or JSON. Control bytes in a cell are shown escaped. */
#pragma once

#include "base/json.h"

struct column {
	const char *key, *title;
};

/* The columns end with a zeroed one. With no rows, nothing is printed. */
void table_print(const struct column *columns, const json_t *rows);
void print_json(const json_t *value);
/* Is that descriptor a terminal whose user has not said NO_COLOR? */
bool takes_colour(int fd);
/* Fails if any of it was lost. */
int flush_results(struct error *err);
