/*
 * Templates at rest, in the folder "templates" of the state folder. docs/templates.md has the
 * layout.
 *
 * A name points at a record, and a record lists layers. Records and layers never change. Whatever
 * is open holds a lock (flock), which keeps collection away. The lock goes with the descriptor, so
 * a process that is handed a `lock_fd` holds it too, for as long as it keeps that open.
 *
 * Each _done() accepts a zeroed object, and is due even after a failure. What is opened from a
 * store may outlive it, but for a draft.
 */
#pragma once

#include "base/strv.h"
#include "confine/ids.h"

/* 64 hexadecimal digits, and a NUL. */
#define LAYER_ID_SIZE 65
/* A UUID, as E2B's build ids are. */
#define RECORD_ID_SIZE 37
#define TEMPLATE_LAYERS_MAX 127
#define TEMPLATE_NAME_MAX 240
/* A server goes through these for each sandbox, on its event loop. */
#define TEMPLATE_VARIABLES_MAX 1000
#define TEMPLATE_WORKDIR_MAX 1024
/* How long a ready command may keep failing. */
#define READY_WITHIN_MS 600000

struct template_store {
	char *path;
	int fd;
	/* The range that the layers' owners are shifted into, by id_map_outer(). */
	struct ids ids;
	/*
	 * Set these after opening, to act for a server's tenant. `owner` is borrowed, and NULL for
	 * the operator. An owner has names of its own, and can also open the operator's public
	 * ones. With `keeps_private`, the operator's new names are not public.
	 */
	const char *owner;
	bool keeps_private;
};

/* `state_path` is from state_locate(). Without `create`, a missing store gives -ENOENT. */
int template_store_open(struct template_store *store, const char *state_path, bool create,
                        struct error *err);
void template_store_done(struct template_store *store);
#define AUTO_TEMPLATE_STORE CLEANUP(template_store_done)

/*
 * Calls `function` in a forked child that is root of a new user namespace with id_map_outer(), and
 * waits for it. There, layers' files have the owners that a sandbox sees, and all can be read and
 * changed. Reach them by descriptors opened beforehand: the state folder may be closed to it.
 */
int template_store_run_inside(const struct template_store *store,
                              int (*function)(void *context, struct error *err), void *context,
                              struct error *err);
/* tree_remove(), for a tree with shifted ids. */
int template_store_remove_tree(const struct template_store *store, int dir_fd, const char *name,
                               struct error *err);
/*
 * Removes the records and layers that no name, lock or recent step keeps, and what killed programs
 * left. With `drop_steps`, the step cache is emptied first.
 */
int template_store_collect(const struct template_store *store, bool drop_steps, struct error *err);
/*
 * Sees to it that the owner's layers take at most that many bytes, by collection and then by
 * dropping the owner's cached steps. -EDQUOT if what is left takes more.
 */
int template_store_fit(const struct template_store *store, uint64_t most, struct error *err);

/* Layers. Each is a tree in the form that overlayfs takes with `userxattr`. */

struct layer {
	char id[LAYER_ID_SIZE];
	char *path; /* of the tree: STORE/layers/ID/tree */
	int lock_fd;
};

/* -ENOENT if the store has none of that id. */
int layer_open(const struct template_store *store, const char *id, struct layer *out,
               struct error *err);
void layer_done(struct layer *layer);
#define AUTO_LAYER CLEANUP(layer_done)

/* A work folder, on the layers' file system. If its maker is killed, collection removes it. */
struct layer_draft {
	const struct template_store *store;
	char *path;
	int fd;
};

#define LAYER_TREE "tree"

/* It belongs to the sandbox's root, and holds an empty folder LAYER_TREE that does too. */
int layer_draft_new(const struct template_store *store, struct layer_draft *out, struct error *err);
/*
 * Syncs the draft's LAYER_TREE, which may have been filled or renamed over, and makes it the layer
 * `id`, or one with a random id if that is NULL. If that layer exists, it is opened instead. All
 * else in the draft is left for layer_draft_done().
 */
int layer_draft_commit(struct layer_draft *draft, const char *id, struct layer *out,
                       struct error *err);
