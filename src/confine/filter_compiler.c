/*
 * Runs at build time: turns the table in syscalls.c into classic BPF, printed as C.
 *
 * The kernel's time to load a filter grows with its length and with the steps that each call takes
 * through it. So neighbouring calls with one verdict become a range, and the ranges a binary tree.
 * libseccomp only supplies the numbers.
 */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/stat.h>

#include "base/macros.h"
#include "confine/syscalls.h"

#define NUMBERS 1024
#define SET_DELEGATION (1024 + 16) /* a lease by another name, which our headers may lack */

/* The kernel reads each of the checked arguments as 32 bits, so only those are compared. */
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define LOAD_ARG(n) LOAD(args[n])
#define IF_EQUAL(value, yes, no) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, yes, no)
#define IF_ANY(bits, yes, no) BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, bits, yes, no)
#define PASS BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define FAIL(code) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (code))

#define NEW_NAMESPACES                                                                             \
	(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | \
	 CLONE_NEWCGROUP | CLONE_NEWTIME)
#define MODE_CHECK(n) LOAD_ARG(n), IF_ANY(S_ISUID | S_ISGID, 0, 1), FAIL(EPERM), PASS
#define CREATES (O_CREAT | (O_TMPFILE & ~O_DIRECTORY))
#define OPEN_CHECK(n) LOAD_ARG((n)-1), IF_ANY(CREATES, 0, 3), MODE_CHECK(n)

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arguments are read low half first");

struct program {
	size_t len;
	struct sock_filter code[512];
};

#define PROGRAM(...)                                                                               \
	{                                                                                          \
		sizeof((struct sock_filter[]){ __VA_ARGS__ }) / sizeof(struct sock_filter),        \
		{                                                                                  \
			__VA_ARGS__                                                                \
		}                                                                                  \
	}

/* clang-format off */
static const struct program leaves[] = {
	[DENY] = PROGRAM(FAIL(ENOSYS)),
	[ALLOW] = PROGRAM(PASS),
	[CHECK_NAMESPACES] = PROGRAM(LOAD_ARG(0), IF_ANY(NEW_NAMESPACES, 0, 1), FAIL(EPERM), PASS),
	[CHECK_SOCKET] = PROGRAM(
		LOAD_ARG(0),
		IF_EQUAL(AF_UNIX, 13, 0),
		IF_EQUAL(AF_INET, 6, 0),
		IF_EQUAL(AF_INET6, 5, 0),
		IF_EQUAL(AF_NETLINK, 1, 0),
		FAIL(EAFNOSUPPORT),
		LOAD_ARG(2),
		IF_EQUAL(NETLINK_ROUTE, 7, 0),
		FAIL(EPROTONOSUPPORT),
		/* Naming another protocol, or a type that implies one, would load its module. */
		LOAD_ARG(2),
		IF_EQUAL(0, 5, 0),
		IF_EQUAL(IPPROTO_TCP, 3, 0),
		IF_EQUAL(IPPROTO_UDP, 2, 0),
		IF_EQUAL(IPPROTO_ICMP, 1, 0),
		IF_EQUAL(IPPROTO_ICMPV6, 0, 4),
		PASS,
		LOAD_ARG(1),
		IF_ANY(0xf & ~(SOCK_STREAM | SOCK_DGRAM), 1, 0),
		PASS,
		FAIL(EPROTONOSUPPORT)),
	[CHECK_UNIX_SOCKET] = PROGRAM(LOAD_ARG(0), IF_EQUAL(AF_UNIX, 0, 1), PASS, FAIL(EAFNOSUPPORT)),
	[CHECK_IOCTL] = PROGRAM(
		LOAD_ARG(1),
		IF_EQUAL(TIOCSTI, 3, 0),
		IF_EQUAL(TIOCLINUX, 2, 0),
		IF_EQUAL(TIOCSETD, 1, 0),
		PASS,
		FAIL(EPERM)),
	[CHECK_PERSONALITY] = PROGRAM(
		LOAD_ARG(0),
		IF_EQUAL(0xffffffff, 1, 0),
		IF_ANY(~(unsigned)(ADDR_NO_RANDOMIZE | UNAME26 | PER_LINUX32), 1, 0),
		PASS,
		FAIL(EPERM)),
	[CHECK_FALLOCATE] = PROGRAM(
		LOAD_ARG(1),
		IF_ANY(FALLOC_FL_PUNCH_HOLE, 2, 0),
		IF_ANY(FALLOC_FL_KEEP_SIZE, 0, 1),
		FAIL(EOPNOTSUPP),
		PASS),
	[CHECK_MODE_1] = PROGRAM(MODE_CHECK(1)),
	[CHECK_MODE_2] = PROGRAM(MODE_CHECK(2)),
	[CHECK_OPEN_MODE_2] = PROGRAM(OPEN_CHECK(2)),
	[CHECK_OPEN_MODE_3] = PROGRAM(OPEN_CHECK(3)),
};
/* clang-format on */

