/* The file systems from which a microVM's root is made. Most of these are steps; see steps.h. */
#pragma once

#include "init/microvm/steps.h"

/* Places in init's own root. */
#define FILES_ROOT "/stage/root"   /* what the agent's root is a copy of */
#define FILES_FIXED "/stage/fixed" /* the pilot's view, cached */
#define FILES_LIVE "/stage/live"   /* the same, passed through */
#define FILES_DISK "/stage/disk"

bool files_have_disk(void);
/* Does the disk have anything at this path of the root, even the mark of its removal? */
bool files_have_changed(const char *path);
/* The folder beneath which an ORDER_MOUNT of these flags is found. */
const char *files_source(uint64_t mount_flags);

int files_mount_shares(struct span fields, struct error *err);
int files_mount_disk(struct span fields, struct error *err);
int files_renew_shares(struct span fields, struct error *err);
/* Afterwards the disk is as if unmounted, and is not written to until it is thawed. */
int files_freeze(struct span fields, struct error *err);
int files_thaw(struct span fields, struct error *err);
