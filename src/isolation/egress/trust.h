/* The roots that guests trust: the host's, the operator's SSL_CERT_FILE, and the gateway's
 * authority. */
#pragma once

#include "base/buf.h"
#include "base/strv.h"
#include "layers/image.h"

struct trust {
	struct buf own_roots;        /* from SSL_CERT_FILE */
	struct buf bundle, keystore; /* empty until there is an authority */
	bool java_has_own_keystore;
	char *folder; /* where they were written, if they are not mounted */
};

/* Reads SSL_CERT_FILE, unless that is just the host's bundle. */
int trust_init(struct trust *trust, const struct strv *env, struct error *err);
void trust_done(struct trust *trust);
/* Starts the bundle, with all but the authority. */
void trust_gather(struct trust *trust);
/* At the caller's Java, which may not use the system's keystore. */
void trust_look_for_java(struct trust *trust, const struct strv *env);
void trust_add_files(const struct trust *trust, struct view *view);
void trust_add_to_image(const struct trust *trust, struct image *image, bool amend,
                        struct strv *env);
int trust_write(struct trust *trust, const char *folder, struct error *err);
void trust_add_env(const struct trust *trust, struct strv *env);
