/*
 * The stages are laid out first, from the FROM and COPY --from steps alone. Only those that the
 * target needs then have their images looked for and their steps evaluated.
 */
#include "build/recipe/plan.h"

#include <ctype.h>
#include <strings.h>

#include "base/alloc.h"
#include "build/recipe/stage.h"

#if defined(__x86_64__)
#define ARCHITECTURE "amd64"
#elif defined(__aarch64__)
#define ARCHITECTURE "arm64"
#else
#error "Add the name that OCI images have for this architecture."
#endif
#define PLATFORM "linux/" ARCHITECTURE

/* Where a step belongs. */
struct link {
	size_t stage, from;
};

struct planner {
	const struct recipe *recipe;
	const struct plan_inputs *inputs;
	struct plan *plan;
	struct scope scope;
	struct strv globals;
	struct link *links; /* one for each step */
	struct error *err;
};

static size_t find_stage(const struct plan *plan, const char *name)
{
	for (size_t i = 0; i < plan->count; i++)
		if (plan->stages[i].name && strcasecmp(plan->stages[i].name, name) == 0)
			return i;
	return NO_STAGE;
}

static bool is_stage_name(const char *name)
{
	for (const char *at = name; *at; at++)
		if (!isalnum((unsigned char)*at) && !strchr("-_.", *at))
			return false;
	return isalpha((unsigned char)name[0]);
}

static int check_platform(struct planner *planner, const struct step *step)
{
	AUTO_FREE char *platform = NULL;
	int r = scope_expand(&planner->scope, &planner->globals, step->platform, &platform,
	                     planner->err);

	if (r < 0 || !platform || strcmp(platform, PLATFORM) == 0 ||
	    strcmp(platform, ARCHITECTURE) == 0)
		return r;
	return error_set(planner->err, -ENOTSUP,
	                 "FROM --platform=%s is not supported; this host runs " PLATFORM, platform);
}

static int add_stage(struct planner *planner, const struct step *step)
{
	const char *name = step->args.items[1];
	struct plan *plan = planner->plan;
	AUTO_FREE char *image = NULL;
	int r;

	if ((r = check_platform(planner, step)) < 0 ||
	    (r = scope_expand(&planner->scope, &planner->globals, step->args.items[0], &image,
	                      planner->err)) < 0)
		return r;
	if (!image[0])
		return error_set(
			planner->err, -EINVAL,
			"the image's name is empty; only an ARG before the first FROM counts");
	if (name && !is_stage_name(name))
		return error_set(planner->err, -EINVAL,
		                 "a stage's name is a letter, then letters, digits and -_.");
	if (name && find_stage(plan, name) != NO_STAGE)
		return error_set(planner->err, -EINVAL, "another stage is named %s already", name);

	size_t parent = find_stage(plan, image);
	APPEND(plan->stages, plan->count) = (struct stage){
		.step = step,
		.name = name ? xstrdup(name) : NULL,
		.parent = parent,
		.image = parent == NO_STAGE && strcmp(image, "scratch") != 0 ? TAKE_PTR(image)
		                                                             : NULL,
	};
	return 0;
}

static bool is_named_later(const struct recipe *recipe, const struct step *step)
{
	for (const struct step *later = step; later < recipe->steps + recipe->count; later++)
		if (later->kind == STEP_FROM && later->args.count > 1 &&
		    strcasecmp(later->args.items[1], step->from) == 0)
			return true;
	return false;
}

/* Numbers count only the stages that have a FROM. */
static size_t find_numbered(const struct plan *plan, uint64_t number)
{
	for (size_t i = 0; i < plan->count; i++)
		if (plan->stages[i].step->kind == STEP_FROM && number-- == 0)
			return i;
	return NO_STAGE;
}

/* An image that is copied from becomes a stage with no steps, just before the current one. */
static void insert_image_stage(struct planner *planner, size_t at)
{
	const struct step *step = &planner->recipe->steps[at];
	struct plan *plan = planner->plan;
	size_t index = plan->count - 1;
	struct stage current = plan->stages[index];

	APPEND(plan->stages, plan->count) = current;
	plan->stages[index] =
		(struct stage){ .step = step, .parent = NO_STAGE, .image = xstrdup(step->from) };
	for (size_t i = 0; i <= at; i++)
		planner->links[i].stage += planner->links[i].stage == index;
	planner->links[at].from = index;
}

static int link_source(struct planner *planner, size_t at)
{
	const struct step *step = &planner->recipe->steps[at];
	struct link *link = &planner->links[at];
	uint64_t number;
	bool numbered = span_to_u64(span_of(step->from), &number);

	if (strchr(step->from, '$'))
		return error_set(planner->err, -ENOTSUP,
		                 "COPY --from takes no variables; add a stage, FROM %s AS NAME",
		                 step->from);
	link->from = numbered ? find_numbered(planner->plan, number)
	                      : find_stage(planner->plan, step->from);
	if (link->from < link->stage)
		return 0;
	if (numbered || link->from != NO_STAGE || is_named_later(planner->recipe, step))
		return error_set(planner->err, -EINVAL, "COPY --from=%s must name an earlier stage",
		                 step->from);
	insert_image_stage(planner, at);
	return 0;
}

