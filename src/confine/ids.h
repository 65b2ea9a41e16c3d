/* Which of the host's user and group ids stand behind those in a sandbox. */
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include "base/error.h"

#define IDS_PER_RANGE 65536
#define ID_MAP_SIZE 192
/* `user`, in a server's sandboxes. */
#define GUEST_ID 1000

enum ids_kind {
	IDS_SINGLE,      /* only the caller's own */
	IDS_RESERVED,    /* under root: a range that no account uses */
	IDS_SUBORDINATE, /* from /etc/subuid and /etc/subgid; `user` is the caller */
};

struct ids {
	enum ids_kind kind;
	uid_t uid, uid_base; /* the caller's, and the start of the range */
	gid_t gid, gid_base;
};

/* The contents of uid_map and gid_map. */
struct id_map {
	char users[ID_MAP_SIZE], groups[ID_MAP_SIZE];
	enum ids_kind kind;
};

/* Subordinate ids cost two more programs at each start, so they are used only if wanted. */
int ids_find(bool want_range, struct ids *out, struct error *err);

/* For `run`: the guest has the caller's numbers. */
struct id_map id_map_as_caller(const struct ids *ids);
/*
 * For `run` in a stored template: the guest is the caller, under these numbers. Under subordinate
 * ids they change places with those of `user`, so that their files in a layer are not the guest's.
 */
struct id_map id_map_as_user(const struct ids *ids, uid_t uid, gid_t gid);
/* For a keeper, which is root in its namespace. */
struct id_map id_map_outer(const struct ids *ids);
/* For a sandbox, from within its keeper's namespace. With one id, these are its numbers. */
struct id_map id_map_inner(bool has_range, uid_t uid, gid_t gid);
/* The owners of a file of the host, as id_map_outer() shows them; root, if it does not. */
void ids_of_guest(const struct ids *ids, const struct stat *st, uid_t *uid, gid_t *gid);
/* For a namespace within the caller's, with all of its ids as they are. Safe after clone(). */
int id_map_write_same(pid_t pid);
int id_map_write(const struct id_map *map, pid_t pid, struct error *err);

/* A new user namespace with this map, and no process in it. */
int ids_open_new_namespace(const struct id_map *map, struct error *err);
/* The user namespace of a process. */
int ids_open_namespace(pid_t pid, struct error *err);
/*
 * Under root: a user namespace for an idmapped mount, on which the files of one host user and group
 * belong to the sandbox's `uid` and `gid`. No other id of the host can be read or written as its
 * own.
 */
int ids_open_mount_mapping(const struct ids *ids, uid_t owner, gid_t group, uid_t uid, gid_t gid,
                           struct error *err);
