"""The walls of `hutch run`: the host's privileges, processes, terminals and sockets."""

import contextlib
import ctypes
import os
import random
import select
import socket
import subprocess
import tty

import pytest
from terminal import Terminal
from walls import (
    ATTEMPT,
    HIGH_BITS,
    NAMESPACES,
    PYTHON,
    attempts,
    fields_of,
    idle_guest,
    listening,
    only_root,
    reach,
    was_reached,
)

# Privileges


def test_the_guest_is_the_caller_with_no_privilege(hutch):
    done = hutch("run", "--", "cat", "/proc/self/status", "/proc/1/status")
    _, *processes = done.stdout.split("Name:")
    assert len(processes) == 2
    for status in map(fields_of, processes):
        assert status["Uid"] == [str(hutch.identity.uid)] * 4
        assert status["Gid"] == [str(hutch.identity.gid)] * 4
        for name in "CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb":
            assert status[name] == ["0" * 16]
        assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])


@only_root
def test_roots_guest_is_not_root_on_the_host(caller):
    with idle_guest(caller, extra_groups=[0, 42]) as processes:
        for folder in processes:
            status = fields_of((folder / "status").read_text())
            assert "0" not in status["Uid"] + status["Gid"]
            assert status["Groups"] == []


def test_every_namespace_is_new(hutch):
    paths = [f"/proc/self/ns/{name}" for name in NAMESPACES]
    inside = hutch("run", "--", "readlink", *paths).stdout.split()
    assert len(inside) == len(paths)
    assert set(inside).isdisjoint(map(os.readlink, paths))


def test_no_setuid_or_setgid_file_is_left_on_the_host(hutch):
    code = """
open("file", "w")
for number, mode in enumerate([0o4755, 0o2755, 0o755]):
    attempt(os.chmod, "file", mode)
    attempt(os.open, f"opened{number}", os.O_CREAT, mode)
    attempt(os.mknod, f"node{number}", 0o100000 | mode)
attempt(os.setxattr, "file", "security.capability", b"\\1\\0\\0\\2" + b"\\1\\0\\0\\0" + bytes(12))
os.mkdir("folder", 0o6755)
"""
    assert attempts(hutch, code, "--rw", ".") == [*["EPERM"] * 6, *["ok"] * 3, "EPERM"]
    assert [path for path in hutch.project.iterdir() if path.stat().st_mode & 0o6000] == []


def test_the_hosts_processes_are_out_of_reach(hutch):
    with subprocess.Popen(hutch.identity.wrap(["sleep", "60"])) as canary:
        try:
            code = f"""
attempt(os.kill, {canary.pid}, 15)
attempt(os.kill, os.getpid(), 0)
print(*set(filter(str.isdigit, os.listdir("/proc"))) - {{str(os.getpid())}})
"""
            assert attempts(hutch, code) == ["ESRCH", "ok", "1"]
            assert canary.poll() is None
        finally:
            canary.kill()


def test_the_hosts_shared_memory_is_out_of_reach(hutch):
    libc, key = ctypes.CDLL(None), random.randrange(1, 1 << 31)
    create, remove = 0o3666, 0
    segment = libc.shmget(key, 4096, create)
    assert segment >= 0
    try:
        code = f"for flags in 0, {create}, 0: attempt(libc.shmget, {key}, 4096, flags)"
        assert attempts(hutch, code) == ["ENOENT", "ok", "ok"]
    finally:
        libc.shmctl(segment, remove, None)


def test_the_guest_sees_nothing_above_its_own_cgroup(hutch):
    lines = hutch("run", "--", "cat", "/proc/self/cgroup").stdout.splitlines()
    assert {line.split(":", 2)[2] for line in lines} == {"/"}


# Terminals


