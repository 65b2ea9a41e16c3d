/* A run's private folder in the host's temporary one: its home, its TMPDIR, and hutch's files. */
#pragma once

#include "policy/policy.h"

struct private_folder {
	int fd; /* holds the lock that keeps it from being swept */
	char *path;
	char *home; /* the policy's kept one, if it has one */
	char *tmp;
	char *etc; /* read-only to the guest */
};

/* Afterwards, even on failure, private_folder_remove() is due. All paths are real. */
int private_folder_create(struct private_folder *folder, const struct policy *policy,
                          struct error *err);
/* Adds the policy's files and the folders of --out, and to `env` the variables that git needs. */
int private_folder_furnish(const struct private_folder *folder, const struct policy *policy,
                           struct strv *env, struct error *err);
/* If a path is in the caller's home, "~" leads to it from the guest's too. */
void private_folder_link(const struct private_folder *folder, const struct policy *policy,
                         const char *path);
/* Removes those of runs that were killed together with their wardens. */
void private_folder_sweep(const struct private_folder *folder);
void private_folder_remove(struct private_folder *folder);
