"""The walls of `hutch run`. Each attempt aims at a canary, socket or process that its test made."""

import contextlib
import ctypes
import errno
import json
import os
import platform
import random
import select
import shutil
import signal
import socket
import stat
import struct
import subprocess
import termios
import threading
import tty
from pathlib import Path

import pytest
import syscall_table
from conftest import require
from harness import own_v1_cgroups, processes_with
from syscall_table import number_of
from terminal import Terminal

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


def assert_refused(done, cause):
    """The command, had it run, would have written to stdout."""
    assert (done.returncode, done.stdout) == (125, "")
    assert cause in done.stderr


@pytest.fixture(scope="module")
def probes(workspace):
    require(shutil.which("gcc"), "gcc")
    folder = workspace / "run-probes"
    folder.mkdir()
    folder.chmod(0o755)
    for name in "ask_filter", "getpid_32", "without_call":
        source = Path(__file__).with_name("probes") / f"{name}.c"
        compile_it = ["gcc", "-Wall", "-Werror", "-pthread", "-o", folder / name, source]
        subprocess.run(compile_it, check=True, umask=0o022)
    return folder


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


# The root file system


def test_the_root_holds_only_what_is_on_the_list(hutch):
    def listing(path):
        return set(hutch("run", "--", "ls", "-A", path, cwd="/usr").stdout.split())

    system = {"usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32"}
    assert listing("/") - system == {".hutch", "dev", "etc", "proc", "run", "sys", "tmp", "var"}
    devices = {"null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm"}
    assert listing("/dev") == devices | {"fd", "stdin", "stdout", "stderr"}
    assert listing("/run") == listing("/sys") == set()
    etc = listing("/etc")
    assert {"passwd", "hosts"} <= etc
    assert not etc & {"shadow", "sudoers", "ssh", "machine-id", "environment", "apt", "gitconfig"}


def test_every_mount_is_read_only_and_inert_but_the_guests_own(hutch):
    done = hutch("run", "--", "cat", "/proc/self/mountinfo")
    mounts = {row[4]: row[5].split(",") for row in map(str.split, done.stdout.splitlines())}
    writable = {path for path, options in mounts.items() if "rw" in options}
    assert writable == {"/tmp", "/var/tmp", "/dev/shm", str(hutch.home), "/dev/pts", "/proc"}
    assert all("nosuid" in options for options in mounts.values())
    with_devices = {path for path, options in mounts.items() if "nodev" not in options}
    assert all(path.startswith("/dev/") or path == "/proc/keys" for path in with_devices)


@only_root
def test_a_device_node_in_a_shown_folder_does_not_open(hutch):
    os.mknod(hutch.project / "zero", stat.S_IFCHR, os.makedev(1, 5))
    hutch.own(hutch.project / "zero").chmod(0o666)
    code = "attempt(open, 'zero'); attempt(open, '/dev/zero')"
    assert attempts(hutch, code, "--rw", ".") == ["EACCES", "ok"]


# Mounts and links


@pytest.mark.parametrize("dest", ["link", "link/sub", "link/new"])
def test_a_link_at_a_mount_point_is_refused(hutch, dest):
    outside = hutch.mkdir(hutch.folder / "outside/sub").parent
    data = hutch.write(hutch.folder / "data/file", "shown").parent
    (hutch.project / "link").symlink_to("../outside")
    hutch.mkdir(hutch.project / "real")
    flags = ["--rw", outside, "--ro"]
    assert_refused(hutch.sh("echo ran", *flags, f"{data}:{hutch.project / dest}"), "is a link")
    assert list(outside.rglob("*")) == [outside / "sub"]
    assert hutch.sh("cat real/file", *flags, f"{data}:{hutch.project}/real").stdout == "shown"


def test_no_mount_point_is_created_in_a_folder_of_the_host(hutch):
    data = hutch.mkdir(hutch.folder / "data")
    done = hutch.sh("echo ran", "--rw", ".", "--ro", f"{data}:{hutch.project}/new")
    assert_refused(done, "creates nothing")
    assert list(hutch.project.iterdir()) == []
    assert hutch.sh("echo ran", "--rw", ".", "--ro", f"{data}:/new").stdout == "ran\n"


@pytest.mark.parametrize(
    "flag",
    ["--ro=link", "--rw=link", "--rw=link/canary:/c", "--out=/o:link/new", "--report=link/canary"],
)
def test_a_link_that_leads_out_of_the_project_is_not_followed(hutch, flag):
    outside = hutch.write(hutch.folder / "outside/canary", "untouched").parent
    (hutch.project / "link").symlink_to(outside)
    assert_refused(hutch.sh("echo ran", flag), "a link leads")
    assert [path.read_text() for path in outside.iterdir()] == ["untouched"]
    assert hutch.sh("echo ran", flag.replace("link", str(outside))).stdout == "ran\n"


def test_a_report_is_not_created_through_a_dangling_link(hutch):
    (hutch.project / "report").symlink_to(hutch.home / "new")
    assert_refused(hutch.sh("echo ran", "--report", "report"), "report")
    assert list(hutch.home.iterdir()) == []
    assert hutch.sh("echo ran", "--report", hutch.home / "new").stdout == "ran\n"


