/*
 * What a piloted machine has in its FILES_OF_MACHINE. This is the keeper's work, but for the key.
 *
 *   own/    its driver's to write in: a microVM's disk, and the image being saved
 *   image/  the last image: a copy, since a VMM could keep a descriptor of what it wrote
 *   from/   the image that it was restored from, while it runs; read-only to the driver
 *
 * An image's files are never written again, so machines share them by links. All in own/ is
 * hostile. Each function takes the folder of a sandbox's files, and returns a negative errno.
 */
#pragma once

#include <sys/types.h>

#include "isolation/isolation.h"

#define MACHINE_OWN FILES_OF_MACHINE "/own"
#define MACHINE_FROM FILES_OF_MACHINE "/from"

/* For a start. The image becomes MACHINE_FROM, or is dropped. `owner` is the driver's id. */
int machine_files_prepare(int files_fd, bool restores, uid_t owner);
/* What the host adds to an image. */
struct image_notes {
	const char *key;
	struct span aliases; /* that the gateway has told the guest, which may have cached them */
};

/* Makes what the driver has just saved the image. */
int machine_files_keep_image(int files_fd, const struct image_notes *notes, uint64_t most_bytes,
                             uid_t owner);
/* Once nothing runs: leaves only the disk, and perhaps the image. */
int machine_files_tidy(int files_fd, bool keeps_image);
/* Does nothing if there are none. `most_bytes` is for the disk. */
int machine_files_copy(int from_fd, int to_fd, bool with_image, uint64_t most_bytes, uid_t owner);
/* -ENOENT if there is no image, and -ESTALE if it has another key. Appends its aliases. */
int machine_files_check_image(int files_fd, const char *key, struct buf *aliases);
