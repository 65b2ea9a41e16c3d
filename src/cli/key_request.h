/* What `hutch key` was asked to do. */
#pragma once

#include "base/json.h"
#include "base/strv.h"
#include "state/quotas.h"

enum key_verb {
	KEY_CREATE = 1,
	KEY_SET = 2,
	KEY_LIST = 4,
	KEY_REVOKE = 8,
};

struct key_request {
	enum key_verb verb;
	struct strv words;
	const char *label, *policy_path, *server; /* NULL unless given */
	struct quotas quotas;
	bool has_quota[QUOTA_COUNT];
	bool as_json;
};

/* Returns 1 if it has printed the help instead. Afterwards, even on failure, free the words. */
int key_request_parse(struct key_request *out, char **args, struct error *err);
/* The keys that it was about. */
int key_request_print(const struct key_request *request, const json_t *rows, struct error *err);
