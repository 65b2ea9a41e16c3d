/* Makes the folder that base/kernel_folder.h describes. */
#pragma once

#include "base/sha256.h"
#include "kernel/source.h"

/* Fills an empty folder, and makes what it wrote durable. */
int kernel_prepare(const struct kernel_source *source, int folder_fd, struct sha256_text *digest,
                   struct error *err);
