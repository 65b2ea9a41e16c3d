#include "cluster/records.h"

#include "base/alloc.h"
#include "base/text.h"
#include "cluster/internal.h"
#include "cluster/settings.h"

/* Kubernetes allows 256K for all of an object's annotations. */
#define RECORD_MAX (200 * KIB)
/* One that is full can still take the note of a pause or a resume. */
#define NOTE_BYTES (4 * KIB)
/* The controller's own writes to a Sandbox conflict with ours too. */
#define TRIES_MAX 10

struct writing {
	struct chore chore;
	struct pod_level *level;
	char *id, *name, *sealed, *former; /* the last two in base64 */
	json_t *shutdown, *about;
	json_t *claim; /* its digest, if that is to be written after the record */
	bool rests;
	unsigned tries;
	struct timer start;
	cluster_done_fn *done;
	void *owner;
};

json_t *records_find(const struct cluster *cluster, const char *id)
{
	return mirror_get(cluster->sandboxes, json_get_string(cluster->names, id));
}

static json_t *find_own(const struct isolation *isolation, const char *id)
{
	const struct pod_level *level = CONTAINER_OF(isolation, struct pod_level, base);
	json_t *digest = records_find(level->cluster, id);

	return strcmp(kube_text(digest, LABEL_SCOPE), level->scope) == 0 &&
	                       !json_object_get(level->cluster->doomed, id)
	               ? digest
	               : NULL;
}

static bool has_record(const struct cluster *cluster, json_t *digest)
{
	return *kube_text(digest, "record") &&
	       strcmp(kube_text(digest, LABEL_INSTANCE), cluster->name) == 0;
}

void records_on_sandbox_changed(struct cluster *cluster, json_t *before, json_t *now)
{
	json_t *digest = has_record(cluster, now) ? now : before;
	const char *id = kube_text(digest, LABEL_ID);

	if (!has_record(cluster, digest))
		return;
	if (digest == now)
		json_object_set(cluster->names, id, json_object_get(now, "name"));
	else
		json_object_del(cluster->names, id);
	/* Or the controller would give it another Sandbox, which nobody would use. */
	if (!now && !json_object_get(cluster->doomed, id))
		removal_drop_claim(cluster, kube_text(before, "claim"));
	LIST_EACH(link, &cluster->levels) {
		struct pod_level *level = CONTAINER_OF(link, struct pod_level, link);

		if (level->changed && strcmp(level->scope, kube_text(digest, LABEL_SCOPE)) == 0)
			level->changed(level->owner, id);
	}
}

void records_follow(struct isolation *isolation, void (*changed)(void *owner, const char *id),
                    void *owner)
{
	struct pod_level *level = CONTAINER_OF(isolation, struct pod_level, base);
	const char *id;
	json_t *name;

	level->changed = changed;
	level->owner = owner;
	json_object_foreach(level->cluster->names, id, name) {
		if (find_own(isolation, id))
			changed(owner, id);
	}
}

bool records_read(const struct isolation *level, const char *id, struct buf *sealed)
{
	json_t *digest = find_own(level, id);

	text_decode_base64(sealed, span_of(kube_text(digest, "record")));
	return digest != NULL;
}

const struct protections *records_protections(struct isolation *level, const char *id)
{
	AUTO_JSON json_t *about = json_loads(kube_text(find_own(level, id), "about"), 0, NULL);

	return about ? level_protections(CONTAINER_OF(level, struct pod_level, base), about) : NULL;
}

bool records_at_rest(const struct isolation *level, const char *id)
{
	return settings_flag(find_own(level, id), "at_rest");
}

void records_catch_up(struct cluster *cluster, const char *id, struct mirror_waiter *waiter)
{
	mirror_catch_up(cluster->sandboxes, id ? LABEL_ID : NULL, id, waiter);
}

static void writing_free(struct chore *chore)
{
	struct writing *writing = CONTAINER_OF(chore, struct writing, chore);

	list_remove(&chore->link);
	timer_stop(&writing->start);
	json_decref(writing->shutdown);
	json_decref(writing->about);
	json_decref(writing->claim);
	free(writing->id);
	free(writing->name);
	free(writing->sealed);
	free(writing->former);
	free(writing);
}

static void conclude(struct writing *writing, const struct error *err)
{
	static const struct error gone = { -ENOENT, "the sandbox has ended" };

	writing->done(writing->owner, err && err->code == -ENOENT ? &gone : err);
	writing_free(&writing->chore);
}

/* NULL once the writing is over. Our own record is there if a request was sent twice. */
static json_t *check_condition(struct writing *writing)
{
	static const struct error changed = { KUBE_CONFLICT, "the sandbox keeps being changed" };
	json_t *digest = mirror_get(writing->level->cluster->sandboxes, writing->name);
	const char *record = kube_text(digest, "record");

	if (!digest)
		conclude(writing, &(struct error){ -ENOENT });
	else if (strcmp(record, writing->sealed) == 0)
		conclude(writing, NULL);
	else if (strcmp(record, writing->former) != 0 || writing->tries++ == TRIES_MAX)
		conclude(writing, &changed);
	else
		return digest;
	return NULL;
}

