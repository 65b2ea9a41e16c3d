/* What the handlers of templates and of their builds share. */
#pragma once

#include "api/e2b/route.h"
#include "base/worker.h"
#include "sandbox/builds.h"

#define TEMPLATE_PAGE_MAX 100

/* Disk work for templates goes to this one thread. */
int template_worker_submit(struct job *work, struct error *err);

/* Refuses a member that is not null, and not among `known`, which ends with NULL. */
int template_check_members(json_t *body, const char *const *known, struct error *err);
/* Adds the stored name for a tag, which may be given as TAG or as NAME:TAG. */
int template_add_tag(struct span name, const char *text, struct strv *names, struct error *err);
/* The same for each in a list, which may be NULL. */
int template_add_tags(struct span name, const json_t *tags, struct strv *names, struct error *err);
/* A stored name's tag, as clients call it. Borrows from the name. */
const char *template_tag_of(const char *name);
json_t *template_describe_tags(const struct strv *names);
/* Leaves `out` alone if the query does not have it. */
int template_query_number(struct span query, const char *name, uint64_t *out, struct error *err);
/* `limit`, from 1 to TEMPLATE_PAGE_MAX, which is also the default. */
int template_query_limit(struct span query, uint64_t *out, struct error *err);

const char *template_status_of(enum build_state state);
/* A TemplateBuild. Its limits are what a sandbox would get under that ceiling. */
json_t *template_describe_build(const struct build_info *info, const struct limits *ceiling);
