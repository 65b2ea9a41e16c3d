/* The seccomp filters, which were compiled at build time. */
#pragma once

enum filter {
	FILTER_NONE,
	FILTER_PLAIN, /* the allow list; no setuid or setgid bit can be set */
	/*
	 * For a server's sandboxes and their warm process: the allow list and setns, with or
	 * without setuid bits. Whatever is inside a sandbox also has the seal, which takes setns
	 * away.
	 */
	FILTER_JOINING,
	FILTER_JOINING_SETID,
	FILTER_SEAL,
	/* For runsc, which mounts and makes namespaces; with or without setuid bits. */
	FILTER_RUNSC,
	FILTER_RUNSC_SETID,
	/* In addition to another. Whoever holds a lease on a file keeps others from opening it. */
	FILTER_NO_LEASES,
};

/* Needs CAP_SYS_ADMIN in the caller's user namespace, or no_new_privs. */
int filter_load(enum filter filter);