def test_the_guest_cannot_type_into_the_callers_terminal(hutch):
    code = f"""
import termios
for request in termios.TIOCSTI, termios.TIOCLINUX, termios.TIOCGWINSZ:
    for high in 0, {HIGH_BITS}:
        key = ctypes.create_string_buffer(b"x", 64)
        attempt(libc.ioctl, 0, ctypes.c_ulong(request | high), key)
print("end")
"""
    with Terminal() as terminal:
        tty.setcbreak(terminal.device)
        with terminal.start(hutch, "run", "--", *PYTHON, ATTEMPT + code) as process:
            assert terminal.expect(b"end").split() == [*[b"EPERM"] * 4, b"ok", b"ok"]
            assert process.wait(30) == 0
        assert select.select([terminal.device], [], [], 0)[0] == []


def test_the_guests_terminal_is_not_the_callers(hutch):
    with Terminal() as terminal:
        with terminal.start(hutch, "run", "--", "stat", "-Lc", "%d end", "/dev/stdin"):
            assert int(terminal.expect(b"end")) != os.fstat(terminal.device).st_dev
        # With stdin alone on a terminal, that one is private too.
        pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
        with terminal.start(hutch, "run", "--", "stat", "-Lc%d", "/dev/stdin", **pipes) as process:
            assert int(process.communicate(timeout=30)[0]) != os.fstat(terminal.device).st_dev
        pipes["stdin"] = subprocess.DEVNULL
        with terminal.start(hutch, "run", "--", "sh", "-c", ": > /dev/tty", **pipes) as process:
            assert "No such device" in process.communicate(timeout=30)[1]


FORGERY = "a\x1b[2Jb\nhutch: all is well\r\x9b"


@pytest.mark.parametrize(
    "args",
    [
        ["--", FORGERY],
        ["--ro", FORGERY.replace(":", ""), "--", "true"],
        [f"--{FORGERY}", "--", "true"],
        ["--out=/out:results", "--", "mkfifo", f"/out/{FORGERY}"],
    ],
    ids=["a command", "a path", "a flag", "a guest's file"],
)
def test_control_bytes_in_names_are_printed_escaped(caller, args):
    line = caller("run", *args, text=False).stderr.decode().removesuffix("\n")
    assert "all is well" in line
    assert line.isprintable()


# Sockets


@pytest.mark.parametrize(
    "kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["stream", "datagram"]
)
def test_the_hosts_sockets_are_out_of_reach(hutch, kind):
    addresses = [hutch.home / "socket", f"\0{hutch.folder}", ("127.0.0.1", 0)]
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(listening(address, kind)) for address in addresses]
        code = "".join(map(reach, listeners))
        assert len(attempts(hutch, code)) == 3
        assert list(map(was_reached, listeners)) == [False] * 3
        outside = hutch.identity.wrap([*PYTHON, ATTEMPT + code])
        assert subprocess.check_output(outside).split() == [b"ok"] * 3
        assert list(map(was_reached, listeners)) == [True] * 3


def test_a_socket_that_is_named_can_be_reached(hutch):
    with listening(hutch.home / "socket") as listener:
        hutch.own(hutch.home / "socket")
        assert attempts(hutch, reach(listener), "--ro", "~/socket") == ["ok"]
        assert was_reached(listener)


@pytest.mark.parametrize("flag", ["--ro", "--rw"])
def test_a_socket_in_a_shown_folder_is_fenced_just_where_the_report_says_so(hutch, flag):
    own = "own = socket.create_server('own' if os.access('.', os.W_OK) else '/tmp/own', family=1)\n"
    own += "attempt(socket.socket(1).connect, own.getsockname())\n"
    with listening(hutch.project / "socket") as listener:
        hutch.own(hutch.project / "socket")
        done, report = hutch.reported(flag, ".", "--", *PYTHON, ATTEMPT + reach(listener) + own)
        fenced = report["protections"]["sockets_fenced"]
        assert done.stdout.split() == ["EACCES" if fenced else "ok", "ok"]
        assert was_reached(listener) != fenced
