/* Questions about stored templates, and changes to their names. They run off the event loop. */
#pragma once

#include "api/e2b/template_requests.h"

/* It has copies of all that it needs, since its job and its fleet may go while it runs. */
struct catalog_call {
	struct template_store store;
	struct limits ceiling;
	char *name;     /* the route's first part, or NULL */
	char *query;    /* still escaped */
	json_t *body;   /* may be NULL */
	json_t *builds; /* those of that name that the server remembers, described */

	/* The answer. */
	json_t *reply;
	char *next_token;
};

/* Returns the HTTP status, or a negative errno. */
typedef int catalog_fn(struct catalog_call *call, struct error *err);

catalog_fn catalog_list_all, catalog_list_page, catalog_describe, catalog_describe_with_builds,
	catalog_list_builds, catalog_list_tags, catalog_find_alias;
catalog_fn catalog_assign_tags, catalog_remove_tags, catalog_publish, catalog_delete;
