/*
 * Left out on purpose: mounting, chroot and pivot_root; clone3, whose flags a filter cannot read;
 * io_uring, bpf, perf_event_open and userfaultfd; keyrings; file handles and fanotify; vmsplice and
 * the moving of pages; modules, kexec, swap, quotas, the kernel's log, and setting the clock.
 */
#include "confine/syscalls.h"

#include <stddef.h>

const struct syscall_group syscall_groups[] = {
	/* Descriptors */
	{ ALLOW, "read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek "
	         "close close_range dup dup2 dup3 fcntl flock pipe pipe2 sendfile splice tee "
	         "copy_file_range fsync fdatasync sync syncfs sync_file_range fadvise64 readahead "
	         "ftruncate memfd_create io_setup io_destroy io_submit io_cancel "
	         "io_getevents io_pgetevents" },
	{ CHECK_IOCTL, "ioctl" },
	{ CHECK_FALLOCATE, "fallocate" },
	/* Waiting */
	{ ALLOW, "poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait "
	         "epoll_pwait epoll_pwait2 eventfd eventfd2 inotify_init inotify_init1 "
	         "inotify_add_watch inotify_rm_watch futex futex_waitv=449 futex_wake=454 "
	         "futex_wait=455 futex_requeue=456 pause restart_syscall" },
	/* Paths. mkdir ignores setuid and setgid bits. */
	{ ALLOW, "stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 "
	         "getdents getdents64 getcwd chdir fchdir readlink readlinkat mkdir mkdirat rmdir "
	         "unlink unlinkat rename renameat renameat2 link linkat symlink symlinkat truncate "
	         "chown fchown lchown fchownat utime utimes futimesat utimensat umask "
	         "getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr "
	         "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr" },
	{ CHECK_MODE_1, "chmod fchmod creat mknod" },
	{ CHECK_MODE_2, "fchmodat fchmodat2=452 mknodat" },
	{ CHECK_OPEN_MODE_2, "open" },
	{ CHECK_OPEN_MODE_3, "openat" },
	{ ALLOW_WITH_SETID, "openat2" },
	/* Memory */
	{ ALLOW, "brk mmap munmap mremap mprotect msync madvise mincore mlock mlock2 munlock "
	         "mlockall munlockall membarrier pkey_alloc pkey_free pkey_mprotect mbind "
	         "get_mempolicy set_mempolicy map_shadow_stack=453 mseal=462" },
	/* Processes. Debuggers reach only the sandbox's own. */
	{ ALLOW,
	  "fork vfork execve execveat exit exit_group wait4 waitid getpid getppid gettid "
	  "getpgid getpgrp setpgid getsid setsid set_tid_address set_robust_list "
	  "get_robust_list rseq arch_prctl prctl pidfd_open pidfd_send_signal "
	  "ptrace process_vm_readv process_vm_writev getrlimit setrlimit prlimit64 getrusage" },
	{ CHECK_NAMESPACES, "clone unshare" },
	{ CHECK_PERSONALITY, "personality" },
	{ ALLOW_TO_JOIN, "setns" },
	/* Scheduling */
	{ ALLOW, "sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_setparam "
	         "sched_getscheduler sched_setscheduler sched_getattr sched_setattr "
	         "sched_get_priority_max sched_get_priority_min sched_rr_get_interval getpriority "
	         "setpriority ioprio_get ioprio_set getcpu" },
	/* Identity, and a guest's own sandboxes */
	{ ALLOW, "getuid geteuid getresuid getgid getegid getresgid getgroups setuid setreuid "
	         "setresuid setfsuid setgid setregid setresgid setfsgid setgroups capget capset "
	         "seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self" },
	/* Signals */
	{ ALLOW, "rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend "
	         "rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo sigaltstack signalfd signalfd4 "
	         "kill tkill tgkill" },
	/* Time, and facts about the machine */
	{ ALLOW, "time times gettimeofday clock_gettime clock_getres nanosleep clock_nanosleep "
	         "alarm getitimer setitimer timer_create timer_delete timer_settime timer_gettime "
	         "timer_getoverrun timerfd_create timerfd_settime timerfd_gettime uname sysinfo "
	         "getrandom" },
	/* Sockets */
	{ CHECK_SOCKET, "socket socketpair" },
	{ ALLOW, "bind listen accept accept4 connect shutdown getsockname getpeername getsockopt "
	         "setsockopt sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg" },
	/* System V and POSIX IPC */
	{ ALLOW, "shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv "
	         "msgctl mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr" },
	{ DENY, NULL },
};

/*
 * runsc builds walls of its own inside ours, and its parts load far narrower filters before a guest
 * runs. Its guest's calls never reach this one.
 */
const struct syscall_group runsc_syscall_groups[] = {
	{ ALLOW, "clone unshare setns mount umount2 open_tree move_mount pivot_root chroot" },
	/* A recent one needs it. It creates a guest's files with openat, whose mode is checked. */
	{ ALLOW, "openat2" },
	{ CHECK_UNIX_SOCKET, "socket socketpair" },
	{ DENY, "shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv "
	        "msgctl mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr "
	        "inotify_init inotify_init1 inotify_add_watch inotify_rm_watch personality "
	        "process_vm_readv process_vm_writev pkey_alloc pkey_free pkey_mprotect" },
	{ DENY, NULL },
};
