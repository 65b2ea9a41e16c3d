"""The walls of `hutch run`: the agent, against its guest and once it has been taken over."""

import os
import random
import signal
import struct
from pathlib import Path

import pytest
from walls import attempts, idle_guest, only_root, private_installation


def test_the_guest_cannot_trace_or_read_the_agent(hutch):
    code = """
import subprocess
seize = 0x4206
child = subprocess.Popen(["sleep", "30"])
for pid in 1, child.pid:
    attempt(libc.ptrace, seize, pid, None, None)
    attempt(os.open, f"/proc/{pid}/mem", os.O_RDONLY)
    attempt(os.open, f"/proc/{pid}/exe", os.O_PATH)
    attempt(os.open, f"/proc/{pid}/environ", os.O_RDONLY)
    attempt(os.readlink, f"/proc/{pid}/fd/0")
child.kill()
"""
    assert attempts(hutch, code) == ["EPERM", *["EACCES"] * 4, *["ok"] * 5]


def test_the_guest_cannot_alter_the_agents_program(hutch):
    private_installation(hutch)
    code = """
agent = open("/proc/1/cmdline").read().split("\\0")[0]
attempt(os.open, agent, os.O_RDONLY)
attempt(os.chmod, agent, 0o777)
attempt(os.rename, agent, agent + ".old")
"""
    assert attempts(hutch, code) == ["ok", "EROFS", "EROFS"]


@pytest.mark.both_builds
def test_signals_from_the_guest_do_not_disturb_the_agent(hutch):
    numbers = set(range(1, 65))
    # PID 1 gets only the signals that it has handlers for, and ASan adds handlers of its own.
    if b"__asan_init" in Path(hutch.program).read_bytes():
        numbers -= {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE}
    done = hutch.sh("".join(f"kill -n {n} 1; " for n in numbers) + "exit 7", timeout=30)
    assert (done.returncode, done.stderr) == (7, "")


@only_root
def test_variables_reach_the_command_but_not_the_agent(hutch):
    flags = ["--env=LD_LIBRARY_PATH=/canary", "--env=https_proxy=http://canary"]
    with idle_guest(hutch, *flags, env={"SECRET": "canary"}) as (guest, agent):
        assert (guest / "environ").read_text().count("canary") == 2
        assert (agent / "environ").read_text() == ""


def test_the_guests_variables_do_not_choose_what_is_shown(caller):
    tools = caller.write(caller.home / "tools/bin/secret", "canary").parent
    script = f"/bin/cat {tools}/secret"
    path = f"{tools}:{caller.env['PATH']}"
    assert "No such file" in caller.sh(script, f"--env=PATH={path}", f"--env=HOME={tools}").stderr
    assert caller.sh(script, env={"PATH": path}).stdout == "canary"


# An agent that has been taken over: it answers each request with bytes that the test chose.

FALSE_AGENT = """#!/usr/bin/python3 -IS
import os, socket, struct
replies = {replies!r}
channel = open(3, "rb")
while len(header := channel.read(10)) == 10:
    length, _, kind, _ = struct.unpack(">IIBB", header)
    body = channel.read(length)
    os.write(3, header + body if kind == 1 else replies.get(kind, b""))
    if kind == max(replies):
        socket.socket(fileno=os.dup(3)).shutdown(socket.SHUT_WR)
        channel.read()
"""
DONE, STARTED, ENTRY, DATA, SPAWN, EXPORT = 4, 6, 7, 16, 32, 37
ERRNO, MESSAGE, PID, STATUS, PATH, MODE, SIZE = 3, 4, 11, 13, 14, 15, 16


def frame(stream, kind, body):
    if isinstance(body, dict):
        values = {tag: struct.pack(">Q", v) if isinstance(v, int) else v for tag, v in body.items()}
        body = b"".join(struct.pack(">BI", tag, len(v)) + v for tag, v in values.items())
    return struct.pack(">IIBB", len(body), stream, kind, 0) + body


RAN = frame(1, STARTED, {PID: 2}) + frame(1, DONE, {STATUS: 0})


def exported(path, mode=0o644):
    entry = frame(2, ENTRY, {PATH: path, MODE: mode, SIZE: 4})
    return entry + frame(2, DATA, b"text") + frame(2, DONE, {})


@pytest.fixture
def answered_by(caller):
    agent = private_installation(caller)

    def run(replies):
        agent.write_text(FALSE_AGENT.format(replies=replies))
        flags = ["--out=/out:deep/results", "--timeout=20s"]
        return caller.reported(*flags, "--", "true", errors="replace")[0]

    return run


@pytest.mark.native
def test_a_false_agent_cannot_write_outside_the_out_folder(caller, answered_by):
    for path in "../escaped", "a/../../escaped", f"{caller.project}/escaped", "..", "a\0b", "":
        assert answered_by({SPAWN: RAN, EXPORT: exported(path.encode())}).returncode == 125
    assert [path for path in caller.project.rglob("*") if path.is_file()] == []
    assert answered_by({SPAWN: RAN, EXPORT: exported(b"a/b", 0o106777)}).returncode == 0
    file = caller.project / "deep/results/a/b"
    assert (file.read_text(), file.stat().st_mode & 0o7000) == ("text", 0)


@pytest.mark.native
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"\xff" * 10, "more than 65536 bytes"),
        (RAN[:15], "closed"),
        (frame(1, STARTED, b"\x0b\0\0\0\x09"), "agent"),
        (frame(1, STARTED, {PID: 2}) * 2, "misplaced"),
        (frame(1, SPAWN, {}), "agent"),
        (frame(1, DONE, {ERRNO: 5, MESSAGE: b"\x1b[2J\nforged"}), "forged"),
    ],
    ids=["oversized", "cut short", "bad field", "repeated", "a request", "control bytes"],
)
def test_a_false_agents_nonsense_is_a_plain_failure(answered_by, reply, cause):
    done = answered_by({SPAWN: reply})
    assert done.returncode == 125
    assert cause in done.stderr
    assert "\x1b" not in done.stderr
    assert all(line.startswith("hutch: ") for line in done.stderr.splitlines())


@pytest.mark.native
def test_mangled_replies_neither_crash_nor_hang_hutch(caller, answered_by):
    chance = random.Random(0)
    for _ in range(40):
        replies = {SPAWN: RAN, EXPORT: exported(b"a/b")}
        request = chance.choice([SPAWN, EXPORT])
        mangled = bytearray(replies[request])
        mangled[chance.randrange(len(mangled))] = chance.choice([0, 1, 0x7F, 0xFF])
        earlier = {SPAWN: RAN} if request == EXPORT else {}
        done = answered_by(earlier | {request: bytes(mangled)})
        assert done.returncode >= 0, mangled
        assert "stopped by the timeout" not in done.stderr, mangled
    assert os.listdir(caller.project / "deep") == ["results"]
