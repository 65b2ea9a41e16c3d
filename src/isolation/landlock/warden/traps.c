#include "isolation/landlock/warden/traps.h"

#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include "base/linux.h"

/* The kernel reads each of the checked arguments as 32 bits, so only those are compared. */
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define LOAD_ARG(n) LOAD(args[n])
#define KEEP(bits) BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits)
#define PASS BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define TRAP BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)
#define FAIL(code) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (code))
#define IF(value, ...) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1), __VA_ARGS__
#define UNLESS(value, then) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0), then
#define IF_ANY(bits, then) BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, bits, 0, 1), then

#define CODE(...)                                                                                  \
	(const struct sock_filter[]){ __VA_ARGS__ },                                               \
		sizeof((struct sock_filter[]){ __VA_ARGS__ }) / sizeof(struct sock_filter)

/* A datagram can be sent to any address without a connect(). */
#define ONLY_CONNECTED(then)                                                                       \
	LOAD_ARG(1), KEEP(0xf), IF(SOCK_STREAM, then), IF(SOCK_SEQPACKET, then), FAIL(EACCES)
#define NO_FAST_OPEN(n) LOAD_ARG(n), IF_ANY(MSG_FASTOPEN, FAIL(EOPNOTSUPP)), PASS
/*
 * Landlock lets any file be opened with mode 3, which is for ioctls alone, and at first let any
 * readable one be truncated. The trap is for shm.c.
 */
#define CHECK_OPEN(n)                                                                              \
	LOAD_ARG(n), KEEP(O_ACCMODE | O_TRUNC), IF(O_RDONLY | O_TRUNC, FAIL(EACCES)),              \
		KEEP(O_ACCMODE), IF(O_ACCMODE, FAIL(EACCES)), UNLESS(O_RDWR, PASS), LOAD_ARG(n),   \
		IF_ANY(O_NOFOLLOW | O_EXCL, TRAP), PASS
/* A lease would hold up whoever else opens the file. */
#define NO_LEASE IF(F_SETLEASE, FAIL(EACCES)), PASS
#define IF_OPTION(level, name, ...)                                                                \
	LOAD_ARG(1), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, level, 0, 3), LOAD_ARG(2),                \
		IF(name, __VA_ARGS__)

#define ALWAYS INT32_MAX
#define END (-1)

