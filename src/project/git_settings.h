/* Judgements on git's settings: which hold credentials, and which cannot make git run anything. */
#pragma once

#include "policy/policy.h"
#include "project/git_config.h"

/* Adds the settings as text, without credentials. True if there were any. */
bool git_settings_add_public(struct buf *out, const struct git_config *config);
/* Is it one that git writes into a new repository, with a harmless value? `git_dir` is a real path.
 */
bool git_setting_is_harmless(const struct policy *policy, const char *git_dir,
                             const struct git_config *config, const struct git_setting *setting);
/* May a guest add it to, or take it from, a repository that has the settings `host`? */
bool git_setting_may_change(const struct policy *policy, const struct git_config *host,
                            const struct git_setting *setting, bool adds);
