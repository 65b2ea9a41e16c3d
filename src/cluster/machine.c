/*
 * A machine here is our hold on a Sandbox, whichever pod that has at the time. It connects when the
 * cluster says that there is one, and again whenever the link breaks or the pod is replaced. A
 * channel that is asked for meanwhile waits. Only a new sandbox's machine can fail.
 */
#include "base/alloc.h"
#include "base/fd.h"
#include "cluster/about.h"
#include "cluster/settings.h"
#include "cluster/tether.h"

#define FIRST_PAUSE_MS 50
#define PAUSE_MAX_MS 2000
#define ANSWER_WITHIN_MS 5000
#define END_WITHIN_MS 15000
/* An agent that turns every channel away must not make us spin. */
#define CHANNELS_APART_MS 100

struct pod_machine {
	struct machine base;
	struct list link;
	struct pod_level *level;
	char *id;
	const struct machine_events *events;
	void *owner;
	struct limits limits;
	struct egress_link *egress;

	/* Until a new sandbox has been connected to. */
	json_t *template;
	struct kube_call *creating;
	char *claim; /* or NULL */

	char *name; /* of its Sandbox; NULL until its claim has one */
	json_t *about;
	struct guest_defaults defaults;

	json_t *pod; /* as it was when last dialled */
	struct tether *tether;
	bool is_up;
	int channel_fd; /* the agent's end, while it waits for the tether */
	uint64_t pause_ms;
	struct timer look, join, answer;
	struct measures measures;
	uint64_t earlier_hits[LIMIT_COUNT]; /* in its earlier pods */
	struct error trouble;

	bool is_ending, is_left, is_cull_due;
	struct error failure;
	struct timer end;
};

static struct pod_machine *pod_machine_of(struct machine *machine)
{
	return CONTAINER_OF(machine, struct pod_machine, base);
}

static void untether(struct pod_machine *machine)
{
	tether_free(TAKE_PTR(machine->tether));
	machine->is_up = false;
	machine->base.trouble = machine->trouble.text;
}

static void machine_free(struct pod_machine *machine)
{
	list_remove(&machine->link);
	untether(machine);
	egress_detach(machine->egress);
	timer_stop(&machine->look);
	timer_stop(&machine->join);
	timer_stop(&machine->answer);
	timer_stop(&machine->end);
	fd_close(&machine->channel_fd);
	json_decref(machine->template);
	json_decref(machine->about);
	defaults_done(&machine->defaults);
	free(machine->id);
	free(machine->claim);
	free(machine->name);
	json_decref(machine->pod);
	free(machine);
}

/* Not while its resource is being made, which might then come after its deletion. */
static void on_end(struct timer *timer)
{
	struct pod_machine *machine = CONTAINER_OF(timer, struct pod_machine, end);
	const struct machine_events *events = machine->events;
	void *owner = machine->owner;

	if (machine->creating)
		return;
	if (!machine->is_left)
		events->stopped(owner, machine->failure.code ? &machine->failure : NULL);
	machine_free(machine);
	events->removed(owner);
}

static void end_after(struct pod_machine *machine, uint64_t delay_ms)
{
	machine->is_ending = true;
	timer_stop(&machine->look);
	timer_start(&machine->end, delay_ms, on_end);
}

static void fail(struct pod_machine *machine, const struct error *err)
{
	machine->failure = *err;
	end_after(machine, 0);
}

static void on_look(struct timer *timer);

static void note_trouble(struct pod_machine *machine, const char *what, const char *why)
{
	error_format(&machine->trouble, -EIO, false, "%s%s%s", what, *why ? ": " : "", why);
}

static void on_lost(void *owner, const struct error *err)
{
	struct pod_machine *machine = owner;

	note_trouble(machine,
	             machine->is_up ? "the connection to its pod was lost"
	                            : "the server cannot connect to its pod",
	             err->text);
	untether(machine);
	if (machine->is_ending)
		end_after(machine, 0);
	else if (machine->template && err->code == -EPERM)
		fail(machine, &machine->trouble);
	else
		timer_start(&machine->look, machine->pause_ms, on_look);
	machine->pause_ms = MIN(machine->pause_ms + machine->pause_ms / 16, PAUSE_MAX_MS);
}

