/* An image's documents: indexes, a manifest, and the configuration. */
#pragma once

#include "base/json.h"
#include "importer/source.h"
#include "layers/store.h"

#define OCI_DOCUMENT_MAX (4 * MIB)

struct oci_layer {
	struct blob blob;
	struct sha256_text diff_id;
};

/* Afterwards, even on failure, oci_done() is due. */
struct oci_image {
	const char *platform;      /* set by the caller: OS/ARCHITECTURE[/VARIANT], or NULL for this
	                              host's */
	struct sha256_text digest; /* of the first document read */
	struct oci_layer layers[TEMPLATE_LAYERS_MAX];
	size_t layer_count;
	struct template_record record; /* its settings */
	json_t *names;                 /* what the blobs' names are borrowed from */
};

/* Follows indexes to the manifest for the platform, and reads that and its configuration. */
int oci_read(struct oci_image *image, struct source *source, const struct blob *top,
             struct error *err);
/* The same from the `manifests` of an index that has been read. */
int oci_read_index(struct oci_image *image, struct source *source, const json_t *manifests,
                   struct error *err);
/* For an image whose layers have been listed. */
int oci_read_config(struct oci_image *image, struct source *source, const struct blob *config,
                    struct error *err);
int oci_add_layer(struct oci_image *image, const struct blob *blob, struct error *err);
void oci_done(struct oci_image *image);
