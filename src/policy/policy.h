/*
 * What a sandbox may see and use. Flags and policy files fill the same fields, through one table.
 * Nothing here does I/O: paths are made absolute and clean, but not looked at.
 */
#pragma once

#include "base/error.h"
#include "base/limits.h"
#include "policy/network.h"
#include "policy/secret.h"

#define POLICY_MOUNTS_MAX 256
/* With a secret's name, the origin of the rules that let its hosts be reached. */
#define SECRET_ORIGIN "secret "
/* Where hutch's own programs are inside a sandbox. */
#define GUEST_PROGRAMS "/.hutch"
/* And where it keeps what stands in for a project's hidden and protected files. */
#define GUEST_STAND_INS "/.hutch-project"

enum policy_user {
	POLICY_FOR_RUN = 1,
	POLICY_FOR_SERVE = 2,
};

struct policy;

/* What the meaning of a field depends on. */
struct policy_context {
	enum policy_user user;
	const char *cwd;   /* absolute and clean */
	const char *home;  /* the same */
	const char *state; /* the same; the state folder, which need not exist */
	const struct strv *env;
	uint64_t host_memory;
	bool memory_holds_layers; /* tmpfs has the user xattrs that an overlay needs */
	/* Reads a profile, and applies it. May be NULL. */
	int (*apply_profile)(struct policy *policy, const char *name, struct error *err);
};

struct policy_mount {
	char *source, *dest;
	bool writable;
	char *real_source; /* with links resolved, once the caller has; NULL if it has none */
	bool layered;      /* the sandbox can write to it, but the host's files stay as they are */
	bool narrows;      /* an untrusted file added it, so it must bring nothing into view */
};

struct policy_output {
	char *path, *host_dir;
};

struct published_port {
	uint16_t host_port, port;
};

/* A first phase, with a network of its own and none of the data. */
struct setup_phase {
	char *command; /* NULL if there is none */
	struct network network;
	struct strv files;
	struct strv real_files; /* the same with links resolved, once the caller has */
};

/* The weakest first. */
enum level {
	LEVEL_LANDLOCK = -1,
	LEVEL_PROCESS,
	LEVEL_GVISOR,
	LEVEL_MICROVM,
	LEVEL_KUBERNETES, /* stands apart: a server has either this one alone, or those above */
};

const char *level_name(enum level level);
/* A server has no `landlock`, and a run no `kubernetes`. */
int level_parse(const char *name, bool for_run, enum level *out, struct error *err);
/* A stored template can ask for neither. */
int level_parse_for_template(const char *name, enum level *out, struct error *err);

static inline bool level_has_own_kernel(enum level level)
{
	return level == LEVEL_GVISOR || level == LEVEL_MICROVM;
}

/* What becomes of changes to the current folder. */
enum changes {
	CHANGES_AS_MOUNTED,
	CHANGES_DROPPED,  /* --scratch */
	CHANGES_REVIEWED, /* --review */
};

/* A file that is put in the sandbox: read-only, or in the home folder a first version to change. */
struct policy_file {
	char *path; /* absolute, or relative to the sandbox's home folder */
	char *text;
	char *if_secret;   /* without this secret, it is left out; may be NULL */
	bool needs_mounts; /* so it is at a level that has none */
};

struct policy {
	const struct policy_context *context;
	enum level level;
	bool emulate;   /* a microVM may run without KVM */
	char *template; /* the name of a stored one; NULL for `host` */
	bool isolation_named, template_named, allow_named;
	struct policy_mount *mounts;
	size_t mount_count;
	struct policy_output *outputs;
	size_t output_count;
	struct strv env; /* NAME=VALUE */
	struct limits limits;
	struct network network;
	struct secrets secrets;
	struct published_port published[HOST_PORTS_MAX];
	size_t published_count;
	char *audit_path;   /* may be NULL */
	const char *tenant; /* borrowed, for audit lines; NULL outside a server */
	struct setup_phase setup;
	bool strict;
	bool learns;                /* the destinations that are used are to be reported */
	struct strv hidden, exempt; /* the patterns of --hide and --show, as given */
	enum changes changes;
	struct strv devices;
	bool gpu;
	struct policy_file *files;
	size_t file_count;
	char *name;    /* may be NULL */
	char *profile; /* the first that was named, or NULL */
	size_t profiles_applied;
	bool writes_project, keeps_home, tells_git_user;
	struct strv optional_secrets, required_secrets;
	char *secret_help; /* may be NULL */
	const char *place; /* while a file is applied, its name and line */
	json_t *places;    /* of entries that can only be found wrong later */
	/* Folders of the host, once the caller has made them; else NULL. */
	char *kept_home; /* becomes the home folder */
	char *layer;     /* an empty one, for the changes to the current folder */
};