@contextlib.contextmanager
def swapping(first, second):
    """Exchanges two paths over and over, as a guest of another run might."""
    libc, stop = ctypes.CDLL(None), threading.Event()
    at_cwd, exchange = -100, 2

    def swap():
        while not stop.is_set():
            libc.renameat2(at_cwd, bytes(first), at_cwd, bytes(second), exchange)

    thread = threading.Thread(target=swap)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("flag", ["--rw=sub:/out", "--out=/out:sub", "--report=sub/made"])
def test_a_folder_swapped_for_a_link_during_the_start_does_not_lead_outside(caller, flag):
    outside = caller.mkdir(caller.folder / "outside")
    (caller.project / "link").symlink_to(outside)
    with swapping(caller.mkdir(caller.project / "sub"), caller.project / "link"):
        statuses = {caller.sh("touch /out/made; true", flag).returncode for _ in range(150)}
    assert list(outside.iterdir()) == []
    assert 0 in statuses
    assert statuses <= {0, 125}


@pytest.mark.parametrize(
    "dest",
    ["/proc", "/proc/sys/kernel", "/tmp/../proc/self", "//proc/", "/dev", "/dev/pts", "/.hutch"],
)
def test_mounts_over_the_sandboxs_own_folders_are_refused(caller, dest):
    for flag in f"--ro=.:{dest}", f"--rw=.:{dest}", f"--out={dest}:results":
        assert_refused(caller.sh("echo ran", flag), "belongs to the sandbox")
    assert caller.sh("echo ran", "--ro=.:/process").stdout == "ran\n"


def test_a_mount_cannot_reach_proc_through_a_link(caller):
    file = caller.write(caller.project / "file", "text")
    assert_refused(caller.sh("echo ran", "--ro", f"{file}:/etc/mtab"), "is a link")
    assert caller.sh("cat /etc/other", "--ro", f"{file}:/etc/other").stdout == "text"


def test_the_hosts_proc_is_not_shown_even_when_named(hutch):
    assert_refused(hutch.sh("echo ran", "--ro", "/proc:/host"), "/proc")
    assert hutch.sh("echo ran", "--ro", "/usr:/host").stdout == "ran\n"


def test_the_hosts_cgroups_are_not_made_writable_even_when_named(hutch):
    for folder in [*own_v1_cgroups(), "/sys/fs/cgroup"]:
        assert_refused(hutch.sh("echo ran", "--rw", f"{folder}:/cgroup"), str(folder))
    assert hutch.sh("echo ran", "--rw", ".:/cgroup").stdout == "ran\n"


def test_the_kernels_settings_are_not_writable(hutch):
    # Writing to /proc/pressure only asks to be told of it.
    script = r"""
        find /proc/[a-z]* /proc/$$/comm ! -path '/proc/pressure/*' -writable \
            -exec test -f {} \; -print
    """
    assert hutch.sh(script).stdout == "/proc/2/comm\n"


# Descriptors


def test_the_guest_holds_only_its_three_streams(hutch):
    with contextlib.ExitStack() as stack:
        strays = [os.open(hutch.home, os.O_RDONLY)]
        strays.append(os.dup2(strays[0], 900))
        for fd in strays:
            stack.callback(os.close, fd)
        assert hutch.sh("ls /proc/$$/fd; true", pass_fds=strays).stdout.split() == ["0", "1", "2"]


@only_root
def test_no_descriptor_of_the_callers_enters_the_sandbox(hutch):
    with (
        hutch.write(hutch.home / "canary", "").open("w") as canary,
        idle_guest(hutch, pass_fds=[canary.fileno()], stderr=canary) as processes,
    ):
        held = [os.readlink(fd) for process in processes for fd in process.glob("fd/*")]
    assert len(held) > 6
    assert [path for path in held if "canary" in path] == []


def test_files_behind_the_streams_cannot_be_reopened(hutch):
    source = hutch.write(hutch.home / "source", "input\n", 0o666)
    log = hutch.write(hutch.home / "log", "earlier\n", 0o666)
    script = "head -n 1; echo spoiled > /proc/self/fd/0; echo later > /proc/self/fd/1"
    with source.open() as stdin, log.open("a") as stdout:
        hutch.sh(script, stdin=stdin, stdout=stdout)
    assert (source.read_text(), log.read_text()) == ("input\n", "earlier\ninput\nlater\n")


def test_a_folder_as_stdin_is_no_way_out(hutch):
    hutch.write(hutch.home / "secret", "canary")
    folder = os.open(hutch.home, os.O_RDONLY)
    try:
        done = hutch.sh("cat /proc/self/fd/0/secret; echo ran", stdin=folder)
    finally:
        os.close(folder)
    assert done.stdout == "ran\n"


def test_no_path_climbs_above_the_root(hutch):
    canary = hutch.write(hutch.home / "secret", "canary")
    shown = hutch.write(hutch.project / "file", "shown ")
    starts = ["/..", "../../../../../..", "/proc/self/root/..", "/proc/self/cwd/../../../../../.."]
    done = hutch("run", "--", "cat", *(f"{s}{file}" for s in starts for file in (canary, shown)))
    assert done.stdout == "shown " * len(starts)


