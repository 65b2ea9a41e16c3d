/* The account that a request acts for. */
#pragma once

#include "base/accounts.h"
#include "base/error.h"
#include "confine/creds.h"

struct user {
	struct account account; /* its name is empty if the request named nobody */
	struct creds creds;
};

/*
 * Looks up the request's USER or IMAGE_USER; -ESRCH if there is no such account. An agent that
 * cannot change its ids acts as itself, whoever is named.
 */
int user_from_request(struct span fields, struct user *out, struct error *err);
/* Makes an absolute path: "~" and relative paths start at the user's home. On the heap. */
char *user_resolve_path(const struct user *user, const char *path);
/* Gives an open file to the user. */
int user_adopt(const struct user *user, int fd);
/* A close-on-exec pipe that is the user's, who could not otherwise open it as /dev/stdout. */
int user_make_pipe(const struct user *user, int ends[2]);
