"""The reviewed verdict on every system call. It is kept apart from the filter's list on purpose.

Of the calls up to LAST_NAMED, those in REFUSED must fail and all others must pass. Of the later
ones, only those in NEWER_ALLOWED may pass. A change to the filter needs a change here too.
"""

import ctypes
import functools

LAST_NAMED = 448  # libseccomp 2.5.2 knows them all.

REFUSED = {
    "change what the file system looks like": """
        mount umount2 pivot_root chroot open_tree move_mount fsopen fsconfig fsmount fspick
        mount_setattr""",
    "enter a namespace": "setns",
    "take arguments in memory, where a filter cannot check them": """
        clone3 openat2 io_uring_setup io_uring_enter io_uring_register""",
    "are large or often faulty parts of the kernel": """
        bpf perf_event_open userfaultfd vmsplice modify_ldt remap_file_pages memfd_secret
        migrate_pages move_pages set_thread_area get_thread_area""",
    "are not divided by namespaces": "add_key request_key keyctl syslog",
    "reach files without a path": """
        name_to_handle_at open_by_handle_at fanotify_init fanotify_mark lookup_dcookie""",
    "take or inspect what another process holds": """
        kcmp pidfd_getfd process_madvise process_mrelease""",
    "administer the machine": """
        reboot kexec_load kexec_file_load init_module finit_module delete_module swapon swapoff
        acct quotactl quotactl_fd iopl ioperm vhangup sethostname setdomainname settimeofday
        clock_settime adjtimex clock_adjtime""",
    "are obsolete": """
        uselib ustat sysfs _sysctl create_module get_kernel_syms query_module nfsservctl getpmsg
        putpmsg afs_syscall tuxcall security vserver epoll_ctl_old epoll_wait_old""",
}

# These have one number on all architectures.
NEWER_ALLOWED = {
    "futex_waitv": 449,
    "fchmodat2": 452,
    "map_shadow_stack": 453,
    "futex_wake": 454,
    "futex_wait": 455,
    "futex_requeue": 456,
    "mseal": 462,
}

# uretprobe and uprobe, on x86-64: the kernel shows them to no filter, and only it may call them.
UNFILTERED = {335, 336}


@functools.cache
def names():
    """This architecture's calls, by number."""
    resolve = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_num_arch
    resolve.restype = ctypes.c_char_p
    known = {n: name.decode() for n in range(LAST_NAMED + 1) if (name := resolve(0, n))}
    return known | {number: name for name, number in NEWER_ALLOWED.items()}


def number_of(name):
    """None if this architecture has no such call."""
    return next((number for number, known in names().items() if known == name), None)


def allowed():
    refused = " ".join(REFUSED.values()).split()
    return {name for n, name in names().items() if name not in refused and n not in UNFILTERED}
