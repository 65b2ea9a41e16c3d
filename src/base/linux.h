/* System calls that the oldest glibc and kernel headers we build with do not declare. */
#pragma once

#include <fcntl.h>
#include <linux/mount.h>
#include <linux/sched.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/macros.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#ifndef AT_RECURSIVE
#define AT_RECURSIVE 0x8000
#endif
#define UMOUNT_DETACH 2 /* <sys/mount.h> has it, but clashes with <linux/mount.h> */

#define LANDLOCK_FS_REFER (1ULL << 13)
#define LANDLOCK_FS_TRUNCATE (1ULL << 14)
#define LANDLOCK_FS_RESOLVE_UNIX (1ULL << 16)
#define LANDLOCK_NET_CONNECT_TCP (1ULL << 1)
#define LANDLOCK_SCOPED_ABSTRACT_UNIX (1ULL << 0)
#define LANDLOCK_SCOPED_SIGNAL (1ULL << 1)
/* The version of Landlock's interface that brought each. */
#define LANDLOCK_ABI_REFER 2
#define LANDLOCK_ABI_TRUNCATE 3
#define LANDLOCK_ABI_TCP 4
#define LANDLOCK_ABI_SCOPES 6
#define LANDLOCK_ABI_RESOLVE_UNIX 9

#define SECCOMP_WAIT_KILLABLE_RECV (1UL << 5) /* Linux 5.19 */
/* Newer calls have one number on all architectures. */
#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif

/* A system call's result, or its negative errno. */
static inline int sys_result(long result)
{
	return result < 0 ? last_errno() : (int)result;
}

#define SYS(name, ...) sys_result(syscall(SYS_##name, __VA_ARGS__))

static inline int sys_pidfd_kill(int pidfd, int signal)
{
	return SYS(pidfd_send_signal, pidfd, signal, NULL, 0);
}

/* clone(), for a child that shares our memory and so needs a stack of its own. */
static inline pid_t clone_on_stack(int (*run)(void *), char *stack, size_t size, int flags,
                                   void *argument)
{
#ifdef __SANITIZE_ADDRESS__
	/* The last child never returned, so its frames are still marked. */
	__asan_unpoison_memory_region(stack, size);
#endif
	return clone(run, stack + size, flags, argument);
}

#ifndef SO_PASSRIGHTS
#define SO_PASSRIGHTS 83 /* Linux 6.16 */
#endif
