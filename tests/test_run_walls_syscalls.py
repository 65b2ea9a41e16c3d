"""The walls of `hutch run`: system calls, put to the filter, but never reach the kernel."""

import errno
import os
import socket
import subprocess
import termios

import pytest
import syscall_table
from syscall_table import number_of
from walls import HIGH_BITS, NAMESPACES, only_x86


@pytest.fixture
def ask(caller, probes):
    def verdicts(calls):
        """Maps each (number or name, arguments...) to 0 or an errno, if it exists here."""
        numbers = {c: c[0] if isinstance(c[0], int) else number_of(c[0]) for c in calls}
        asked = [call for call in calls if numbers[call] is not None]
        lines = "".join(" ".join(map(str, map(int, [numbers[c], *c[1:]]))) + "\n" for c in asked)
        done = caller("run", "--ro", probes, "--", probes / "ask_filter", input=lines)
        assert (done.returncode, done.stderr) == (0, "")
        return dict(zip(asked, map(int, done.stdout.split()), strict=True))

    return verdicts


def test_the_calls_that_pass_are_those_of_the_reviewed_table(ask):
    numbers = [*range(1100), 4096, 0xFFFF, 0x3FFFFFFF, 0x7FFFFFFF]
    verdicts = ask([(number,) for number in numbers if number not in syscall_table.UNFILTERED])
    known = [number for (number,), verdict in verdicts.items() if verdict != errno.ENOSYS]
    assert {syscall_table.names().get(n, n) for n in known} == syscall_table.allowed()


@only_x86
def test_x32_calls_fail(ask):
    assert set(ask([(0x40000000 | number,) for number in range(600)]).values()) == {errno.ENOSYS}
    assert ask([("getpid",)]) == {("getpid",): 0}


@only_x86
def test_32_bit_calls_fail(caller, probes):
    probe = probes / "getpid_32"
    outside = subprocess.run([probe], capture_output=True, check=False)
    if outside.returncode != 0:
        pytest.skip("this kernel has no 32-bit entry")
    assert int(outside.stdout) > 0
    assert int(caller("run", "--ro", probes, "--", probe).stdout) == -errno.ENOSYS


def assert_verdicts(ask, refused, allowed):
    assert [call for call, verdict in ask(refused).items() if verdict == 0] == []
    assert [call for call, verdict in ask(allowed).items() if verdict != 0] == []


def test_new_namespaces_are_refused(ask):
    files, thread, new_time, sigchld = 0x400, 0x3D0F00, 0x80, 17
    refused = [
        (call, flag | other)
        for call in ("clone", "unshare")
        for flag in NAMESPACES.values()
        for other in (0, files, HIGH_BITS)
    ]
    allowed = [("clone", sigchld), ("clone", thread), ("unshare", files)]
    assert_verdicts(ask, [*refused, ("unshare", new_time)], allowed)


def test_only_ordinary_sockets_can_be_made(ask):
    unix, inet, inet6, netlink = 1, 2, 10, 16
    stream, datagram, sequenced, dccp, packet = 1, 2, 5, 6, 10
    exotic = [family for family in range(64) if family not in (unix, inet, inet6, netlink)]
    refused = [(family | high, stream, 0) for family in exotic for high in (0, HIGH_BITS)]
    refused += [(netlink, datagram, protocol) for protocol in range(1, 32)]
    allowed = [(unix, kind, 0) for kind in (stream, datagram, sequenced)] + [(netlink, 3, 0)]
    for family in inet, inet6:
        refused += [(family, kind, 0) for kind in (sequenced, dccp, packet)]
        refused += [(family, stream, protocol) for protocol in (33, 115, 132, 136, 256, 262)]
        allowed += [(family, stream | socket.SOCK_CLOEXEC, 0), (family, datagram, 0)]
        allowed += [(family, stream, socket.IPPROTO_TCP), (family, datagram, socket.IPPROTO_UDP)]
    for call in "socket", "socketpair":
        assert_verdicts(ask, [(call, *a) for a in refused], [(call, *a) for a in allowed])


def test_ioctls_that_inject_input_or_load_a_line_discipline_are_refused(ask):
    def calls(*requests):
        return [("ioctl", 0, request | high) for request in requests for high in (0, HIGH_BITS)]

    refused = calls(termios.TIOCSTI, termios.TIOCLINUX, termios.TIOCSETD)
    assert_verdicts(ask, refused, calls(termios.TCGETS, termios.FIONREAD))


def test_every_call_that_sets_a_mode_refuses_setuid_and_setgid(ask):
    def calls(mode):
        return [
            *((name, 0, mode) for name in ("chmod", "fchmod", "creat", "mknod")),
            *((name, 0, 0, mode) for name in ("fchmodat", "fchmodat2", "mknodat")),
            *(("open", 0, flag, mode) for flag in (os.O_CREAT, os.O_TMPFILE)),
            *(("openat", 0, 0, flag, mode) for flag in (os.O_CREAT, os.O_TMPFILE)),
        ]

    # Without O_CREAT the mode is whatever was left in the register.
    ignored = [("openat", 0, 0, os.O_DIRECTORY, 0o6777)]
    assert_verdicts(ask, calls(0o4755) + calls(0o2755), calls(0o1777) + ignored)