/* The first rule for a call decides. A foreign ABI has been refused by the allow list. */
static const struct rule {
	int below_abi;
	const struct sock_filter *code;
	size_t len;
	int calls[16];
} rules[] = {
	/* clang-format off */
	/* Sockets. IPv6 is out because binding a link-local address undoes SO_BINDTODEVICE. */
	{ ALWAYS, CODE(LOAD_ARG(0), IF(AF_NETLINK, PASS), IF(AF_INET6, FAIL(EAFNOSUPPORT)),
	               ONLY_CONNECTED(TRAP)), { SYS_socket, END } },
	{ ALWAYS, CODE(LOAD_ARG(0), UNLESS(AF_UNIX, FAIL(EOPNOTSUPP)), ONLY_CONNECTED(PASS)),
	  { SYS_socketpair, END } },
	{ ALWAYS, CODE(TRAP), { SYS_connect, SYS_bind, SYS_listen, END } },
	/*
	 * Sharing a port would take a host service's connections, so it succeeds and does nothing.
	 * The others would put off a connection, or send it elsewhere, after it has been judged.
	 */
	{ ALWAYS, CODE(IF_OPTION(SOL_SOCKET, SO_REUSEPORT, FAIL(0)),
	               IF_OPTION(IPPROTO_TCP, TCP_FASTOPEN_CONNECT, FAIL(EOPNOTSUPP)),
	               IF_OPTION(IPPROTO_TCP, TCP_ULP, FAIL(ENOENT)),
	               IF_OPTION(IPPROTO_IP, IP_OPTIONS, FAIL(EPERM)), PASS),
	  { SYS_setsockopt, END } },
	{ ALWAYS, CODE(NO_FAST_OPEN(2)), { SYS_sendmsg, END } },
	{ ALWAYS, CODE(NO_FAST_OPEN(3)), { SYS_sendto, SYS_sendmmsg, END } },

	/* What Landlock does not cover of files. File systems have ioctls that change them. */
	{ ALWAYS, CODE(TRAP),
	  { SYS_fchmod, SYS_fchmodat, SYS_fchmodat2, SYS_fchown, SYS_fchownat, SYS_utimensat,
	    SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr,
	    SYS_fremovexattr, END } },
	{ ALWAYS, CODE(LOAD_ARG(1), IF(TIOCGPTPEER, TRAP), IF(FICLONE, PASS), IF(FICLONERANGE, PASS),
	               IF(FS_IOC_GETFLAGS, PASS), IF(FIOSETOWN, FAIL(EPERM)),
	               IF(SIOCSPGRP, FAIL(EPERM)), KEEP(0xff00), IF('T' << 8, PASS),
	               IF(SOCK_IOC_TYPE << 8, PASS), FAIL(ENOTTY)), { SYS_ioctl, END } },
	{ LANDLOCK_ABI_TRUNCATE, CODE(TRAP), { SYS_truncate, END } },
	{ ALWAYS, CODE(CHECK_OPEN(2)), { SYS_openat, END } },
#ifdef SYS_open
	{ ALWAYS, CODE(CHECK_OPEN(1)), { SYS_open, END } },
	{ ALWAYS, CODE(TRAP), { SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes,
	                        SYS_futimesat, SYS_link, SYS_unlink, END } },
#else
	{ ALWAYS, CODE(LOAD_ARG(0), IF((uint32_t)AT_FDCWD, TRAP), PASS),
	  { SYS_linkat, SYS_unlinkat, END } },
#endif

	/* Other processes. Landlock already keeps tracers from them. */
	{ ALWAYS, CODE(LOAD_ARG(0), IF(0, PASS), TRAP),
	  { SYS_prlimit64, SYS_sched_setaffinity, SYS_sched_setparam, SYS_sched_setscheduler,
	    SYS_sched_setattr, END } },
	{ ALWAYS, CODE(TRAP), { SYS_setpriority, SYS_ioprio_set, END } },
	{ LANDLOCK_ABI_SCOPES, CODE(TRAP),
	  { SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo,
	    SYS_setsid, SYS_setpgid, END } },
	{ LANDLOCK_ABI_SCOPES, CODE(FAIL(ENOSYS)), { SYS_pidfd_send_signal, END } },
	{ LANDLOCK_ABI_SCOPES, CODE(LOAD_ARG(1), IF(F_SETOWN, TRAP), IF(F_SETOWN_EX, FAIL(EPERM)),
	                            NO_LEASE), { SYS_fcntl, END } },
	{ ALWAYS, CODE(LOAD_ARG(1), NO_LEASE), { SYS_fcntl, END } },
	{ ALWAYS, CODE(FAIL(ENOSYS)),
	  { SYS_shmget, SYS_shmat, SYS_shmdt, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop,
	    SYS_semctl, SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink,
	    END } },

	/* The warden must be able to read a guest's arguments, so this succeeds and does nothing. */
	{ ALWAYS, CODE(LOAD_ARG(0), IF(PR_SET_DUMPABLE, FAIL(0)), PASS), { SYS_prctl, END } },
	/* Were the warden gone, a guest could listen in its place, and let every call through. */
	{ ALWAYS, CODE(LOAD_ARG(1), IF_ANY(SECCOMP_FILTER_FLAG_NEW_LISTENER, FAIL(EBUSY)), PASS),
	  { SYS_seccomp, END } },
	/* clang-format on */
};

struct program {
	unsigned short len;
	struct sock_filter code[256];
};

static void add_rule(struct program *program, const struct rule *rule)
{
	uint8_t count = 0;

	while (rule->calls[count] != END)
		count++;
	for (uint8_t i = 0; i < count; i++) {
		uint8_t later = (uint8_t)(count - 1 - i);

		program->code[program->len++] =
			(struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, rule->calls[i],
		                                     later, later ? 0 : (uint8_t)rule->len);
	}
	for (size_t i = 0; i < rule->len; i++)
		program->code[program->len++] = rule->code[i];
}

int traps_load(int abi)
{
	struct program program = { 1, { LOAD(nr) } };

	ARRAY_EACH(rule, rules) {
		if (program.len + ARRAY_LEN(rule->calls) + rule->len >= ARRAY_LEN(program.code))
			return -E2BIG;
		if (abi < rule->below_abi)
			add_rule(&program, rule);
	}
	program.code[program.len++] = (struct sock_filter)PASS;

	const struct sock_fprog loaded = { program.len, program.code };
	/* Where the kernel can, a call that we have begun to answer is not interrupted. */
	int r = SYS(seccomp, SECCOMP_SET_MODE_FILTER,
	            SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_WAIT_KILLABLE_RECV, &loaded);
	return r != -EINVAL ? r
	                    : SYS(seccomp, SECCOMP_SET_MODE_FILTER,
	                          SECCOMP_FILTER_FLAG_NEW_LISTENER, &loaded);
}
