#include "cluster/papers.h"

#include "base/alloc.h"
#include "base/text.h"
#include "cluster/internal.h"

#define VALUE_KEY "value"

struct writing {
	struct chore chore;
	struct cluster *cluster;
	char *name, *value; /* in base64; empty to delete */
	struct mirror_waiter waiter;
	struct error outcome;
	cluster_done_fn *done;
	void *owner;
};

static char *name_of(const struct cluster *cluster, const struct paper *paper)
{
	AUTO_FREE char *whole = xformat("%s/%s", paper->scope, paper->id);

	return xformat("%s-%s-%.32s", cluster->name, paper->kind, sha256_of(span_of(whole)).text);
}

static bool is_among(json_t *digest, const struct paper *which)
{
	return strcmp(kube_text(digest, LABEL_SCOPE), which->scope) == 0 &&
	       strcmp(kube_text(digest, LABEL_KIND), which->kind) == 0;
}

void papers_follow(struct cluster *cluster, struct paper_follower *follower)
{
	list_append(&cluster->paper_followers, &follower->link);
}

void papers_on_secret_changed(struct cluster *cluster, json_t *digest)
{
	LIST_EACH(link, &cluster->paper_followers) {
		struct paper_follower *follower = CONTAINER_OF(link, struct paper_follower, link);

		if (is_among(digest, &follower->which))
			follower->changed(follower);
	}
}

char *paper_read(const struct cluster *cluster, const struct paper *paper, struct buf *out)
{
	AUTO_FREE char *name = name_of(cluster, paper);
	json_t *digest = mirror_get(cluster->secrets, name);

	if (out)
		text_decode_base64(out, span_of(kube_text(digest, "data." VALUE_KEY)));
	return digest ? xstrdup(kube_text(digest, "version")) : NULL;
}

void papers_visit(const struct cluster *cluster, const struct paper *which,
                  void (*visit)(void *owner, struct span value), void *owner)
{
	const char *name;
	json_t *digest;

	json_object_foreach(mirror_all(cluster->secrets), name, digest) {
		AUTO_BUF struct buf value = { 0 };

		if (is_among(digest, which) &&
		    text_decode_base64(&value, span_of(kube_text(digest, "data." VALUE_KEY))))
			visit(owner, buf_span(&value));
	}
}

static void writing_free(struct chore *chore)
{
	struct writing *writing = CONTAINER_OF(chore, struct writing, chore);

	list_remove(&chore->link);
	list_remove(&writing->waiter.link);
	free(writing->name);
	free(writing->value);
	free(writing);
}

/* A request that was sent twice conflicts with itself. */
static void conclude(struct mirror_waiter *waiter)
{
	struct writing *writing = CONTAINER_OF(waiter, struct writing, waiter);
	json_t *now = mirror_get(writing->cluster->secrets, writing->name);
	bool is_so = !writing->outcome.code ||
	             strcmp(kube_text(now, "data." VALUE_KEY), writing->value) == 0;

	writing->done(writing->owner, is_so ? NULL : &writing->outcome);
	writing_free(&writing->chore);
}

static void on_written(void *owner, json_t *object, const struct error *err)
{
	struct writing *writing = owner;

	if (err)
		writing->outcome = *err;
	if (err && (err->code == -EEXIST || err->code == -ENOENT))
		writing->outcome.code = KUBE_CONFLICT;
	writing->waiter.done = conclude;
	if (err || !*writing->value) {
		papers_catch_up(writing->cluster, &writing->waiter);
		return;
	}
	mirror_note(writing->cluster->secrets, object);
	conclude(&writing->waiter);
}

void paper_write(struct cluster *cluster, const struct paper *paper, const char *version,
                 struct span value, cluster_done_fn *done, void *owner)
{
	struct writing *writing = NEW(struct writing);
	AUTO_BUF struct buf encoded = { 0 };

	text_add_base64(&encoded, value);
	*writing = (struct writing){
		{ .drop = writing_free },      cluster,      name_of(cluster, paper),
		xstrdup(buf_string(&encoded)), .done = done, .owner = owner
	};
	list_append(&cluster->chores, &writing->chore.link);

	json_t *metadata = cluster_metadata(cluster, writing->name);
	json_object_update_new(
		json_object_get(metadata, "labels"),
		json_pack("{s:s, s:s}", LABEL_SCOPE, paper->scope, LABEL_KIND, paper->kind));
	json_object_update_new(metadata, json_pack("{s:s*}", "resourceVersion", version));

	AUTO_JSON json_t *secret = json_pack("{s:o, s:{s:s}}", "metadata", metadata, "data",
	                                     VALUE_KEY, writing->value);
	AUTO_JSON json_t *condition =
		json_pack("{s:{s:s*}}", "preconditions", "resourceVersion", version);
	enum kube_verb verb = value.len == 0 ? KUBE_DELETE : version ? KUBE_MERGE : KUBE_CREATE;
	kube_send(cluster->kube,
	          &(struct kube_request){ verb, &kind_secret,
	                                  verb == KUBE_CREATE ? NULL : writing->name,
	                                  .body = verb == KUBE_DELETE ? condition : secret,
	                                  .done = on_written, .owner = writing });
}

void papers_catch_up(struct cluster *cluster, struct mirror_waiter *waiter)
{
	mirror_catch_up(cluster->secrets, NULL, NULL, waiter);
}