static void on_answer_due(struct timer *timer)
{
	struct pod_machine *machine = CONTAINER_OF(timer, struct pod_machine, answer);
	struct usage usage = { .peak_memory = machine->measures.peak_memory,
		               .disk_full = machine->measures.disk_full,
		               .stuck = (enum limit)machine->measures.stuck };

	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		usage.hits[limit] = machine->earlier_hits[limit] + machine->measures.hits[limit];
	if (!machine->is_ending)
		machine->events->measured(machine->owner, &usage);
}

static void on_measured(void *owner, const struct measures *measures, bool is_fresh)
{
	struct pod_machine *machine = owner;

	machine->measures = *measures;
	if (is_fresh || !timer_active(&machine->answer))
		timer_start(&machine->answer, is_fresh ? 0 : ANSWER_WITHIN_MS, on_answer_due);
}

static void on_join(struct timer *timer)
{
	struct pod_machine *machine = CONTAINER_OF(timer, struct pod_machine, join);

	if (machine->is_up && machine->channel_fd >= 0)
		tether_join_channel(machine->tether, TAKE_FD(machine->channel_fd));
}

static int pod_connect(struct machine *base, struct error *err)
{
	struct pod_machine *machine = pod_machine_of(base);
	int ours, r;

	fd_close(&machine->channel_fd);
	if ((r = socket_pair(SOCK_STREAM, &ours, &machine->channel_fd)) < 0)
		return error_sys(err, r, "cannot make a channel");
	timer_start(&machine->join, CHANNELS_APART_MS, on_join);
	return ours;
}

static void take_about(struct pod_machine *machine, json_t *about)
{
	machine->about = about;
	about_to_defaults(about, machine->level->base.egress, &machine->defaults);
	machine->base.defaults = &machine->defaults;
	machine->base.protections = level_protections(machine->level, about);
}

static void on_ready(void *owner, struct span image)
{
	struct pod_machine *machine = owner;
	AUTO_JSON json_t *template = TAKE_PTR(machine->template);
	struct error err;

	machine->is_up = true;
	machine->base.trouble = NULL;
	machine->pause_ms = FIRST_PAUSE_MS;
	if (machine->is_cull_due)
		tether_tell(machine->tether, ORDER_CULL);
	if (machine->is_ending)
		return;
	tether_tell(machine->tether, ORDER_MEASURE);
	if (template) {
		int fd = pod_connect(&machine->base, &err);

		take_about(machine, about_new(template, image));
		if (fd < 0)
			fail(machine, &err);
		else
			machine->events->connected(machine->owner, fd);
	} else if (field_number(image, POD_IS_FRESH, 0)) {
		machine->events->renewed(machine->owner);
	}
	on_join(&machine->join);
}

static void forget_pod(struct pod_machine *machine)
{
	untether(machine);
	json_decref(TAKE_PTR(machine->pod));
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		machine->earlier_hits[limit] += machine->measures.hits[limit];
	machine->measures = (struct measures){ .stuck = LIMIT_COUNT };
	machine->pause_ms = FIRST_PAUSE_MS;
}

/* NULL, with the trouble noted, if it has none that could be connected to. */
static json_t *find_pod(struct pod_machine *machine, bool *is_hopeless)
{
	const struct cluster *cluster = machine->level->cluster;
	json_t *claim = machine->claim ? mirror_get(cluster->claims, machine->claim) : NULL;

	if (*kube_text(claim, "sandbox"))
		free(TAKE(machine->name, xstrdup(kube_text(claim, "sandbox"))));

	json_t *sandbox = mirror_get(cluster->sandboxes, machine->name);
	json_t *pod = mirror_get(cluster->pods, machine->name);
	const char *obstacle = kube_text(sandbox ?: claim, "obstacle");
	if (!sandbox || strcmp(kube_text(pod, "owner"), kube_text(sandbox, "uid")) != 0) {
		note_trouble(machine, "it has no pod at present", obstacle);
		*is_hopeless = strstr(obstacle, "forbidden") || strstr(obstacle, "is invalid");
		return NULL;
	}
	*is_hopeless = settings_flag(pod, "hopeless");
	if (!*is_hopeless && *kube_text(pod, "ip") && *kube_text(pod, "key"))
		return pod;
	note_trouble(machine, *is_hopeless ? "its pod cannot run" : "its pod is starting",
	             kube_text(pod, "trouble"));
	return NULL;
}

