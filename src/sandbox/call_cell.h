/* Calls on the code interpreter. */
#pragma once

#include "sandbox/call.h"
#include "sandbox/languages.h"

#define CONTEXT_ID_SIZE 40

struct context_entry {
	struct span id, cwd;
	const struct language *language;
};

/* Adds what a kernel is sent for a cell. The code may hold no NUL. */
void cell_request_add(struct buf *out, const struct strv *env, struct span code);
/* Runs a cell in that language's default context, which is made if need be. */
int call_cell(const struct call_target *target, const struct language *language,
              struct span request, struct error *err);
/* `started` says that the context exists. If it does not, the error is -ENOENT. */
int call_cell_in(const struct call_target *target, const char *context, struct span request,
                 struct error *err);

/* Starts the default context's kernel, if it can be a warm one, and runs nothing in it. */
int call_start_python(const struct call_target *target, struct error *err);

/* Fills `id`. The end has the context's folder as its `path`. `cwd` may be NULL. */
int call_create_context(const struct call_target *target, const struct language *language,
                        const char *cwd, char id[CONTEXT_ID_SIZE], struct error *err);
int call_list_contexts(const struct call_target *target, struct error *err);
int call_restart_context(const struct call_target *target, const char *id, struct error *err);
int call_remove_context(const struct call_target *target, const char *id, struct error *err);

/*
 * NULL if the cell ran to its end. Else the name of what went wrong, for which it adds words.
 * `began` says whether the kernel had sent an event.
 */
const char *cell_explain_end(const struct call_end *end, const struct language *language,
                             bool began, struct buf *out);
