/*
 * Spares: sandboxes that are made ahead, for a create that asks for exactly what two recent ones
 * did. Nobody can find a spare, and one that has been taken never comes back.
 */
#pragma once

#include "sandbox/internal.h"

#define POOL_MAX 64

/* For each tenant. Until this is called there are none. */
void pool_configure(size_t size);
void fleet_open_pool(struct fleet *fleet);
/* After its last sandbox has gone. */
void fleet_close_pool(struct fleet *fleet);
size_t pool_count(const struct fleet *fleet);

/* Empty if such a sandbox is never made ahead. */
struct sha256_text pool_kind_of(const struct fleet *fleet, const struct sandbox_request *request,
                                enum level level);
/* NULL if none is ready. It has a machine, and its template, level, limits, variables and rules. */
struct sandbox *pool_take(struct fleet *fleet, const struct sha256_text *kind);
/* For each sandbox that a client creates: makes more of its kind, if that is in demand. */
void pool_restock(const struct sandbox *model);
/* Later spares of its kind will have a Python kernel. */
void pool_note_cell(const struct sandbox *sandbox);
/* Harmless for one that is no spare. */
void pool_leave(struct sandbox *sandbox);
