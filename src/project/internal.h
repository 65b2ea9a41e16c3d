/* What the parts of the guard share. Paths are the host's real ones, and places are the sandbox's.
 */
#pragma once

#include <sys/stat.h>

#include "base/loop.h"
#include "project/git_layout.h"
#include "project/guard.h"

#define BLANK_FILE GUEST_STAND_INS "/file"
#define BLANK_FOLDER GUEST_STAND_INS "/folder"
#define CONFIG_COPIES GUEST_STAND_INS "/git"
#define INERT_SUFFIX ".hutch-inert"

enum cover_kind {
	COVER_PROTECTS, /* with itself */
	COVER_HIDES,
	COVER_STANDS_IN, /* for a git config */
};

struct cover {
	enum cover_kind kind;
	char *path, *place, *source;
	unsigned type;
	ino_t inode;
	uint64_t missing_since_ms;
};

/* A git config, of which the sandbox has a copy of its own. */
struct config_copy {
	char *path;
	struct buf additions; /* of ours */
	struct buf given;     /* the copy, as we last wrote it */
	struct buf original;  /* the host's, at the start */
};

/* What an index linked to, when it was last read. */
struct known_index {
	char *git_dir;
	struct stat seen;
	struct strv linked;
};

struct guard {
	const struct policy *policy;
	struct view *view; /* only while planning */
	uint64_t plan_by_ms;
	struct timespec started;
	struct strv hidden, configs_read;
	struct git_repositories repositories;
	struct cover *covers;
	size_t cover_count;
	struct strv pinned;
	struct config_copy *copies;
	size_t copy_count;
	struct strv tops;      /* of the projects that can be written to */
	struct strv vacancies; /* must stay absent */
	struct known_index *indexes;
	size_t index_count;
	json_t *findings;

	int root_fd, copies_fd, pidfd;
	struct watch changes;
	struct timer due;
	bool is_urgent;
	uint64_t swept_us, sweep_took_us;
	struct error failure;
	void (*failed)(void *owner, const struct error *err);
	void *owner;
};

/* guard.c */
void guard_note(struct guard *guard, const char *path, const char *action, const char *format, ...)
	PRINTF(4);
/* For messages: without the current folder. */
const char *guard_short_path(const struct guard *guard, const char *path);
/* Opens a folder through no link, and has changes in it bring a sweep. */
int guard_watch_folder(struct guard *guard, const char *path, bool contents_too);

/* protect.c */
void cover_done(struct cover *cover);
/* Covers each place where the path is seen, or with no source, each where it can be changed. */
void guard_cover(struct guard *guard, enum cover_kind kind, const char *path, const char *source);
bool guard_covers(const struct guard *guard, const char *path);
/* Keeps `path`, taken from the real folder `base`, leading to what it does now. Gives that, if it
 * exists. */
char *protect_way(struct guard *guard, const char *base, const char *path);
void protect_path(struct guard *guard, const char *base, const char *path);
/* Can a guest change it, or something in it? */
bool guard_is_exposed(const struct guard *guard, const char *work_tree);
void protect_projects(struct guard *guard);
/* Turns the covers into entries of the view. */
void guard_add_mounts(struct guard *guard);

/* masks.c */
/* Without a source, it cannot be opened. */
void mask_add(struct guard *guard, const char *path, const char *source);
/* Covers those of `hidden` that lie in a work tree, and adds the settings that keep git from
 * noticing. */
void masks_add_for(struct guard *guard, const struct git_repository *repository,
                   const struct strv *hidden, struct buf *settings);

/* config_copies.c */
/* `additions` are settings for its copy. */
void config_copies_add(struct guard *guard, const struct git_repository *repository,
                       const struct buf *additions);
void config_copies_refresh(struct guard *guard, const char *path);
void config_copies_conclude(struct guard *guard);

/* planted.c */
void planted_make_inert(struct guard *guard, const char *path);
void planted_sweep(struct guard *guard);
