/*
 * Deleting sandboxes; their pods and volumes follow by the cluster's own collection. A sweep looks
 * at our copies, not at the API, for what a server that was cut off has left half done.
 */
#include "base/alloc.h"
#include "cluster/internal.h"
#include "cluster/records.h"

#define SWEEP_EVERY_MS 5000

/* The values in `doomed`. */
enum doom {
	DOOM_UNDER_WAY,
	DOOM_FAILED,
	DOOM_TAKEN, /* until our copy shows that too */
};

struct removal {
	struct chore chore;
	struct cluster *cluster;
	char *id;
	cluster_done_fn *done; /* may be NULL */
	void *owner;
};

static void removal_free(struct chore *chore)
{
	struct removal *removal = CONTAINER_OF(chore, struct removal, chore);

	list_remove(&chore->link);
	free(removal->id);
	free(removal);
}

static void conclude(void *owner, json_t *object, const struct error *failure)
{
	struct removal *removal = owner;
	bool has_failed = failure && failure->code != -ENOENT;
	struct error err = has_failed ? *failure : (struct error){ 0 };

	json_object_set_new(removal->cluster->doomed, removal->id,
	                    json_integer(has_failed ? DOOM_FAILED : DOOM_TAKEN));
	error_prefix(&err, "the sandbox will be deleted as soon as that can be done");
	if (removal->done)
		removal->done(removal->owner, has_failed ? &err : NULL);
	removal_free(&removal->chore);
}

/* Even a claim's, which would go by itself: until then other servers would see its record. */
static void remove_sandbox(void *owner, json_t *object, const struct error *err)
{
	struct removal *removal = owner;
	struct cluster *cluster = removal->cluster;
	AUTO_FREE char *own_name = cluster_name_for(cluster, removal->id);

	if (err && err->code != -ENOENT)
		conclude(removal, NULL, err);
	else
		kube_send(cluster->kube,
		          &(struct kube_request){ KUBE_DELETE, &kind_sandbox,
		                                  json_get_string(cluster->names, removal->id)
		                                          ?: own_name,
		                                  .done = conclude, .owner = removal });
}

static void begin(struct cluster *cluster, const char *id, cluster_done_fn *done, void *owner)
{
	struct removal *removal = NEW(struct removal);
	AUTO_FREE char *name = cluster_name_for(cluster, id);
	json_t *digest = records_find(cluster, id);

	*removal = (struct removal){ { .drop = removal_free }, cluster, xstrdup(id), done, owner };
	list_append(&cluster->chores, &removal->chore.link);
	json_object_set_new(cluster->doomed, id, json_integer(DOOM_UNDER_WAY));
	if (digest ? *kube_text(digest, "claim") != '\0' : cluster->claims != NULL)
		kube_send(cluster->kube,
		          &(struct kube_request){ KUBE_DELETE, &kind_claim, name,
		                                  .done = remove_sandbox, .owner = removal });
	else
		remove_sandbox(removal, NULL, NULL);
}

void records_remove(struct isolation *level, const char *id, cluster_done_fn *done, void *owner)
{
	begin(CONTAINER_OF(level, struct pod_level, base)->cluster, id, done, owner);
}

void removal_drop_claim(struct cluster *cluster, const char *name)
{
	if (cluster->claims && mirror_get(cluster->claims, name))
		kube_send(cluster->kube, &(struct kube_request){ KUBE_DELETE, &kind_claim, name });
}

static void tend_doomed(struct cluster *cluster)
{
	const char *id;
	json_t *doom;
	void *next;

	json_object_foreach_safe(cluster->doomed, next, id, doom)
	{
		if (json_integer_value(doom) == DOOM_FAILED)
			begin(cluster, id, NULL, NULL);
		else if (json_integer_value(doom) == DOOM_TAKEN && !records_find(cluster, id))
			json_object_del(cluster->doomed, id);
	}
}

static void on_mended(void *owner, json_t *object, const struct error *err)
{
}

void removal_set_shutdown(struct cluster *cluster, json_t *claim, const char *time)
{
	AUTO_JSON json_t *patch =
		json_pack("{s:{s:s}, s:{s:{s:s?}}}", "metadata", "resourceVersion",
	                  kube_text(claim, "version"), "spec", "lifecycle", "shutdownTime",
	                  time && *time ? time : NULL);

	kube_send(cluster->kube,
	          &(struct kube_request){ KUBE_MERGE, &kind_claim, kube_text(claim, "name"),
	                                  .body = patch, .done = on_mended });
}

static void drop_orphan(struct cluster *cluster, json_t *claim)
{
	AUTO_JSON json_t *condition = json_pack("{s:{s:s}}", "preconditions", "resourceVersion",
	                                        kube_text(claim, "version"));

	kube_send(cluster->kube,
	          &(struct kube_request){ KUBE_DELETE, &kind_claim, kube_text(claim, "name"),
	                                  .body = condition, .done = on_mended });
}

/* One that is wrong at two sweeps is not merely between the two writes of a change. */
static void tend_claims(struct cluster *cluster)
{
	AUTO_JSON json_t *former = TAKE(cluster->suspects, json_object());
	const char *name;
	json_t *claim;

	json_object_foreach(mirror_all(cluster->claims), name, claim) {
		json_t *sandbox = records_find(cluster, kube_text(claim, LABEL_ID));
		json_t *version = json_object_get(claim, "version");
		const char *shutdown = kube_text(claim, "shutdown");

		if (sandbox ? strcmp(shutdown, kube_text(sandbox, "shutdown")) == 0 : *shutdown)
			continue;
		/* It is an orphan only if we can see its Sandbox, and that has no record. */
		json_t *bound = mirror_get(cluster->sandboxes, kube_text(claim, "sandbox"));
		if (!sandbox && (!bound || *kube_text(bound, "record")))
			continue;
		if (!json_equal(json_object_get(former, name), version))
			json_object_set(cluster->suspects, name, version);
		else if (sandbox)
			removal_set_shutdown(cluster, claim, kube_text(sandbox, "shutdown"));
		else
			drop_orphan(cluster, claim);
	}
}

static void on_sweep(struct timer *timer);

static void on_caught_up(struct mirror_waiter *waiter)
{
	struct cluster *cluster = CONTAINER_OF(waiter, struct cluster, sweeper);

	timer_start(&cluster->sweep, SWEEP_EVERY_MS, on_sweep);
	if (waiter->is_current)
		tend_claims(cluster);
}

static void on_sweep(struct timer *timer)
{
	struct cluster *cluster = CONTAINER_OF(timer, struct cluster, sweep);

	timer_start(timer, SWEEP_EVERY_MS, on_sweep);
	tend_doomed(cluster);
	if (!cluster->claims || !mirror_is_live(cluster->claims))
		return;
	if (json_object_size(cluster->suspects) == 0) {
		tend_claims(cluster);
		return;
	}
	/* A watch that has stalled would make a sound claim look wrong. */
	timer_stop(timer);
	cluster->sweeper.done = on_caught_up;
	records_catch_up(cluster, NULL, &cluster->sweeper);
}

void removal_begin_sweeping(struct cluster *cluster)
{
	timer_start(&cluster->sweep, SWEEP_EVERY_MS, on_sweep);
}