static void tie(struct pod_machine *machine)
{
	static const struct tether_ops ops = { on_ready, on_measured, on_lost };
	struct error err;

	machine->tether =
		tether_new(&(struct tether_spec){ machine->level, machine->id, &machine->limits,
	                                          machine->egress, machine->pod,
	                                          machine->template != NULL, &ops, machine },
	                   &err);
	if (!machine->tether)
		on_lost(machine, &err);
}

static void on_look(struct timer *timer)
{
	struct pod_machine *machine = CONTAINER_OF(timer, struct pod_machine, look);
	bool is_hopeless;
	json_t *pod = find_pod(machine, &is_hopeless);

	/* Our own deletion may show before it is answered, and the stop that follows needs the pod.
	 */
	if (!pod && !machine->template &&
	    json_object_get(machine->level->cluster->doomed, machine->id))
		return;
	if (machine->pod && strcmp(kube_text(machine->pod, "uid"), kube_text(pod, "uid")) != 0)
		forget_pod(machine);
	if (is_hopeless && machine->template)
		fail(machine, &machine->trouble);
	if (!pod || machine->tether)
		return;
	if (!machine->pod)
		note_trouble(machine, "its pod is starting", "");
	json_decref(TAKE(machine->pod, json_incref(pod)));
	tie(machine);
}

void machines_look_again(struct cluster *cluster, const char *name)
{
	LIST_EACH(link, &cluster->machines) {
		struct pod_machine *machine = CONTAINER_OF(link, struct pod_machine, link);

		if (!machine->is_ending && (strcmp(machine->name ?: "", name) == 0 ||
		                            strcmp(machine->claim ?: "", name) == 0))
			timer_start(&machine->look, 0, on_look);
	}
}

void machines_describe(struct cluster *cluster, const char *id, const char **name, json_t **about)
{
	LIST_EACH(link, &cluster->machines) {
		struct pod_machine *machine = CONTAINER_OF(link, struct pod_machine, link);

		if (strcmp(machine->id, id) == 0) {
			*name = machine->name;
			*about = machine->about;
		}
	}
}

static int machine_new(struct isolation *isolation, const struct machine_spec *spec,
                       struct pod_machine **out, struct error *err)
{
	struct egress_link *egress =
		egress_attach_remote(isolation->egress, spec->id, spec->client_rules);

	if (!egress)
		return error_errno(err, "cannot make a socket for the sandbox's network");

	struct pod_machine *machine = *out = NEW(struct pod_machine);
	*machine = (struct pod_machine){
		.base = { isolation, .trouble = machine->trouble.text },
		.level = CONTAINER_OF(isolation, struct pod_level, base),
		.id = xstrdup(spec->id),
		.events = spec->events,
		.owner = spec->owner,
		.limits = spec->limits,
		.egress = egress,
		.channel_fd = -1,
		.pause_ms = FIRST_PAUSE_MS,
		.measures.stuck = LIMIT_COUNT,
	};
	list_append(&machine->level->cluster->machines, &machine->link);
	timer_start(&machine->look, 0, on_look);
	return 0;
}

static void on_created(void *owner, json_t *object, const struct error *err)
{
	struct pod_machine *machine = owner;

	machine->creating = NULL;
	if (err && err->code != -EEXIST)
		fail(machine, err);
	else if (machine->is_ending && !timer_active(&machine->end))
		end_after(machine, 0);
}

static void create(struct pod_machine *machine)
{
	struct cluster *cluster = machine->level->cluster;
	AUTO_JSON json_t *blueprint = blueprint_of(cluster, machine->template, &machine->limits);
	AUTO_FREE char *pool = pool_name(cluster, machine->template, blueprint);
	bool has_pool = cluster->pools && mirror_get(cluster->pools, pool);
	char *name = *(has_pool ? &machine->claim : &machine->name) =
		cluster_name_for(cluster, machine->id);
	json_t *metadata = cluster_metadata(cluster, name);
	json_t *spec = json_pack("{s:o, s:s}", "shutdownTime",
	                         cluster_time(clock_unix_ms() + UNRECORDED_FOR_MS),
	                         "shutdownPolicy", "Delete");

	json_object_update_new(
		json_object_get(metadata, "labels"),
		json_pack("{s:s, s:s}", LABEL_ID, machine->id, LABEL_SCOPE, machine->level->scope));
	if (has_pool)
		spec = json_pack("{s:{s:s}, s:o}", "warmPoolRef", "name", pool, "lifecycle", spec);
	else
		json_object_update(spec, blueprint);

	AUTO_JSON json_t *object = json_pack("{s:o, s:o}", "metadata", metadata, "spec", spec);
	machine->creating = kube_send(
		cluster->kube,
		&(struct kube_request){ KUBE_CREATE, has_pool ? &kind_claim : &kind_sandbox,
	                                .body = object, .done = on_created, .owner = machine });
}

