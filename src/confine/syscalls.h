/* The reviewed table of system calls, from which filter_compiler.c makes the seccomp filters. */
#pragma once

enum verdict {
	DENY, /* ENOSYS, which is also the answer to all that is not listed */
	ALLOW,
	ALLOW_TO_JOIN,     /* only in the warm process, until its fork has entered a sandbox */
	ALLOW_WITH_SETID,  /* only where setuid bits may be set, since its mode cannot be checked */
	CHECK_NAMESPACES,  /* no new namespace */
	CHECK_SOCKET,      /* Unix, IP and routing sockets */
	CHECK_UNIX_SOCKET, /* only the first */
	CHECK_IOCTL,       /* nothing that types into a terminal */
	CHECK_PERSONALITY, /* the ordinary ones */
	CHECK_FALLOCATE,   /* no space beyond a file's size, which RLIMIT_FSIZE would not see */
	CHECK_MODE_1,      /* no setuid or setgid bit in that argument */
	CHECK_MODE_2,
	CHECK_OPEN_MODE_2, /* the same, if the flags before it create a file */
	CHECK_OPEN_MODE_3,
};

struct syscall_group {
	enum verdict verdict;
	/* Separated by spaces. NAME=NUMBER for one that is newer than our oldest libseccomp. */
	const char *names;
};

/* Ended by an entry with no names. */
extern const struct syscall_group syscall_groups[];
/* The same: where runsc's filter differs from that. */
extern const struct syscall_group runsc_syscall_groups[];
