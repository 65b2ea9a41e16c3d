/* Of each object, the little that we go by. Every member is there, if only as "". */
#include "base/alloc.h"
#include "cluster/internal.h"

static const char *meta(json_t *object, const char *group, const char *key)
{
	return json_get_string(json_object_get(json_object_get(object, "metadata"), group), key)
	               ?: "";
}

static json_t *find(json_t *list, const char *key, const char *value)
{
	json_t *item;
	size_t i;

	json_array_foreach(list, i, item) {
		if (strcmp(kube_text(item, key), value) == 0)
			return item;
	}
	return NULL;
}

static json_t *owner_of(json_t *object, const struct kube_kind *kind)
{
	return find(kube_field(object, "metadata.ownerReferences"), "kind", kind->name);
}

static json_t *condition(json_t *object, const char *type)
{
	return find(kube_field(object, "status.conditions"), "type", type);
}

static bool is_true(json_t *condition)
{
	return strcmp(kube_text(condition, "status"), "True") == 0;
}

/* What keeps the controller from making a pod, such as a quota or a missing RuntimeClass. */
static const char *obstacle(json_t *object)
{
	json_t *ready = condition(object, "Ready");
	const char *reason = kube_text(ready, "reason");

	return strcmp(reason, "ReconcilerError") == 0 || strcmp(reason, "InvalidConfiguration") == 0
	               ? kube_text(ready, "message")
	               : "";
}

json_t *digest_sandbox(json_t *object)
{
	json_t *suspended = condition(object, "Suspended");
	bool is_at_rest =
		is_true(suspended) && json_equal(json_object_get(suspended, "observedGeneration"),
	                                         kube_field(object, "metadata.generation"));

	/* clang-format off */
	return json_pack(
		"{s:s, s:s, s:s, s:s, s:s, s:s, s:s, s:s, s:b, s:s}",
		"uid", kube_text(object, "metadata.uid"),
		LABEL_INSTANCE, meta(object, "labels", LABEL_INSTANCE),
		LABEL_ID, meta(object, "labels", LABEL_ID),
		LABEL_SCOPE, meta(object, "labels", LABEL_SCOPE),
		"record", meta(object, "annotations", NOTE_RECORD),
		"shutdown", meta(object, "annotations", NOTE_SHUTDOWN),
		"about", meta(object, "annotations", NOTE_POD),
		"claim", kube_text(owner_of(object, &kind_claim), "name"),
		"at_rest", is_at_rest,
		"obstacle", obstacle(object));
	/* clang-format on */
}

json_t *digest_claim(json_t *object)
{
	return json_pack("{s:s, s:s, s:s, s:s}", LABEL_ID, meta(object, "labels", LABEL_ID),
	                 "sandbox", kube_text(object, "status.sandbox.name"), "shutdown",
	                 kube_text(object, "spec.lifecycle.shutdownTime"), "obstacle",
	                 obstacle(object));
}

static bool is_hopeless(const char *reason)
{
	static const char *const reasons[] = { "ErrImageNeverPull", "InvalidImageName",
		                               "ImagePullBackOff", "CreateContainerConfigError" };

	ARRAY_EACH(known, reasons) {
		if (strcmp(*known, reason) == 0)
			return true;
	}
	return false;
}

/* A template's container writes its own last words, so those are a guest's text. */
static void add_troubles(struct buf *out, json_t *statuses, bool *hopeless)
{
	json_t *status;
	size_t i;

	json_array_foreach(statuses, i, status) {
		json_t *ended = kube_field(status, "state.terminated");
		json_t *state = ended ?: kube_field(status, "state.waiting");
		const char *reason = kube_text(state, "reason");

		if (ended ? json_integer_value(json_object_get(ended, "exitCode")) == 0
		          : !*kube_text(state, "message"))
			continue;
		*hopeless |= ended || is_hopeless(reason);
		buf_format(out, "%sthe container %s: %s %.200s", buf_len(out) ? "; " : "",
		           kube_text(status, "name"), reason, kube_text(state, "message"));
	}
}

static const char *last_words(json_t *statuses, const char *container)
{
	json_t *ended = kube_field(find(statuses, "name", container), "state.terminated");

	return json_integer_value(json_object_get(ended, "exitCode")) == 0
	               ? kube_text(ended, "message")
	               : "";
}

json_t *digest_pod(json_t *object)
{
	json_t *first = kube_field(object, "status.initContainerStatuses");
	json_t *rest = kube_field(object, "status.containerStatuses");
	bool has_failed = strcmp(kube_text(object, "status.phase"), "Failed") == 0;
	bool hopeless = has_failed;
	AUTO_BUF struct buf trouble = { 0 };

	buf_add(&trouble, span_of(kube_text(object, "status.message")));
	buf_add(&trouble, span_of(kube_text(condition(object, "PodScheduled"), "message")));
	add_troubles(&trouble, first, &hopeless);
	add_troubles(&trouble, rest, &hopeless);
	/* clang-format off */
	return json_pack(
		"{s:s, s:s, s:s, s:s, s:s, s:o, s:b}",
		"uid", kube_text(object, "metadata.uid"),
		"owner", kube_text(owner_of(object, &kind_sandbox), "uid"),
		"ip", has_failed ? "" : kube_text(object, "status.podIP"),
		"key", last_words(first, "programs"),
		"verdict", last_words(rest, "probe"),
		"trouble", json_text(buf_span(&trouble)),
		"hopeless", hopeless);
	/* clang-format on */
}

json_t *digest_secret(json_t *object)
{
	return json_pack("{s:s, s:s, s:O?}", LABEL_SCOPE, meta(object, "labels", LABEL_SCOPE),
	                 LABEL_KIND, meta(object, "labels", LABEL_KIND), "data",
	                 json_object_get(object, "data"));
}

json_t *digest_nothing(json_t *object)
{
	return json_object();
}
