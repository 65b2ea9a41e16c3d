/*
 * Requests to the Kubernetes API, within one namespace. A request is sent again after a broken
 * connection, a 5xx, a 429 (as its Retry-After says) and a 401 (with credentials read anew), so it
 * must be harmless to repeat.
 *
 * Callbacks come only from the event loop, never from inside a call made here.
 */
#pragma once

#include "base/json.h"

/* The server could not be reached, or stayed too busy. It may yet have carried out the request. */
#define KUBE_UNAVAILABLE (-ENETDOWN)
#define KUBE_CONFLICT (-ESTALE)
#define KUBE_EXPIRED (-EIDRM) /* a resourceVersion, or a list's next page */

struct kube;
struct kube_call;

struct kube_kind {
	const char *version; /* as an object's apiVersion */
	const char *name, *plural;
};

enum kube_verb {
	KUBE_GET,
	KUBE_CREATE, /* -EEXIST, which after a repeat may be its own doing */
	KUBE_MERGE,  /* a JSON merge patch. With a resourceVersion in it, it can conflict */
	KUBE_APPLY,  /* server-side, taking over fields from any other manager */
	KUBE_DELETE,
};

/* `object` is borrowed, and NULL if `err` is not. A missing object or kind is -ENOENT. */
typedef void kube_done_fn(void *owner, json_t *object, const struct error *err);

struct kube_request {
	enum kube_verb verb;
	const struct kube_kind *kind;
	const char *name;   /* NULL for the collection */
	const char *query;  /* escaped; may be NULL */
	json_t *body;       /* borrowed. A whole object gains its apiVersion and kind */
	kube_done_fn *done; /* without it, a failure other than -ENOENT is logged */
	void *owner;
	uint64_t patience_ms; /* for all tries together; 0 for the usual */
	/* Makes it a watch, whose `done` follows the last event. False ends it. */
	bool (*event)(void *owner, json_t *event);
	uint64_t watch_for_s;
};

/* `found` is from kubeconfig_find(). `namespace` may be NULL, for the one that it names. */
int kube_open(json_t *found, const char *namespace, struct kube **out, struct error *err);
/* Calls that are under way are dropped. Accepts NULL. */
void kube_close(struct kube *kube);

/* The result lasts until `done` is called. */
struct kube_call *kube_send(struct kube *kube, const struct kube_request *request);
/* Not from its own callbacks. Accepts NULL. */
void kube_cancel(struct kube_call *call);
/* Runs the loop until it is done. `out` may be NULL. */
int kube_ask(struct kube *kube, struct kube_request request, json_t **out, struct error *err);
/* Runs the loop until all but watches are. */
void kube_settle(struct kube *kube);

/* A member, by a path such as "metadata.name"; or NULL. */
json_t *kube_field(const json_t *object, const char *path);
/* The same for a string, or "". */
const char *kube_text(const json_t *object, const char *path);