enum policy_field_shape {
	FIELD_SINGLE, /* a later value replaces an earlier one */
	FIELD_LIST,   /* values add up */
	FIELD_SWITCH, /* as a flag, it takes no value */
};

struct policy_field {
	const char *name;
	const char *value_name, *help;
	enum policy_field_shape shape;
	unsigned users; /* enum policy_user bits */
	int (*set)(struct policy *policy, int variant, const char *value, struct error *err);
	int variant;
	/* Optional: for an item that a policy file gives as an object. */
	int (*set_object)(struct policy *policy, int variant, json_t *object, struct error *err);
};

/* Ended by an entry with no name. */
extern const struct policy_field policy_fields[];

/* The defaults for the context's user. The context must outlive the policy. */
void policy_init(struct policy *policy, const struct policy_context *context);
void policy_done(struct policy *policy);

const struct policy_field *policy_find_field(struct span name);
/* The field that a mistyped name was probably meant to be, or NULL. */
const struct policy_field *policy_guess_field(struct span name);
/* Refuses a field that is for the other subcommand. */
int policy_check_user(const struct policy *policy, const struct policy_field *field,
                      struct error *err);
int policy_parse_switch(const char *value, bool *out, struct error *err);
int policy_set(struct policy *policy, const struct policy_field *field, const char *value,
               struct error *err);
/* Applies the text of a policy file. */
int policy_apply_json(struct policy *policy, struct span text, struct error *err);
/*
 * Applies a tenant's file, which may be NULL, to a new policy. What the file does not say of level,
 * template, limits, network and audit is the server's. Mounts, variables, secrets and host ports
 * never are.
 */
struct document;
int policy_apply_for_tenant(struct policy *policy, const struct policy *server,
                            const struct document *document, struct error *err);
/* Once every field is set: checks them against each other, and adds what they imply. */
int policy_finish(struct policy *policy, struct error *err);

/* Notes where a file gives this entry, so that policy_blame() can put that before an error. */
void policy_note_place(struct policy *policy, const char *kind, struct span entry);
/* NULL if no file gave it. */
const char *policy_place(const struct policy *policy, const char *kind, const char *entry);
/* Returns the error's code. */
int policy_blame(const struct policy *policy, const char *kind, const char *entry,
                 struct error *err);

/* Makes a path absolute and clean, from the current folder or "~". On the heap. */
char *policy_resolve_path(const struct policy *policy, struct span path);
/* Refuses a path that the sandbox needs for itself. */
int policy_check_guest_path(const char *path, struct error *err);

/* A sandbox's name is also a folder's. */
int policy_check_name(const char *name, struct error *err);

/* Adds a mount, in place of any other at its destination. Both paths are absolute and clean. */
int policy_add_mount(struct policy *policy, const char *source, const char *dest, bool writable,
                     struct error *err);
/* Adds a file, in place of any other at that path. The result is short-lived. */
struct policy_file *policy_put_file(struct policy *policy, const char *path, const char *text);
void policy_file_done(struct policy_file *file);
/* The innermost mount that holds a path of the sandbox, or NULL. */
const struct policy_mount *policy_mount_at(const struct policy *policy, const char *path);
bool policy_writes_to_host(const struct policy *policy);
/* Must changes to the current folder go to a folder on disk? */
bool policy_needs_layer(const struct policy *policy);
/* Can any connection leave? */
bool policy_has_network(const struct policy *policy);
