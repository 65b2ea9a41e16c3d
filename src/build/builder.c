/*
 * A build plans, checks its sources, performs each action, and saves a record. Until then it only
 * adds layers that nothing names, and its locks alone keep them. So builds need no lock against
 * each other, and one that is killed has nothing to undo.
 */
#include "build/builder.h"

#include <stdio.h>

#include "base/alloc.h"
#include "build/actions.h"
#include "build/rehearsal.h"
#include "build/session.h"
#include "layers/importer.h"

struct image {
	const char *name; /* as the recipe has it */
	struct template_handle handle;
};

struct progress {
	struct stack stack;
	struct survey *surveys; /* one for each action */
};

struct builder {
	const struct build_request *request;
	struct build_request raised_request;
	struct policy raised_policy;
	struct template_store store;
	struct plan plan;
	struct progress *stages; /* one for each of the plan's */
	struct image *images;
	size_t image_count;
	struct layer *layers;
	size_t layer_count;
};

static void warn(const struct builder *builder, const char *text)
{
	builder->request->events.warning(builder->request->events.owner, text);
}

static const struct template_handle *known_image(const struct builder *builder, const char *name)
{
	for (size_t i = 0; i < builder->image_count; i++)
		if (strcmp(builder->images[i].name, name) == 0)
			return &builder->images[i].handle;
	return NULL;
}

/* The importer runs on the host, so a recipe could use it to get past the build's own rules. */
static int check_registry(const struct builder *builder, const char *name, struct error *err)
{
	const struct network *network = &builder->request->policy->network;
	struct span rest = span_of(name), authority, host, port;
	struct destination to = { .port = 443 };

	/* Docker Hub, or the operator's mirror of it. */
	if (!span_take_until(&rest, '/', &authority) || span_is(authority, "docker.io") ||
	    (!span_has(authority, '.') && !span_has(authority, ':') &&
	     !span_is(authority, "localhost")))
		return 0;
	if (span_take_prefix(&authority, "localhost:") || span_is(authority, "localhost"))
		return error_set(err, -EPERM,
		                 "a recipe cannot pull from localhost; import %s first, with "
		                 "`hutch template import`",
		                 name);
	if (authority_split(authority, &host, &port) && destination_parse_host(host, &to) &&
	    (!port.data || port_parse(port, &to.port)) && network_judge(network, NULL, &to).rule &&
	    (*to.name.text || !network_refuse_address(network, NULL, &to, &to.ip, false)))
		return 0;
	return error_set(err, -EPERM,
	                 "the build may not connect to the registry of %s; add --allow %.*s, or "
	                 "import it first",
	                 name, SPAN_SHOWN(authority));
}

static int pull_for_operator(struct builder *builder, const char *name, struct template_handle *out,
                             struct error *err)
{
	int r;

	if ((r = check_registry(builder, name, err)) < 0 ||
	    (r = importer_run(builder->request->policy->context->state, name, name, err)) < 0)
		return r;
	return template_open(&builder->store, name, out, err);
}

/*
 * It gets no name, so the registry is asked each time, and checks the login each time. The cache
 * keeps its layers, or a build that fails would have to download them again.
 */
static int pull_for_client(struct builder *builder, const char *name, struct template_handle *out,
                           struct error *err)
{
	const struct build_request *request = builder->request;
	AUTO_JSON json_t *network = network_to_json(&request->policy->network);
	const struct client_import import = { name, network, request->client->login, -1,
		                              request->policy->limits.of[LIMIT_DISK] };

	request->events.step(request->events.owner, request->recipe->steps, "pulling");
	int r = importer_fetch(&builder->store, &import, out, err)
	                ?: template_store_fit(&builder->store, request->client->layer_bytes, err);
	for (size_t i = 0; r == 0 && i < out->record.layers.count; i++) {
		AUTO_LAYER struct layer layer = { 0 };

		if ((r = layer_open(&builder->store, out->record.layers.items[i], &layer, err)) ==
		    0)
			r = step_cache_put(&builder->store, layer.id, &layer, err);
	}
	return r;
}

