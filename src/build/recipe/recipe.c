#include "build/recipe/recipe.h"

#include "base/alloc.h"

void recipe_done(struct recipe *recipe)
{
	for (size_t i = 0; i < recipe->count; i++) {
		struct step *step = &recipe->steps[i];

		free(step->place);
		free(step->text);
		strv_done(&step->args);
		free(step->from);
		free(step->owner);
		free(step->mode);
		free(step->files_hash);
		free(step->user);
		free(step->platform);
	}
	free(recipe->steps);
	free(recipe->start_command);
	free(recipe->ready_command);
	*recipe = (struct recipe){ 0 };
}

struct step *recipe_add(struct recipe *recipe, char *place, struct span text, struct error *err)
{
	if (recipe->count == RECIPE_STEPS_MAX) {
		error_set(err, -E2BIG, "a build has at most %d steps; join some", RECIPE_STEPS_MAX);
		free(place);
		return NULL;
	}
	APPEND(recipe->steps, recipe->count) =
		(struct step){ .place = place, .text = span_dup(text) };
	return &recipe->steps[recipe->count - 1];
}
