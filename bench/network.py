"""Cuts this process, and all that it starts, off from the network."""

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

from bench.launch import BenchError

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def keep_only_loopback() -> None:
    """An ordinary user needs a user namespace for this, in which hutch has only one id to use."""
    uid, gid = os.getuid(), os.getgid()
    if uid != 0 and [name for _, name in socket.if_nameindex()] == ["lo"]:
        return
    try:
        flags = CLONE_NEWNET | (CLONE_NEWUSER if uid != 0 else 0)
        if ctypes.CDLL(None, use_errno=True).unshare(flags) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        if uid != 0:
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
            Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
        with socket.socket() as sock:
            fcntl.ioctl(sock, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    except OSError as error:
        raise BenchError(f"cannot create a network namespace ({error}); try as root") from error