static int open_image(struct builder *builder, const char *name, struct error *err)
{
	const struct build_client *client = builder->request->client;
	AUTO_TEMPLATE struct template_handle handle = { 0 };
	AUTO_FREE char *tagged = NULL;
	int r = template_name_parse(name, &tagged, err);

	if (r < 0)
		return r;
	r = client && client->login ? -ENOENT
	                            : template_open(&builder->store, tagged, &handle, err);
	if (r == -ENOENT && (!client || client->wants_image)) {
		template_done(&handle);
		r = (client ? pull_for_client : pull_for_operator)(builder, tagged, &handle, err);
	}
	if (r == 0)
		APPEND(builder->images, builder->image_count) =
			(struct image){ name, TAKE(handle, (struct template_handle){ 0 }) };
	return r;
}

static int find_image(void *context, const char *name, const struct template_record **out,
                      struct error *err)
{
	struct builder *builder = context;
	int r = known_image(builder, name) ? 0 : open_image(builder, name, err);

	if (r == 0)
		*out = &known_image(builder, name)->record;
	return r;
}

static int blame(const struct action *action, int code, struct error *err)
{
	error_prefix(err, "%s", action->step->place);
	return code;
}

static bool is_root(const char *user)
{
	struct span rest = span_of(user), part;

	while (span_take_item(&rest, ':', &part))
		if (!span_is(part, "root") && !span_is(part, "0"))
			return false;
	return true;
}

static int prepare_stage(struct builder *builder, size_t index, struct error *err)
{
	const struct stage *stage = &builder->plan.stages[index];
	struct survey *surveys = xresize(NULL, stage->action_count + 1, sizeof(*surveys));

	builder->stages[index].surveys = surveys;
	for (size_t i = 0; i < stage->action_count; i++) {
		const struct action *action = &stage->actions[i];

		if (action->kind != ACTION_COPY || action->from != NO_STAGE ||
		    builder->request->client)
			continue;
		int r = survey_take(&builder->request->context, &action->args,
		                    action->step->kind == STEP_ADD, &surveys[i], err);
		if (r < 0)
			return blame(action, r, err);
	}
	return 0;
}

static void say_what_differs(const struct builder *builder)
{
	const struct plan *plan = &builder->plan;

	for (size_t i = 0; i < plan->unused_args.count; i++) {
		AUTO_FREE char *text = xformat("no ARG declares %s, so its --build-arg is not used",
		                               plan->unused_args.items[i]);

		warn(builder, text);
	}
	for (size_t i = 0; builder->store.ids.kind == IDS_SINGLE && i < plan->count; i++)
		for (size_t j = 0; j < plan->stages[i].action_count; j++)
			if (!is_root(plan->stages[i].actions[j].user)) {
				warn(builder,
				     "with one user id, USER and --chown make no difference to "
				     "the steps; for more, install uidmap and add this user to "
				     "/etc/subuid and /etc/subgid");
				return;
			}
}

static void stack_fill(struct stack *stack, const struct strv *ids, const struct strv *paths)
{
	for (size_t i = 0; i < ids->count; i++)
		strv_add(&stack->ids, ids->items[i]);
	for (size_t i = 0; i < paths->count; i++)
		strv_add(&stack->paths, paths->items[i]);
}

static int perform(struct builder *builder, struct progress *progress, const struct action *action,
                   const struct survey *survey, struct error *err)
{
	AUTO_SESSION struct session session = { 0 };
	const struct task task = {
		builder->request,
		&builder->store,
		builder->request->recipe->is_e2b ? &session.action : action,
		&progress->stack,
		action->from == NO_STAGE ? NULL : &builder->stages[action->from].stack,
		survey,
	};
	AUTO_LAYER struct layer layer = { 0 };
	int r = task.action == action ? 0
	                              : session_open(&session, action, &progress->stack.paths, err);

	if (r == 0)
		r = task_perform(&task, &layer, err);
	if (r == -ECHILD && action->step->if_it_fails) {
		warn(builder, action->step->if_it_fails);
		return 0;
	}
	if (r < 0)
		return blame(action, r, err);
	strv_add(&progress->stack.ids, layer.id);
	strv_add(&progress->stack.paths, layer.path);
	APPEND(builder->layers, builder->layer_count) = TAKE(layer, (struct layer){ 0 });
	return 0;
}

static int build_stage(struct builder *builder, size_t index, struct error *err)
{
	const struct build_events *events = &builder->request->events;
	const struct stage *stage = &builder->plan.stages[index];
	struct progress *progress = &builder->stages[index];
	int r = 0;

	if (stage->step->kind == STEP_FROM)
		events->step(events->owner, stage->step, NULL);
	if (stage->image) {
		const struct template_handle *image = known_image(builder, stage->image);

		stack_fill(&progress->stack, &image->record.layers, &image->layer_paths);
	} else if (stage->parent != NO_STAGE) {
		const struct stack *parent = &builder->stages[stage->parent].stack;

		stack_fill(&progress->stack, &parent->ids, &parent->paths);
	}
	for (size_t i = 0; r == 0 && i < stage->action_count; i++) {
		const struct action *action = &stage->actions[i];

		if (action->kind == ACTION_NONE)
			events->step(events->owner, action->step, action->remark);
		else
			r = perform(builder, progress, action, &progress->surveys[i], err);
	}
	return r;
}

