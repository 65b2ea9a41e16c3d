/* The query of a list of sandboxes. */
#pragma once

#include "base/json.h"

#define LIST_PAGE_MAX 100

struct list_query {
	json_t *metadata;    /* an object of the pairs that must all be there */
	char *template_name; /* NULL for any */
	bool wants_running, wants_paused;
	bool oldest_first;
	uint64_t started_from_ms;
	uint64_t limit;
	uint64_t last_serial; /* that of the previous page's last sandbox; 0 for the first page */
};

/* Afterwards, even on failure, list_query_done() is due. */
int list_query_parse(struct list_query *out, struct span query, struct error *err);
void list_query_done(struct list_query *query);
#define AUTO_LIST_QUERY CLEANUP(list_query_done)
