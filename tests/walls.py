"""What the tests of walls share. Each attempt aims at something that its test made."""

import contextlib
import os
import platform
import select
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from harness import processes_with

PYTHON = ["/usr/bin/python3", "-c"]
HIGH_BITS = 1 << 32
NAMESPACES = {
    "mnt": 0x20000,
    "cgroup": 0x2000000,
    "uts": 0x4000000,
    "ipc": 0x8000000,
    "user": 0x10000000,
    "pid": 0x20000000,
    "net": 0x40000000,
}
only_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can set this up or see it")
only_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="these ABIs are x86's")

# For guest code: attempt() prints "ok", or the name of the errno.
ATTEMPT = """
import ctypes, errno, os, socket, sys
libc = ctypes.CDLL(None, use_errno=True)
def attempt(action, *args):
    try:
        failed = action(*args) == -1
        print(errno.errorcode[ctypes.get_errno()] if failed else "ok", flush=True)
    except OSError as error:
        print(errno.errorcode[error.errno], flush=True)
"""


def attempts(hutch, code, *flags, **options):
    done = hutch.python(ATTEMPT + code, *flags, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def assert_refused(done, *causes):
    """The command, had it run, would have written to stdout."""
    assert (done.returncode, done.stdout) == (125, "")
    assert all(cause in done.stderr for cause in causes), done.stderr


@contextlib.contextmanager
def idle_guest(hutch, *flags, **options):
    """Yields the host's /proc folders of a waiting command, and of the sandbox's PID 1."""
    marker = f"marker-{hutch.folder.name}"
    command = ["run", *flags, "--", "bash", "-c", "echo up; read", marker]
    with hutch.start(*command, stdin=subprocess.PIPE, **options) as process:
        assert process.stdout.readline() == "up\n"
        (pid,) = set(processes_with(marker)) - {process.pid}
        guest = Path(f"/proc/{pid}")
        yield guest, Path("/proc", fields_of((guest / "status").read_text())["PPid"][0])
        process.communicate("\n", timeout=30)


def fields_of(status):
    lines = (line.partition(":") for line in status.splitlines())
    return {name: value.split() for name, _, value in lines}


@contextlib.contextmanager
def listening(address, kind=socket.SOCK_STREAM):
    with socket.socket(socket.AF_INET if isinstance(address, tuple) else socket.AF_UNIX, kind) as s:
        s.bind(str(address) if isinstance(address, Path) else address)
        if isinstance(address, Path):
            address.chmod(0o777)
        if kind == socket.SOCK_STREAM:
            s.listen()
        yield s


def reach(listener):
    """Guest code that calls on a listener."""
    made = f"socket.socket({listener.family:d}, {listener.type:d})"
    if listener.type == socket.SOCK_DGRAM:
        return f"attempt({made}.sendto, b'x', {listener.getsockname()!r})\n"
    return f"attempt({made}.connect, {listener.getsockname()!r})\n"


def was_reached(listener):
    return bool(select.select([listener], [], [], 0)[0])


def private_installation(hutch):
    """Makes hutch run from a copy that its user owns, and returns the agent's path."""
    copy = Path(shutil.copytree(hutch.prefix, hutch.folder / "prefix"))
    for path in copy.rglob("*"):
        hutch.own(path)
    hutch.program = str(copy / "bin/hutch")
    return copy / "libexec/hutch/guest/hutch-agent"
