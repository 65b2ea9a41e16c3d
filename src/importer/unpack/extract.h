/* Turns a tar into a tree that overlayfs can use as a layer. */
#pragma once

#include "importer/unpack/protocol.h"

/* Reads `in_fd` to its end. Fills in the report, but for its diff_id. */
int extract_archive(int in_fd, int root_fd, const struct unpack_order *order,
                    struct unpack_report *report);
