/* What a keeper sees, and what of that it is told to show to its sandboxes. */
#pragma once

#include "base/buf.h"
#include "isolation/process/keeper.h"

#define GUEST_HOME "/home/user"
#define GUEST_PATH GUEST_HOME "/.local/bin:" SYSTEM_PATH

/* `configuration` becomes the fields of a KEEPER_CONFIGURE request. */
int keeper_view_build(const struct keeper_spec *spec, struct view *view, struct buf *configuration,
                      struct error *err);
/* To a KEEPER_CREATE request. */
void keeper_view_add_volume(struct buf *fields, const char *id, const char *path);
