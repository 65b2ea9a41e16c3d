/* The steps within one stage, for plan.c. */
#pragma once

#include "build/recipe/plan.h"

/* What words mean at a step. */
struct scope {
	char escape;
	const struct strv *build_args;
	const struct strv *globals; /* from the ARGs before the first FROM */
	bool is_e2b;
};

/* A `text` of NULL gives NULL. */
int scope_expand(const struct scope *scope, const struct strv *variables, const char *text,
                 char **out, struct error *err);
/* Applies an ARG. */
int scope_declare(const struct scope *scope, const struct step *step, struct strv *variables,
                  struct error *err);

/* Takes over the settings of an image, which may be a zeroed record, or of another stage. */
void stage_inherit_image(struct stage *stage, const struct template_record *image);
void stage_inherit(struct stage *stage, const struct stage *parent);
/* Adds the action for a step. `from` is what the step's --from names. */
int stage_apply(struct stage *stage, const struct scope *scope, const struct step *step,
                size_t from, struct error *err);
void stage_done(struct stage *stage);