# The agent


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


def private_installation(hutch):
    """Makes hutch run from a copy that its user owns, and returns the agent's path."""
    copy = Path(shutil.copytree(hutch.prefix, hutch.folder / "prefix"))
    for path in copy.rglob("*"):
        hutch.own(path)
    hutch.program = str(copy / "bin/hutch")
    return copy / "libexec/hutch/guest/hutch-agent"


def test_the_guest_cannot_alter_the_agents_program(hutch):
    private_installation(hutch)
    code = """
agent = open("/proc/1/cmdline").read().split("\\0")[0]
attempt(os.open, agent, os.O_RDONLY)
attempt(os.chmod, agent, 0o777)
attempt(os.rename, agent, agent + ".old")
"""
    assert attempts(hutch, code) == ["ok", "EROFS", "EROFS"]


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


def test_a_false_agent_cannot_write_outside_the_out_folder(caller, answered_by):
    for path in "../escaped", "a/../../escaped", f"{caller.project}/escaped", "..", "a\0b", "":
        assert answered_by({SPAWN: RAN, EXPORT: exported(path.encode())}).returncode == 125
    assert [path for path in caller.project.rglob("*") if path.is_file()] == []
    assert answered_by({SPAWN: RAN, EXPORT: exported(b"a/b", 0o106777)}).returncode == 0
    file = caller.project / "deep/results/a/b"
    assert (file.read_text(), file.stat().st_mode & 0o7000) == ("text", 0)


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
print(*sorted(filter(str.isdigit, os.listdir("/proc"))))
"""
            assert attempts(hutch, code) == ["ESRCH", "ok", "1", "2"]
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
        pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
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


# System calls. They are put to the filter, but never reach the kernel.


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


# Sockets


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


# Saying what is in force, and never failing open


def test_the_report_says_that_the_kernel_is_shared(caller):
    done, report = caller.reported("--isolation", "process", "--", "true")
    stated = {"isolation": "process", "kernel": "shared", "seccomp": True, "network": "none"}
    assert done.returncode == 0
    assert {name: report["protections"][name] for name in stated} == stated


@pytest.mark.parametrize(
    ("name", "value"),
    [("isolation", "microvm"), ("isolation", "gvisor"), ("isolation", ""), ("allow", "mock..test")],
)
def test_what_cannot_be_enforced_stops_the_start(caller, name, value):
    assert_refused(caller.sh("echo ran", f"--{name}={value}"), f"'{value}'")
    policy = caller.write(caller.project / "policy", json.dumps({name: value}))
    assert_refused(caller.sh("echo ran", "--policy", policy), f"'{value}'")


def test_empty_lists_in_a_policy_open_nothing(caller):
    policy = caller.write(caller.project / "policy", '{"allow": [], "rw": [], "env": []}')
    with listening(("127.0.0.1", 0)) as listener:
        code = reach(listener) + "attempt(open, 'new', 'w'); print('SECRET' in os.environ)"
        results = attempts(caller, code, "--policy", policy, env={"SECRET": "canary"})
    assert results == ["ECONNREFUSED", "EROFS", "False"]


@pytest.mark.parametrize("separator", [["--"], []])
def test_the_commands_words_are_never_read_as_flags(caller, separator):
    done = caller("run", *separator, "sh", "-c", 'echo "$@"; touch new', "sh", "--rw", ".", "--")
    assert done.stdout == "--rw . --\n"
    done = caller("run", "--", "--rw", ".", "touch", "new")
    assert (done.returncode, "--rw: command not found" in done.stderr) == (127, True)
    assert list(caller.project.iterdir()) == []
    assert caller("run", "--rw", ".", *separator, "touch", "new").returncode == 0


def run_without(hutch, probes, call, *args, **options):
    program, hutch.program = hutch.program, str(probes / "without_call")
    try:
        return hutch(number_of(call), program, "run", *args, **options)
    finally:
        hutch.program = program


@pytest.mark.parametrize(
    "call",
    ["seccomp", "unshare", "open_tree", "mount_setattr", "pivot_root", "umount2", "capset"],
)
def test_a_missing_kernel_feature_stops_the_start(hutch, probes, call):
    assert_refused(run_without(hutch, probes, call, "--", "echo", "ran"), "not implemented")


@pytest.mark.parametrize("call", ["clone3", "close_range", "openat2"])
def test_a_call_that_has_a_substitute_may_be_missing(hutch, probes, call):
    with hutch.write(hutch.home / "stray", "").open() as stray:
        command = ["--", "sh", "-c", "ls /proc/$$/fd; true"]
        done = run_without(hutch, probes, call, *command, pass_fds=[stray.fileno()])
    assert (done.stdout.split(), done.stderr) == (["0", "1", "2"], "")


def test_without_landlock_the_report_does_not_claim_that_sockets_are_fenced(caller, probes):
    done = run_without(caller, probes, "landlock_create_ruleset", "--report=/dev/stdout", "true")
    assert done.returncode == 0
    assert json.loads(done.stdout)["protections"]["sockets_fenced"] is False
