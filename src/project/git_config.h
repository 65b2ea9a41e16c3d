/* Git's configuration files, as text. Nothing here does I/O, and no include is followed. */
#pragma once

#include "base/buf.h"

#define GIT_CONFIG_MAX MIB

struct git_setting {
	char *section, *key;      /* in lower case */
	char *subsection, *value; /* either may be NULL */
	struct span header, text; /* where its section starts, and where it stands, in the input */
};

struct git_config {
	struct git_setting *items;
	size_t count;
};

/* False where git would refuse the file. The settings before that place are kept. */
bool git_config_parse(struct span text, struct git_config *out);
void git_config_done(struct git_config *config);
#define AUTO_GIT_CONFIG CLEANUP(git_config_done)

/* `name` is SECTION.KEY, or SECTION.*.KEY for any subsection. */
bool git_setting_is(const struct git_setting *setting, const char *name);
/* As git spells it, on the heap. */
char *git_setting_name(const struct git_setting *setting);
bool git_setting_same_name(const struct git_setting *a, const struct git_setting *b);
/* The value that wins, or NULL. */
const char *git_config_get(const struct git_config *config, const char *name);
/* Is there one of this name and value? */
bool git_config_has(const struct git_config *config, const struct git_setting *setting);
/* Adds a setting as text, under a new header unless `previous`, which may be NULL, has the same. */
void git_setting_add(struct buf *out, const struct git_setting *setting,
                     const struct git_setting *previous);
