/* What a run takes from its caller without being asked: the current folder and a few variables. */
#pragma once

#include "cli/options.h"
#include "isolation/isolation.h"

/* Why a folder is not shown unasked, or NULL. */
const char *run_setting_objection_to(const char *folder, const char *home);
/*
 * Shows the current folder, unless the policy does or it holds too much; then it says so. Returns
 * whether the command can start there.
 */
int run_setting_show_cwd(struct invocation *invocation, bool *shown, struct error *err);
void run_setting_build_env(const struct invocation *invocation, const struct isolation *isolation,
                           bool for_setup, struct strv *out);
/* The template's WORKDIR, or else the current folder, or else the home. */
const char *run_setting_start_folder(const struct invocation *invocation,
                                     const struct isolation *isolation, bool cwd_shown);