static int name_record(struct builder *builder, struct template_record *record, struct error *err)
{
	const struct build_client *client = builder->request->client;
	AUTO_TEMPLATE struct template_handle saved = { 0 };

	if (!client)
		return template_save(&builder->store, builder->request->name, record, err);
	snprintf(record->id, sizeof(record->id), "%s", client->id);
	record->cpu_millis = client->cpu_millis ?: record->cpu_millis;
	record->memory_bytes = client->memory_bytes ?: record->memory_bytes;

	int r = template_save_unnamed(&builder->store, record, &saved, err);
	if (r == 0)
		r = template_set_name(&builder->store, builder->request->name, record->id, err);
	for (size_t i = 0; r == 0 && i < client->more_names.count; i++)
		r = template_set_name(&builder->store, client->more_names.items[i], record->id,
		                      err);
	return r;
}

static int save(struct builder *builder, struct error *err)
{
	struct template_record *record = &builder->plan.stages[builder->plan.target].record;
	struct stack *stack = &builder->stages[builder->plan.target].stack;
	int r = rehearse_start(builder->request, &builder->store, record, &stack->paths, err);

	if (r < 0)
		return r;
	strv_done(&record->layers);
	record->layers = TAKE(stack->ids, (struct strv){ 0 });
	record->source = xstrdup(builder->request->source);
	return name_record(builder, record, err);
}

/* A template's programs never run below its level, even as the base of a build. */
static void raise_level(struct builder *builder)
{
	struct policy *policy = &builder->raised_policy;

	*policy = *builder->request->policy;
	for (size_t i = 0; i < builder->image_count; i++)
		policy->level =
			MAX(policy->level, (enum level)builder->images[i].handle.record.level);
	builder->raised_request = *builder->request;
	builder->raised_request.policy = policy;
	builder->request = &builder->raised_request;
}

static int build(struct builder *builder, struct error *err)
{
	const struct build_request *request = builder->request;
	const struct plan_inputs inputs = { request->build_args, request->target, find_image,
		                            builder };
	const struct plan *plan = &builder->plan;
	int r = plan_make(request->recipe, &inputs, &builder->plan, err);

	if (r < 0)
		return r;
	raise_level(builder);
	builder->stages = xalloc(plan->count * sizeof(*builder->stages));
	for (size_t i = 0; r == 0 && i < plan->count; i++)
		r = prepare_stage(builder, i, err);
	if (r == 0)
		say_what_differs(builder);
	for (size_t i = 0; r == 0 && i < plan->count; i++)
		if (plan->stages[i].needed)
			r = build_stage(builder, i, err);
	return r < 0 ? r : save(builder, err);
}

static void release(struct builder *builder)
{
	for (size_t i = 0; builder->stages && i < builder->plan.count; i++) {
		strv_done(&builder->stages[i].stack.ids);
		strv_done(&builder->stages[i].stack.paths);
		free(builder->stages[i].surveys);
	}
	for (size_t i = 0; i < builder->image_count; i++)
		template_done(&builder->images[i].handle);
	for (size_t i = 0; i < builder->layer_count; i++)
		layer_done(&builder->layers[i]);
	free(builder->stages);
	free(builder->images);
	free(builder->layers);
	plan_done(&builder->plan);
}

static void sweep(const struct builder *builder)
{
	struct error err;

	if (template_store_collect(&builder->store, false, &err) < 0)
		warn(builder, err.text);
}

int build_template(const struct build_request *request, struct error *err)
{
	struct builder builder = { request };
	int r = template_store_open(&builder.store, request->policy->context->state, true, err);

	if (r == 0) {
		builder.store.owner = request->client ? request->client->owner : NULL;
		builder.store.keeps_private = request->client != NULL;
		/* First what killed builds left, as this one may need the room. */
		sweep(&builder);
		r = build(&builder, err);
		release(&builder);
		sweep(&builder);
	}
	template_store_done(&builder.store);
	return r;
}
