/* A folder that holds images: an OCI layout, or what is in the tar from `docker save`. */
#pragma once

#include "importer/oci.h"

struct layout {
	struct source source;
	int fd;
};

/* As opposed to a root file system. */
bool layout_is_at(int dir_fd);
/* For one that was unpacked into a draft, whose files may be closed to the caller. */
int layout_open_up(const struct template_store *store, int dir_fd, struct error *err);
/* `choice` is the name or tag of one of several images, or NULL. The descriptor is borrowed. */
int layout_read(struct layout *layout, int dir_fd, const char *choice, struct oci_image *image,
                struct error *err);
