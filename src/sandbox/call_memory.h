/* What a sandbox's agent is told around the saving and copying of its memory. */
#pragma once

#include "sandbox/internal.h"

/* For a step: awaits a warm Python with these modules. If none comes, kernels start cold. */
int sandbox_warm_up(struct sandbox *sandbox, const struct strv *modules, struct error *err);
/* For a step: awaits an idle login shell, so that copies find what any command needs in memory. */
int sandbox_prime_shell(struct sandbox *sandbox, struct error *err);
/* For a copy: its live kernels get its variables and new randomness, before any later cell. */
int sandbox_renew_kernels(struct sandbox *sandbox, struct error *err);
