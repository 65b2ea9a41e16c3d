/* The file allow list: what the `process` level would mount, as a Landlock ruleset. */
#pragma once

#include "isolation/landlock/folder.h"

struct grants {
	int ruleset_fd;
	int terminal_fd;               /* the master of a granted terminal, or else /dev/null */
	struct strv writable, sockets; /* real paths, for the warden */
};

/* Adds the toolchains' variables to `env`. Afterwards, even on failure, grants_done() is due. */
int grants_build(struct grants *grants, int abi, const struct policy *policy,
                 const struct private_folder *folder, struct strv *env, struct error *err);
void grants_done(struct grants *grants);