static json_t *patch_for(const struct writing *writing, json_t *digest)
{
	AUTO_FREE char *about = writing->about ? json_dumps(writing->about, JSON_COMPACT) : NULL;
	const char *mode = writing->rests ? "Suspended" : "Running";
	bool is_new = !*writing->former;

	/* clang-format off */
	return json_pack(
		"{s:{s:s*, s:{s:s, s:s, s:s}, s:{s:s, s:O, s:s*}}, s:{s:s, s:O*}}",
		"metadata",
			"resourceVersion", is_new ? NULL : kube_text(digest, "version"),
			"labels",
				LABEL_INSTANCE, writing->level->cluster->name,
				LABEL_ID, writing->id,
				LABEL_SCOPE, writing->level->scope,
			"annotations",
				NOTE_RECORD, writing->sealed,
				NOTE_SHUTDOWN, writing->shutdown,
				NOTE_POD, about,
		"spec",
			"operatingMode", mode,
			"shutdownTime", *kube_text(digest, "claim") ? NULL : writing->shutdown);
	/* clang-format on */
}

static void write_sandbox(struct writing *writing);

static void on_read_again(void *owner, json_t *object, const struct error *err)
{
	struct writing *writing = owner;

	if (err) {
		conclude(writing, err);
		return;
	}
	mirror_note(writing->level->cluster->sandboxes, object);
	write_sandbox(writing);
}

static void on_written(void *owner, json_t *object, const struct error *err)
{
	struct writing *writing = owner;
	struct cluster *cluster = writing->level->cluster;

	if (err && err->code == KUBE_CONFLICT) {
		kube_send(cluster->kube,
		          &(struct kube_request){ KUBE_GET, &kind_sandbox, writing->name,
		                                  .done = on_read_again, .owner = writing });
		return;
	}
	if (object)
		mirror_note(cluster->sandboxes, object);
	if (object && writing->claim)
		removal_set_shutdown(cluster, writing->claim, json_string_value(writing->shutdown));
	conclude(writing, err);
}

static void write_sandbox(struct writing *writing)
{
	json_t *digest = check_condition(writing);
	AUTO_JSON json_t *patch = digest ? patch_for(writing, digest) : NULL;

	if (patch)
		kube_send(writing->level->cluster->kube,
		          &(struct kube_request){ KUBE_MERGE, &kind_sandbox, writing->name,
		                                  .body = patch, .done = on_written,
		                                  .owner = writing });
}

static void on_claim_written(void *owner, json_t *object, const struct error *err)
{
	struct writing *writing = owner;

	if (object && writing->level->cluster->claims)
		mirror_note(writing->level->cluster->claims, object);
	if (err)
		conclude(writing, err);
	else
		write_sandbox(writing);
}

/*
 * A claim keeps the time by itself. Of the two writes, the order is such that it is never the
 * earlier to be due. If the second does not follow, a sweep puts that right.
 */
static void on_start(struct timer *timer)
{
	struct writing *writing = CONTAINER_OF(timer, struct writing, start);
	const char *shutdown = json_string_value(writing->shutdown) ?: "";

	if (strlen(writing->sealed) > MAX(RECORD_MAX, strlen(writing->former) + NOTE_BYTES)) {
		conclude(writing,
		         &(struct error){ -E2BIG,
		                          "at the level 'kubernetes', a sandbox's variables, "
		                          "metadata and rules may take 140K in all" });
		return;
	}

	json_t *digest = check_condition(writing);
	if (!digest)
		return;

	const char *claim = kube_text(digest, "claim"), *until_now = kube_text(digest, "shutdown");
	bool is_sooner = *shutdown && (!*until_now || strcmp(shutdown, until_now) < 0);
	if (*claim && *writing->former && is_sooner && writing->level->cluster->claims)
		writing->claim = json_incref(mirror_get(writing->level->cluster->claims, claim));
	if (!*claim || (*writing->former && (is_sooner || strcmp(until_now, shutdown) == 0))) {
		write_sandbox(writing);
		return;
	}

	AUTO_JSON json_t *patch =
		json_pack("{s:{s:{s:O}}}", "spec", "lifecycle", "shutdownTime", writing->shutdown);
	kube_send(writing->level->cluster->kube,
	          &(struct kube_request){ KUBE_MERGE, &kind_claim, claim, .body = patch,
	                                  .done = on_claim_written, .owner = writing });
}

static char *in_base64(struct span bytes)
{
	AUTO_BUF struct buf text = { 0 };

	text_add_base64(&text, bytes);
	return span_dup(buf_span(&text));
}

void records_write(struct isolation *isolation, const struct record_change *change)
{
	struct pod_level *level = CONTAINER_OF(isolation, struct pod_level, base);
	const char *name = json_get_string(level->cluster->names, change->id);
	struct writing *writing = NEW(struct writing);
	json_t *about = NULL;

	if (change->former.len == 0)
		machines_describe(level->cluster, change->id, &name, &about);
	*writing = (struct writing){
		.chore.drop = writing_free,
		.level = level,
		.id = xstrdup(change->id),
		.name = xstrdup(name ?: ""),
		.sealed = in_base64(change->sealed),
		.former = in_base64(change->former),
		.shutdown = cluster_time(change->shutdown_ms),
		.about = json_incref(about),
		.rests = change->rests,
		.done = change->done,
		.owner = change->owner,
	};
	list_append(&level->cluster->chores, &writing->chore.link);
	timer_start(&writing->start, 0, on_start);
}