/* Removes the folder and what is left in it. */
void layer_draft_done(struct layer_draft *draft);
#define AUTO_LAYER_DRAFT CLEANUP(layer_draft_done)

/*
 * The step cache maps a key (64 hexadecimal digits) to a layer, and keeps that from collection
 * until it has not been asked for in STEP_KEPT_DAYS. A miss is -ENOENT.
 */
#define STEP_KEPT_DAYS 7
int step_cache_get(const struct template_store *store, const char *key, struct layer *out,
                   struct error *err);
int step_cache_put(const struct template_store *store, const char *key, const struct layer *layer,
                   struct error *err);

/* Records and names. */

/* It owns all that it points at. What is not set is NULL, empty or 0. */
struct template_record {
	char id[RECORD_ID_SIZE];
	uint64_t created_ms;
	char *source;       /* for people: a reference, or a path */
	struct strv layers; /* ids, the lowest first */
	struct strv env;    /* NAME=VALUE */
	char *user;         /* as an image has it: NAME or NUMBER, and perhaps :GROUP */
	char *workdir;
	struct strv entrypoint, command; /* the image's ENTRYPOINT and CMD */
	char *start_command, *ready_command;
	struct strv warm_modules;
	uint64_t cpu_millis, memory_bytes; /* defaults for its sandboxes */
	int level; /* the weakest that they may have, as policy.h's enum level */
};

void template_record_done(struct template_record *record);
#define AUTO_TEMPLATE_RECORD CLEANUP(template_record_done)

struct template_handle {
	char *name; /* with its tag */
	struct template_record record;
	/* The layers' trees, the lowest first. There may be none; none is there twice. */
	struct strv layer_paths;
	/* This one lock keeps the record and all its layers. */
	int lock_fd;
	bool is_public; /* it is the operator's, and every owner can open it */
};

/* Checks a name, and adds ":latest" if it has no tag. On the heap. "host" is refused. */
int template_name_parse(const char *text, char **out, struct error *err);
/* -ENOENT if there is no template of that name. */
int template_open(const struct template_store *store, const char *name, struct template_handle *out,
                  struct error *err);
/* Whether that would find a parsed name, and with that record unless it is NULL. It reads none. */
bool template_has_name(const struct template_store *store, const char *name, const char *record_id);
/* As template_open(), by a record's id, which stays valid while a name points at it or a lock is
 * held. */
int template_open_record(const struct template_store *store, const char *id,
                         struct template_handle *out, struct error *err);
void template_done(struct template_handle *handle);
#define AUTO_TEMPLATE CLEANUP(template_done)

/*
 * Keeps an open record and its layers from collection for as long as the file `name` is in
 * `dir_fd`, a folder within the state folder. So removing that folder unpins it, and nothing can be
 * forgotten. It outlasts a crash once the folder has been synced. A pin of that name is replaced.
 */
int template_pin(const struct template_store *store, const char *record_id, int dir_fd,
                 const char *name, struct error *err);

/* A random UUID. */
void template_new_id(char id[RECORD_ID_SIZE]);
/*
 * Gives the record its time, and an id unless it has one, writes it, and opens it. The caller has
 * its layers open.
 */
int template_save_unnamed(const struct template_store *store, struct template_record *record,
                          struct template_handle *out, struct error *err);
/* Points `name` at a record that is open. The one before is left for template_store_collect(). */
int template_set_name(const struct template_store *store, const char *name, const char *record_id,
                      struct error *err);
/* Those two, all or nothing. */
int template_save(const struct template_store *store, const char *name,
                  struct template_record *record, struct error *err);
/* For one of the operator's names. */
int template_set_public(const struct template_store *store, const char *name, bool is_public,
                        struct error *err);
/* Removes only the name, which must be the owner's own. */
int template_remove(const struct template_store *store, const char *name, struct error *err);
/* Each of the owner's own names, sorted. */
void template_list(const struct template_store *store, struct strv *names);
/* Those that are `name` with any tag. */
void template_list_tags(const struct template_store *store, struct span name, struct strv *names);
/* What precedes the tag of a name that has been parsed. */
struct span template_untagged(const char *name);
/* What the layers take on disk, whether or not other templates share them. */
uint64_t template_measure(const struct template_store *store, const struct template_record *record);
