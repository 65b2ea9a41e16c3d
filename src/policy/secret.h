/* Credentials that a sandbox may use but not see. A policy says where each comes from, not what it
 * is. */
#pragma once

#include "base/json.h"
#include "policy/pattern.h"

#define SECRETS_MAX 64
#define PLACEHOLDER_SIZE 128

/* With this name, a secret signs requests instead of being sent, and brings the other two along. */
#define AWS_SECRET_KEY "AWS_SECRET_ACCESS_KEY"
#define AWS_KEY_ID "AWS_ACCESS_KEY_ID"
#define AWS_SESSION_TOKEN "AWS_SESSION_TOKEN"

enum secret_source {
	SECRET_FROM_VARIABLE,
	SECRET_FROM_FILE,
	SECRET_FROM_COMMAND,
};

struct secret {
	char *name;
	bool declared; /* by --secret, and not only given a source */
	/* None for a database's URL, which names its own. */
	struct host_pattern *hosts;
	size_t host_count;
	enum secret_source source;
	char *from; /* a path or a command; for a variable, NULL means `name` */
	uint64_t refresh_ms;
	uint64_t timeout_ms;                /* for a command */
	char *header, *query;               /* if set, the one place that it may be put */
	char placeholder[PLACEHOLDER_SIZE]; /* if empty, each start makes up another */
};

struct secrets {
	struct secret *items;
	size_t count;
};

void secrets_done(struct secrets *secrets);
struct secret *secrets_find(const struct secrets *secrets, const char *name);
/* NAME=HOST[:PORT], or NAME alone. */
int secrets_declare(struct secrets *secrets, struct span text, struct error *err);
/* {"name", "hosts", "env" or "file" or "command", "refresh", "timeout", "header", "query",
 * "placeholder"} */
int secrets_declare_json(struct secrets *secrets, json_t *object, struct error *err);
/* NAME=PATH or NAME=COMMAND */
int secrets_set_source(struct secrets *secrets, enum secret_source source, struct span text,
                       struct error *err);
/* Adds `name` with the hosts of another, unless it is there. */
void secrets_add_companion(struct secrets *secrets, const char *name, const char *of);

/* A guess, for warnings: would this variable be better passed as a secret? */
bool looks_like_credential(const char *assignment);