static int lay_out(struct planner *planner, size_t at)
{
	const struct step *step = &planner->recipe->steps[at];
	const struct plan *plan = planner->plan;

	planner->links[at] = (struct link){ NO_STAGE, NO_STAGE };
	if (step->kind == STEP_FROM)
		return add_stage(planner, step);
	if (plan->count == 0 && step->kind == STEP_ARG)
		return scope_declare(&planner->scope, step, &planner->globals, planner->err);
	if (plan->count == 0)
		return error_set(planner->err, -EINVAL, "only ARG may come before the first FROM");
	planner->links[at].stage = plan->count - 1;
	return step->from ? link_source(planner, at) : 0;
}

static int choose_stages(struct planner *planner)
{
	const char *target = planner->inputs->target;
	struct plan *plan = planner->plan;

	if (plan->count == 0)
		return error_set(planner->err, -EINVAL, "%s: no FROM follows",
		                 planner->recipe->steps[planner->recipe->count - 1].place);
	plan->target = target ? find_stage(plan, target) : plan->count - 1;
	if (plan->target == NO_STAGE)
		return error_set(planner->err, -EINVAL,
		                 "--target %s: no stage is so named, by FROM IMAGE AS %s", target,
		                 target);
	plan->stages[plan->target].needed = true;
	for (size_t i = plan->count; i-- > 0;) {
		if (!plan->stages[i].needed)
			continue;
		if (plan->stages[i].parent != NO_STAGE)
			plan->stages[plan->stages[i].parent].needed = true;
		for (size_t at = 0; at < planner->recipe->count; at++)
			if (planner->links[at].stage == i && planner->links[at].from != NO_STAGE)
				plan->stages[planner->links[at].from].needed = true;
	}
	return 0;
}

static int blame(const struct step *step, int code, struct error *err)
{
	error_prefix(err, "%s", step->place);
	return code;
}

static int evaluate(struct planner *planner, size_t index)
{
	const struct template_record scratch = { 0 }, *image = &scratch;
	const struct plan_inputs *inputs = planner->inputs;
	struct stage *stage = &planner->plan->stages[index];
	int r;

	if (stage->image &&
	    (r = inputs->find_image(inputs->context, stage->image, &image, planner->err)) < 0)
		return blame(stage->step, r, planner->err);
	if (stage->parent == NO_STAGE)
		stage_inherit_image(stage, image);
	else
		stage_inherit(stage, &planner->plan->stages[stage->parent]);
	for (size_t at = 0; at < planner->recipe->count; at++) {
		const struct step *step = &planner->recipe->steps[at];
		const struct link *link = &planner->links[at];

		if (link->stage == index &&
		    (r = stage_apply(stage, &planner->scope, step, link->from, planner->err)) < 0)
			return blame(step, r, planner->err);
	}
	return 0;
}

static bool is_declared(const struct recipe *recipe, const char *name)
{
	for (const struct step *step = recipe->steps; step < recipe->steps + recipe->count; step++)
		for (size_t i = 0; step->kind == STEP_ARG && i < step->args.count; i++) {
			const char *word = step->args.items[i];

			if (span_is(span_head(span_of(word), strcspn(word, "=")), name))
				return true;
		}
	return false;
}

static void finish(const struct planner *planner)
{
	const struct strv *given = planner->inputs->build_args;
	const struct recipe *recipe = planner->recipe;
	struct plan *plan = planner->plan;
	struct template_record *record = &plan->stages[plan->target].record;

	for (size_t i = 0; i < given->count; i++) {
		AUTO_FREE char *name = span_dup(
			span_head(span_of(given->items[i]), strcspn(given->items[i], "=")));

		if (!is_declared(recipe, name))
			strv_add(&plan->unused_args, name);
	}
	/* Together, as the base's ready command says nothing of another start command. */
	if (!recipe->start_command && !recipe->ready_command)
		return;
	free(TAKE(record->start_command,
	          recipe->start_command ? xstrdup(recipe->start_command) : NULL));
	free(TAKE(record->ready_command,
	          recipe->ready_command ? xstrdup(recipe->ready_command) : NULL));
}

int plan_make(const struct recipe *recipe, const struct plan_inputs *inputs, struct plan *out,
              struct error *err)
{
	static const char *const presets[] = {
		"BUILDPLATFORM=" PLATFORM, "BUILDOS=linux",
		"BUILDARCH=" ARCHITECTURE, "TARGETPLATFORM=" PLATFORM,
		"TARGETOS=linux",          "TARGETARCH=" ARCHITECTURE,
		"BUILDVARIANT=",           "TARGETVARIANT=",
	};
	AUTO_FREE struct link *links = xresize(NULL, recipe->count, sizeof(*links));
	struct planner planner = { recipe, inputs, out, .links = links, .err = err };
	int r = 0;

	*out = (struct plan){ 0 };
	planner.scope = (struct scope){ recipe->escape, inputs->build_args, &planner.globals,
		                        recipe->is_e2b };
	ARRAY_EACH(preset, presets)
		env_put(&planner.globals, *preset);
	for (size_t at = 0; r == 0 && at < recipe->count; at++)
		if ((r = lay_out(&planner, at)) < 0)
			blame(&recipe->steps[at], r, err);
	if (r == 0)
		r = choose_stages(&planner);
	for (size_t i = 0; r == 0 && i < out->count; i++)
		if (out->stages[i].needed)
			r = evaluate(&planner, i);
	if (r == 0)
		finish(&planner);
	strv_done(&planner.globals);
	return r;
}

void plan_done(struct plan *plan)
{
	for (size_t i = 0; i < plan->count; i++)
		stage_done(&plan->stages[i]);
	free(plan->stages);
	strv_done(&plan->unused_args);
	*plan = (struct plan){ 0 };
}