static int pod_start(struct isolation *isolation, const struct machine_spec *spec,
                     struct machine **out, struct error *err)
{
	struct pod_machine *machine;

	if (machine_new(isolation, spec, &machine, err) < 0)
		return err->code;
	machine->template =
		settings_find_template(machine->level->cluster->settings, spec->template->name);
	create(machine);
	*out = &machine->base;
	return 0;
}

static int pod_adopt(struct isolation *isolation, const struct machine_spec *spec,
                     struct machine **out, struct error *err)
{
	json_t *sandbox =
		records_find(CONTAINER_OF(isolation, struct pod_level, base)->cluster, spec->id);
	AUTO_JSON json_t *about = NULL;
	struct pod_machine *machine;

	if (about_parse(kube_text(sandbox, "about"), &about, err) < 0 ||
	    machine_new(isolation, spec, &machine, err) < 0)
		return err->code;
	machine->name = xstrdup(kube_text(sandbox, "name"));
	take_about(machine, TAKE_PTR(about));
	*out = &machine->base;
	return 0;
}

static void pod_stop(struct machine *base)
{
	struct pod_machine *machine = pod_machine_of(base);

	if (machine->is_ending)
		return;
	if (machine->is_up)
		tether_tell(machine->tether, ORDER_CULL);
	/* A server that has only just heard of the sandbox is still connecting. */
	machine->is_cull_due = !machine->is_up && machine->pod && !machine->template;
	end_after(machine, machine->is_up || machine->is_cull_due ? END_WITHIN_MS : 0);
	if (machine->is_cull_due && !machine->tether)
		tie(machine);
}

static void pod_leave(struct machine *base)
{
	pod_machine_of(base)->is_left = true;
	end_after(pod_machine_of(base), 0);
}

static void pod_measure(struct machine *base, bool closely)
{
	struct pod_machine *machine = pod_machine_of(base);

	if (machine->is_up)
		tether_tell(machine->tether, closely ? ORDER_MEASURE_CLOSELY : ORDER_MEASURE);
	if (!timer_active(&machine->answer))
		timer_start(&machine->answer, machine->is_up ? ANSWER_WITHIN_MS : 0, on_answer_due);
}

/* It cannot wait for an answer, so it gives the last, and asks for the next. */
static void pod_gauge(struct machine *base, struct gauges *out)
{
	struct pod_machine *machine = pod_machine_of(base);
	const struct measures *last = &machine->measures;

	*out = (struct gauges){ last->cpu_ms, last->memory_bytes, last->cache_bytes,
		                last->disk_bytes };
	if (machine->is_up)
		tether_tell(machine->tether, ORDER_MEASURE);
}

void cluster_follow_rules(struct machine *base, json_t *client_rules)
{
	egress_set_rules(pod_machine_of(base)->egress, client_rules);
}

/* Other servers hear of them a moment later, so the pod's connections come here from now on. */
static void pod_set_rules(struct machine *base, json_t *client_rules)
{
	cluster_follow_rules(base, client_rules);
	if (pod_machine_of(base)->is_up)
		tether_tell(pod_machine_of(base)->tether, ORDER_LEAD);
}

static void pod_stir(struct machine *base)
{
}

const struct isolation_ops pod_machine_ops = {
	.start = pod_start,
	.stop = pod_stop,
	.measure = pod_measure,
	.close = level_close,
	.set_rules = pod_set_rules,
	.stir = pod_stir,
	.connect = pod_connect,
	.gauge = pod_gauge,
	.adopt = pod_adopt,
	.leave = pod_leave,
	.offer = level_offer,
};
