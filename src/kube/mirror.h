/*
 * A copy of the objects of one kind, kept up to date by listing them once and then watching. A
 * watch that ends goes on from where it was, and one that has expired begins with a new list.
 *
 * Of each object it keeps a digest, which has its "name" and "version" too.
 */
#pragma once

#include "base/list.h"
#include "kube/client.h"

struct mirror;

struct mirror_spec {
	const struct kube_kind *kind;
	const char *selector; /* of labels; may be NULL */
	json_t *(*digest)(json_t *object);
	/* Optional. Either may be NULL, and an object that is being deleted counts as gone. */
	void (*changed)(void *owner, json_t *before, json_t *now);
	void *owner;
};

/* Lives inside whoever waits. To stop waiting, remove the link. */
struct mirror_waiter {
	struct list link;
	void (*done)(struct mirror_waiter *waiter);
	bool is_current; /* set for `done`: the server has answered */
};

struct mirror *mirror_new(struct kube *kube, const struct mirror_spec *spec);
/* Accepts NULL. */
void mirror_free(struct mirror *mirror);
/* Runs the loop until the first list has come, or has failed. */
int mirror_await(struct mirror *mirror, struct error *err);

/* Do not keep these across a turn of the loop. The second maps names to digests. */
json_t *mirror_get(const struct mirror *mirror, const char *name);
json_t *mirror_all(const struct mirror *mirror);

/* Takes in an object that a request has returned, unless it knows better. */
void mirror_note(struct mirror *mirror, json_t *object);
/*
 * A watch lags a little. The waiter hears, from the loop, once the copy is as new as this call for
 * the objects with that label, or for all if it is NULL; or soon, if the server does not answer.
 * The digest must have that label as a member.
 */
void mirror_catch_up(struct mirror *mirror, const char *label, const char *value,
                     struct mirror_waiter *waiter);
/* Has the server answered of late? */
bool mirror_is_live(const struct mirror *mirror);
