/* A list of owned strings that can serve as argv or envp. A zeroed one is empty. */
#pragma once

#include "base/span.h"

struct strv {
	char **items; /* NULL-terminated, unless the list is empty */
	size_t count;
};

void strv_done(struct strv *list);
/* The same, for strings that may be secret. */
void strv_wipe(struct strv *list);
#define AUTO_STRV CLEANUP(strv_done)

void strv_add(struct strv *list, const char *text);
/* The list takes over `text`. */
void strv_push(struct strv *list, char *text);
bool strv_has(const struct strv *list, const char *text);
void strv_sort(struct strv *list);

/* For lists of NAME=VALUE: sets a variable, in place of any other of that name. */
void env_put(struct strv *env, const char *assignment);
void env_set(struct strv *env, const char *name, const char *value);
void env_merge(struct strv *env, const struct strv *winners);
const char *env_get(const struct strv *env, const char *name);
