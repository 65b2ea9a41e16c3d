/* Any text, as a Dockerfile, as listed steps and as .dockerignore: a sound plan, or a refusal. */
#include "build/copy/ignore.h"
#include "build/recipe/plan.h"
#include "fuzz/target.h"

static int find_image(void *context, const char *name, const struct template_record **out,
                      struct error *err)
{
	static const struct template_record image = { .workdir = "relative" };

	*out = &image;
	return 0;
}

static void check_stage(const struct plan *plan, size_t index)
{
	const struct stage *stage = &plan->stages[index];

	REQUIRE(stage->parent == NO_STAGE ||
	        (stage->parent < index && plan->stages[stage->parent].needed));
	for (size_t i = 0; i < stage->action_count; i++) {
		const struct action *action = &stage->actions[i];

		REQUIRE(action->from == NO_STAGE ||
		        (action->from < index && plan->stages[action->from].needed));
		REQUIRE(action->kind == ACTION_NONE ||
		        (action->path[0] == '/' && !strstr(action->path, "/../")));
		REQUIRE((action->kind == ACTION_RUN || action->kind == ACTION_COPY) ==
		        (action->args.count > 0));
	}
}

static void check_recipe(const struct recipe *recipe)
{
	const struct plan_inputs inputs = { &(struct strv){ 0 }, NULL, find_image };
	AUTO_PLAN struct plan plan = { 0 };
	struct error err;

	if (plan_make(recipe, &inputs, &plan, &err) < 0) {
		REQUIRE(strncmp(err.text, recipe->is_e2b ? "step " : "file:", 5) == 0);
		return;
	}
	for (size_t i = 0; i < plan.count; i++)
		if (plan.stages[i].needed)
			check_stage(&plan, i);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span text = { (const char *)data, size };
	AUTO_RECIPE struct recipe dockerfile = { 0 }, listed = { 0 };
	AUTO_STRV struct strv patterns = { 0 };
	struct error err;

	if (recipe_from_dockerfile(text, "file", &(struct strv){ 0 }, &dockerfile, &err) == 0)
		check_recipe(&dockerfile);
	if (recipe_from_json(text, "file", &listed, &err) == 0) {
		check_recipe(&listed);
		recipe_adapt_to_e2b(&listed, true);
		check_recipe(&listed);
	}
	/* What is kept in an ignored folder must not be pruned with it. */
	if (ignore_parse(text, "file", &patterns, &err) == 0 && ignore_matches(&patterns, "src") &&
	    !ignore_matches(&patterns, "src/\xc3\xa9.c"))
		REQUIRE(ignore_may_except(&patterns, "src"));
	return 0;
}