struct range {
	unsigned first;
	enum verdict verdict;
};

static enum verdict table[NUMBERS];
static uint32_t arch;

static _Noreturn void fail(const char *problem, const char *subject)
{
	fprintf(stderr, "filter compiler: %s: %s\n", problem, subject);
	exit(1);
}

static void list_call(char *name, enum verdict verdict, bool amends)
{
	char *given = strchr(name, '=');
	int number = given ? (int)strtol(given + 1, NULL, 10)
	                   : seccomp_syscall_resolve_name_arch(arch, name);

	if (number == __NR_SCMP_ERROR || number >= NUMBERS)
		fail("unknown system call", name);
	if (number < 0)
		return; /* another architecture's */
	if (table[number] != DENY && !amends)
		fail("listed twice", name);
	table[number] = verdict;
}

static void fill_table(const struct syscall_group *groups, bool amends)
{
	for (const struct syscall_group *group = groups; group->names; group++) {
		char names[1024], *rest = names;

		if (snprintf(names, sizeof(names), "%s", group->names) >= (int)sizeof(names))
			fail("group too long", group->names);
		while (rest)
			list_call(strsep(&rest, " "), group->verdict, amends);
	}
}

static enum verdict settle(enum verdict verdict, bool joining, bool setid)
{
	if (verdict == ALLOW_TO_JOIN)
		return joining ? ALLOW : DENY;
	if (verdict == ALLOW_WITH_SETID)
		return setid ? ALLOW : DENY;
	return setid && verdict >= CHECK_MODE_1 ? ALLOW : verdict;
}

static void emit(struct program *out, const struct program *part)
{
	if (out->len + part->len > ARRAY_LEN(out->code))
		fail("program too long", "raise its size");
	memcpy(out->code + out->len, part->code, part->len * sizeof(*part->code));
	out->len += part->len;
}

static void emit_tree(struct program *out, const struct range *ranges, size_t count)
{
	size_t half = count / 2, branch = out->len;

	if (count == 1) {
		emit(out, &leaves[ranges->verdict]);
		return;
	}
	emit(out, &(struct program)PROGRAM(
			  BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, ranges[half].first, 0, 0)));
	emit_tree(out, ranges, half);
	if (out->len - branch - 1 > UINT8_MAX)
		fail("jump too long", "split the tree");
	out->code[branch].jt = (uint8_t)(out->len - branch - 1);
	emit_tree(out, ranges + half, count - half);
}

static void print(const char *name, const struct program *program)
{
	printf("static const struct sock_filter %s[] = {\n", name);
	for (const struct sock_filter *at = program->code; at < program->code + program->len; at++)
		printf("\t{ 0x%02x, %u, %u, 0x%08x },\n", at->code, at->jt, at->jf, at->k);
	printf("};\n");
}

static void print_allow_list(const char *name, bool joining, bool setid)
{
	/* A foreign ABI fails here. x32 has the native one's mark, but falls in the last range. */
	struct program program = PROGRAM(LOAD(arch), IF_EQUAL(arch, 1, 0), FAIL(ENOSYS), LOAD(nr));
	struct range ranges[NUMBERS];
	size_t count = 0;

	for (unsigned number = 0; number < NUMBERS; number++) {
		enum verdict verdict = settle(table[number], joining, setid);

		if (count == 0 || ranges[count - 1].verdict != verdict)
			ranges[count++] = (struct range){ number, verdict };
	}
	emit_tree(&program, ranges, count);
	print(name, &program);
}

int main(int argc, char **argv)
{
	arch = argc == 3 ? seccomp_arch_resolve_name(argv[1]) : 0;
	if (arch == 0 || !freopen(argv[2], "w", stdout))
		fail("usage", "ARCHITECTURE OUTPUT");
	fill_table(syscall_groups, false);

	unsigned setns = (unsigned)seccomp_syscall_resolve_name_arch(arch, "setns");
	print_allow_list("filter_plain", false, false);
	print_allow_list("filter_joining", true, false);
	print_allow_list("filter_joining_setid", true, true);
	print("filter_seal",
	      &(struct program)PROGRAM(LOAD(nr), IF_EQUAL(setns, 0, 1), FAIL(ENOSYS), PASS));

	unsigned fcntl_call = (unsigned)seccomp_syscall_resolve_name_arch(arch, "fcntl");
	print("filter_no_leases",
	      &(struct program)PROGRAM(LOAD(nr), IF_EQUAL(fcntl_call, 0, 4), LOAD_ARG(1),
	                               IF_EQUAL(F_SETLEASE, 1, 0), IF_EQUAL(SET_DELEGATION, 0, 1),
	                               FAIL(EACCES), PASS));

	fill_table(runsc_syscall_groups, true);
	print_allow_list("filter_runsc", false, false);
	print_allow_list("filter_runsc_setid", false, true);
	return fclose(stdout) == 0 ? 0 : 1;
}
