/* Where a repository keeps its parts. All paths are real ones, and results are on the heap. */
#pragma once

#include "base/strv.h"
#include "project/git_config.h"
#include "project/git_index.h"

#define GIT_LINKED_MAX 1024

struct git_repository {
	char *work_tree; /* may be NULL */
	char *git_dir;   /* has HEAD and the index */
	char *common;    /* has the config and the hooks; differs for a linked worktree */
};

struct git_visitor {
	/* 1 to skip the rest of one index file, or a negative errno to stop. */
	int (*visit)(void *context, const struct git_entry *entry);
	void *context;
	uint64_t deadline_ms;
};

struct git_repositories {
	struct git_repository *items;
	size_t count;
};

/*
 * `path` from `base`, or NULL if it passes through a link, so that what it means could
 * depend on who looks, and when. It need not exist.
 */
char *git_resolve_plainly(const char *base, const char *path);
/* The folder that a small file such as ".git" or "commondir" names after `prefix`, or NULL. */
char *git_read_pointer(int folder_fd, const char *name, const char *prefix);
/* Reads the file "config" of a git folder. What cannot be read or parsed is left out. */
void git_read_config(const char *git_dir, const char *name, struct buf *text,
                     struct git_config *out);
/* The bytes of an object's name in the repository that has this git folder. */
size_t git_hash_size(const char *git_dir);

/* The repository whose top is `folder`. False if there is none. */
bool git_find(const char *folder, struct git_repository *out);
/* Does the git folder itself say that it belongs to the work tree? Anyone can write a ".git". */
bool git_claims_work_tree(const struct git_repository *repository);
void git_repository_done(struct git_repository *repository);
/* Adds the repository of `folder`, if any, with its other worktrees and its submodules. */
void git_find_all(const char *folder, struct git_repositories *out);
/* Of the index, and then of those that it may be split from. */
int git_visit_entries(const char *git_dir, const struct git_visitor *visitor);
/* Adds the paths that the index gives to other repositories, which `git status` enters. */
int git_list_linked(const char *git_dir, uint64_t deadline_ms, struct strv *out);
void git_repositories_done(struct git_repositories *repositories);
