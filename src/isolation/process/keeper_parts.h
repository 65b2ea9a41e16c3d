/* What the parts of hutch-keeper share. Fields are those of keeper_protocol.h's requests. */
#pragma once

#include "channel/frame.h"
#include "confine/view.h"
#include "isolation/process/keeper_protocol.h"

struct keeper_request_in {
	struct span fields;
	struct fds fds;
	const char *id; /* checked, if the request is one that has it */
	struct buf reply;
	struct fds reply_fds;
};

typedef int keeper_handler(struct keeper_request_in *request, struct error *err);

/* In keeper_spawn.c. */
keeper_handler keeper_configure, keeper_create_sandbox, keeper_start_warm;
/* Who owns a piloted machine's files, as we see it. */
uid_t keeper_drivers_id(void);

/* In keeper_files.c. */
keeper_handler keeper_measure, keeper_remove, keeper_start_sync, keeper_start_copy;
keeper_handler keeper_start_keeping_image, keeper_start_tidying;
/* Readies a layer that has been in use for another overlay, with this view on it. */
int keeper_reuse_layer(const struct view *view, struct error *err);

/* In keeper_wards.c, which knows our children. */
keeper_handler keeper_hold, keeper_note_legacy;
/* `id` is a sandbox's, or NULL for a process of our own program. */
void wards_add(pid_t pid, const char *id);
void wards_forget(pid_t pid);
/* The server has gone. Exits, unless there are sandboxes to keep for the next. */
void wards_outlast(void);
/* Ends every process here first. */
_Noreturn void keeper_exit(void);
