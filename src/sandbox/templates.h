/* Stored templates, as a fleet's clients name them. */
#pragma once

#include "sandbox/sandbox.h"

/* What clients call the tag that the store calls "latest". They may use either word. */
#define CLIENT_DEFAULT_TAG "default"

/* The store, acting for this fleet's tenant. Without `create`, -ENOENT if there is none yet. */
int fleet_templates(struct fleet *fleet, bool create, const struct template_store **out,
                    struct error *err);

/* These three touch nothing but the store, so any thread may call them. */

/* The stored name for a client's NAME and TAG. On the heap. */
char *client_template_name(struct span name, const char *tag);
/* The names, with tags, of a template that the owner can open: its own, or else the operator's. */
void client_template_tags(const struct template_store *store, struct span name, struct strv *out,
                          bool *is_own);
/* NAME, NAME:TAG or NAME:BUILD-ID. -ENOENT for any that means nothing, even if it is malformed. */
int client_template_open(const struct template_store *store, const char *text,
                         struct template_handle *out, struct error *err);
/* -EAGAIN if a tenant would have too many stored names. */
int client_template_admit_names(const struct strv *have, const struct strv *wanted,
                                struct error *err);

/* A tenant's quota of disk for templates, in its two parts. */
struct template_room {
	uint64_t uploads, layers;
};
struct template_room fleet_template_room(const struct fleet *fleet);
