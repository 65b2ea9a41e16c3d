/*
 * `like_docker PROGRAM [ARG...]` runs a program as a default container would: with no way to make a
 * namespace, a mount or a copy of another's descriptor, and under root with few capabilities.
 */
#include <errno.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define FAIL(code) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (code))
#define REFUSE(name, code) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), FAIL(code)
#define NEW_NAMESPACES                                                                             \
	(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | \
	 CLONE_NEWCGROUP)
#define KEPT                                                                                       \
	(1 << CAP_CHOWN | 1 << CAP_DAC_OVERRIDE | 1 << CAP_FOWNER | 1 << CAP_FSETID |              \
	 1 << CAP_KILL | 1 << CAP_SETGID | 1 << CAP_SETUID | 1 << CAP_SETPCAP |                    \
	 1 << CAP_NET_BIND_SERVICE | 1 << CAP_NET_RAW | 1 << CAP_SYS_CHROOT | 1 << CAP_MKNOD |     \
	 1 << CAP_AUDIT_WRITE | 1ULL << CAP_SETFCAP)

int main(int argc, char **argv)
{
	struct sock_filter code[] = {
		LOAD(nr),
		REFUSE(clone3, ENOSYS),
		REFUSE(unshare, EPERM),
		REFUSE(setns, EPERM),
		REFUSE(mount, EPERM),
		REFUSE(umount2, EPERM),
		REFUSE(pivot_root, EPERM),
		REFUSE(open_tree, EPERM),
		REFUSE(move_mount, EPERM),
		REFUSE(fsopen, EPERM),
		REFUSE(mount_setattr, EPERM),
		REFUSE(pidfd_getfd, EPERM),
		REFUSE(kcmp, EPERM),
		REFUSE(bpf, EPERM),
		REFUSE(keyctl, EPERM),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3),
		LOAD(args[0]),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, NEW_NAMESPACES, 0, 1),
		FAIL(EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(code) / sizeof(*code), code };

	if (argc < 2)
		return 2;
	for (int capability = 0; capability < 64; capability++)
		if (!(KEPT >> capability & 1))
			prctl(PR_CAPBSET_DROP, capability, 0, 0, 0);
	/* A container does not set no_new_privs, but only root can do without it here. */
	if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program, 0, 0) == 0 ||
	    (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
	     prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program, 0, 0) == 0))
		execv(argv[1], argv + 1);
	perror(argv[1]);
	return 2;
}
