"""The landlock level's walls around files and processes. Each attempt aims at a test's own."""

# ruff: noqa: F811
import ctypes
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import require
from landlock import LEVEL, attempts, boxed, everywhere, needs_landlock, run_sh  # noqa: F401
from syscall_table import number_of
from terminal import Terminal
from walls import assert_refused, fields_of

pytestmark = needs_landlock


def test_only_what_is_listed_is_read_or_written(everywhere):
    hutch = everywhere
    outside = hutch.write(hutch.home / "diary", "private")
    shown = hutch.write(hutch.project / "shown", "text")
    data = hutch.mkdir(hutch.folder / "data")
    (data / "link").symlink_to(outside)
    code = f"""
for path in {[str(outside), str(data / "link"), str(shown), str(data / "new")]}:
    attempt(os.open, path, os.O_WRONLY | os.O_CREAT)
    attempt(os.open, path, os.O_RDONLY)
attempt(os.listdir, {str(hutch.home)!r})
attempt(os.mkdir, {str(hutch.tmp / "beside")!r})
attempt(os.link, {str(shown)!r}, {str(data / "hard")!r})
attempt(os.unlink, {str(shown)!r})
"""
    assert attempts(hutch, code, "--rw", data) == [
        *["EACCES", "EACCES"] * 2,
        *["EACCES", "ok"],
        *["ok", "ok"],
        *["EACCES", "EACCES", "EXDEV", "EACCES"],
    ]


CHANGES = """
import fcntl, struct
def change(path):
    attempt(os.chmod, path, 0o600)
    attempt(os.chown, path, os.getuid(), os.getgid())
    attempt(os.utime, path, (5, 5))
    attempt(os.setxattr, path, "user.note", b"guest")
    attempt(os.removexattr, path, "user.note")
    attempt(os.truncate, path, 2)
"""


def facts(path):
    found = path.stat()
    return found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def test_modes_times_and_sizes_change_only_where_it_may_write(everywhere):
    hutch = everywhere
    outside = hutch.write(hutch.home / "diary", "private")
    shown = hutch.write(hutch.project / "shown", "text")
    # Its name starts with the writable folder's.
    beside = hutch.write(hutch.folder / "data-too/file", "text")
    inside = hutch.write(hutch.folder / "data/file", "text")
    inside.with_name("link").symlink_to(outside)
    hutch.own(inside.with_name("link"))
    before = list(map(facts, [outside, shown, beside]))
    code = f"""{CHANGES}
os.chdir({str(inside.parent)!r})
fd = os.open({str(shown)!r}, os.O_RDONLY)
for path in {str(outside)!r}, "link", "../data-too/file", {str(shown)!r}, f"/proc/self/fd/{{fd}}":
    change(path)
attempt(os.fchmod, fd, 0o600)
attempt(os.utime, fd, (5, 5))
attempt(os.setxattr, fd, "user.note", b"guest")
for mode in os.O_RDONLY, 3:
    attempt(os.open, {str(shown)!r}, mode | os.O_TRUNC)
FS_IOC_SETFLAGS, NO_DUMP = 0x40086602, 0x40
attempt(fcntl.ioctl, fd, FS_IOC_SETFLAGS, struct.pack("l", NO_DUMP))
change("file")
attempt(lambda: os.utime("link", (5, 5), follow_symlinks=False))
attempt(os.chmod, "file", 0o4755)
"""
    said = attempts(hutch, code, "--rw", inside.parent)
    # Not every file system has attributes.
    said = ["ok" if word == "ENOTSUP" else word for word in said]
    assert said == ["EACCES"] * 35 + ["ENOTTY"] + ["ok"] * 7 + ["EPERM"]
    assert list(map(facts, [outside, shown, beside])) == before
    assert facts(inside)[:2] == (0o100600, 2)
    assert inside.with_name("link").lstat().st_mtime == 5


def test_hidden_files_are_left_out_of_a_read_only_folder(boxed):
    for name in ".env", ".env.example", "sub/deep/token.txt", "sub/deep/other", "sub/keys/one":
        boxed.write(boxed.project / name, "text")
    (boxed.project / "link").symlink_to(".env")
    names = [".env", "link", "sub/deep/token.txt", "sub/keys/one", ".env.example", "sub/deep/other"]
    code = f"for name in {names}: attempt(open, name)\nattempt(os.listdir, 'sub')"
    flags = ["--hide", "**/token.txt", "--hide", "sub/keys"]
    assert attempts(boxed, code, *flags) == ["EACCES"] * 4 + ["ok"] * 3
    assert attempts(boxed, code, "--show", ".env") == ["ok"] * 7


def test_a_hidden_file_in_a_writable_folder_stops_the_start(boxed):
    hidden = boxed.write(boxed.project / ".env", "text")
    assert_refused(boxed.sh("cat .env", LEVEL, "--rw", "."), f"--show {hidden}")
    assert run_sh(boxed, "cat .env", "--rw", ".", "--show", hidden) == "text"


def test_credentials_in_gits_config_stop_the_start(boxed):
    require(shutil.which("git"), "git")
    run_sh(boxed, "git init -q; git remote add origin https://forge.test/a", "--rw", ".")
    run_sh(boxed, "git remote set-url origin https://me:word@forge.test/a", "--rw", ".")
    config = boxed.project / ".git/config"
    for flag in "--ro", "--rw":
        assert_refused(boxed.sh("echo ran", LEVEL, flag, "."), f"{flag} {config}")
        assert "me:word" in run_sh(boxed, "git remote -v", flag, ".", flag, config)


def test_the_state_folder_stays_out_of_sight(boxed):
    key = boxed.write(boxed.state / "key", "text")
    beside = boxed.write(boxed.folder / "beside", "text")
    boxed.state.chmod(0o700)
    code = f"attempt(open, {str(key)!r}); attempt(open, {str(beside)!r})"
    assert attempts(boxed, code, "--ro", boxed.folder) == ["EACCES", "ok"]
    assert_refused(boxed.sh("echo ran", LEVEL, "--rw", boxed.folder), "HUTCH_HOME")


def test_a_state_folder_that_is_yet_to_be_made_counts_too(boxed):
    env = {"HUTCH_HOME": str(boxed.project / "later/state")}
    assert_refused(boxed.sh("echo ran", LEVEL, "--rw", ".", env=env), "HUTCH_HOME")
    assert run_sh(boxed, "echo ran", env=env) == "ran\n"


def test_nothing_is_opened_for_ioctls_alone_or_leased(everywhere):
    outside = everywhere.write(everywhere.home / "diary", "private")
    everywhere.write(everywhere.project / "shown", "text")
    with Terminal() as terminal:
        device = everywhere.own(os.ttyname(terminal.device))
        code = f"""
import fcntl
for path in {device!r}, {str(outside)!r}:
    attempt(os.open, path, os.O_ACCMODE | os.O_NOCTTY)
fd = os.open("shown", os.O_RDONLY)
attempt(fcntl.fcntl, fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
attempt(fcntl.lockf, fd, fcntl.LOCK_SH)
"""
        assert attempts(everywhere, code) == ["EACCES"] * 3 + ["ok"]


def test_a_toolchain_is_shown_without_its_credentials(boxed):
    root = boxed.home / ".pyenv"
    boxed.write(root / "shims/tool", "#!/bin/sh\necho tool\n", 0o755)
    boxed.write(root / "versions/3/pip.conf", "password")
    boxed.write(root / "versions/3/lib/module", "module\n")
    script = "tool; cd ~/.pyenv/versions/3; cat lib/module; cat pip.conf 2> /dev/null || echo no"
    env = {"PATH": f"{root}/shims:/usr/bin:/bin"}
    assert run_sh(boxed, script, env=env) == "tool\nmodule\nno\n"


def test_another_terminal_of_the_user_stays_closed(boxed):
    with Terminal() as terminal:
        code = f"attempt(os.open, {os.ttyname(terminal.device)!r}, os.O_RDWR)\nattempt(os.openpty)"
        assert attempts(boxed, code) == ["EACCES", "ok"]


def test_no_capability_and_no_descriptor_gets_in(everywhere):
    with open(everywhere.program) as stray:
        script = "ls /proc/$$/fd; cat /proc/self/status"
        said = run_sh(everywhere, script, pass_fds=[stray.fileno()])
    assert said.startswith("0\n1\n2\nName:")
    status = fields_of(said)
    assert {int(status[f"Cap{kind}"][0], 16) for kind in ("Inh", "Prm", "Eff", "Amb")} == {0}
    assert status["NoNewPrivs"] == ["1"]


REACH = f"""
import fcntl, resource, signal, subprocess
def by_pidfd(pid):
    signal.pidfd_send_signal(os.pidfd_open(pid), 0)
def reach(pid):
    attempt(os.kill, pid, 0)
    attempt(os.killpg, os.getpgid(pid), 0)
    attempt(libc.syscall, {number_of("tgkill")}, pid, pid, 0)
    attempt(libc.syscall, {number_of("tkill")}, pid, 0)
    attempt(libc.sigqueue, pid, 0, 0)
    attempt(os.setpriority, os.PRIO_PROCESS, pid, 19)
    attempt(os.sched_setaffinity, pid, os.sched_getaffinity(0))
    attempt(os.sched_setscheduler, pid, os.SCHED_BATCH, os.sched_param(0))
    attempt(libc.syscall, {number_of("ioprio_set")}, 1, pid, 3 << 13)
    attempt(resource.prlimit, pid, resource.RLIMIT_MSGQUEUE, (77, 77))
    attempt(open, f"/proc/{{pid}}/environ")
    attempt(os.readlink, f"/proc/{{pid}}/cwd")
    PTRACE_SEIZE = 0x4206
    attempt(libc.ptrace, PTRACE_SEIZE, pid, 0, 0)
def parent_of(pid):
    return int(open(f"/proc/{{pid}}/stat").read().rpartition(")")[2].split()[1])
"""
WAYS = 13


@pytest.fixture
def bystander(everywhere):
    """A process of the same user, with no more privilege than a guest. It echoes while it lives."""
    powerless = ["setpriv", "--bounding-set=-all"] if everywhere.identity.uid == 0 else []
    argv = everywhere.identity.wrap([*powerless, "cat"])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(argv, start_new_session=True, **pipes) as process:
        assert is_well(process)
        yield process
        process.kill()


def is_well(process):
    process.stdin.write(b"?")
    return process.stdout.read(1) == b"?"


def test_no_outside_process_is_reached(everywhere, bystander):
    code = f"""{REACH}
agent = os.getppid()
for pid in {bystander.pid}, agent, parent_of(agent), parent_of(parent_of(agent)):
    reach(pid)
    attempt(by_pidfd, pid)
"""
    said = attempts(everywhere, code, env={"TOKEN": "secret"}, start_new_session=True)
    assert len(said) == 4 * (WAYS + 1) and "ok" not in said, said
    assert os.getpriority(os.PRIO_PROCESS, bystander.pid) == os.getpriority(os.PRIO_PROCESS, 0)
    assert " 77 " not in Path(f"/proc/{bystander.pid}/limits").read_text()


def test_its_own_processes_are(everywhere):
    code = f"""{REACH}
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True)
reach(child.pid)
child.kill()
"""
    assert attempts(everywhere, code) == ["ok"] * WAYS


def test_a_pipes_owner_cannot_be_an_outside_process(everywhere, bystander):
    code = f"""{REACH}
import struct, time
def notify(pid, by):
    ours, theirs = socket.socketpair()
    try:
        by(ours, pid)
    except (PermissionError, ProcessLookupError):
        return
    fcntl.fcntl(ours, fcntl.F_SETFL, os.O_ASYNC)
    theirs.send(b"x")
F_SETOWN_EX, F_OWNER_PID, FIOSETOWN = 15, 1, 0x8901
plainly = lambda sock, pid: fcntl.fcntl(sock, fcntl.F_SETOWN, pid)
for by in (
    plainly,
    lambda sock, pid: plainly(sock, -pid),
    lambda sock, pid: fcntl.fcntl(sock, F_SETOWN_EX, struct.pack("ii", F_OWNER_PID, pid)),
    lambda sock, pid: fcntl.ioctl(sock, FIOSETOWN, struct.pack("i", pid)),
):
    notify({bystander.pid}, by)
child = subprocess.Popen(["sleep", "30"])
notify(child.pid, plainly)
print(signal.Signals(-child.wait()).name)
"""
    assert attempts(everywhere, code) == ["SIGIO"]
    assert is_well(bystander)


def test_a_signal_to_everyone_reaches_only_guests(everywhere):
    """With SIGURG, which a process ignores unless it asks for it."""
    listener = "import signal; signal.pthread_sigmask(0, [23]); print(flush=True); input();"
    listener += "print(len(signal.sigpending()), flush=True)"
    argv = everywhere.identity.wrap(["/usr/bin/python3", "-c", listener])
    code = f"""
import signal, subprocess
child = subprocess.Popen(["python3", "-c", {listener!r}], stdin=-1, stdout=-1, text=True)
child.stdout.readline()
os.kill(-1, signal.SIGURG)
print(child.communicate("\\n")[0])
"""
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as outside:
        outside.stdout.readline()
        assert attempts(everywhere, code) == ["1"]
        assert outside.communicate(b"\n")[0] == b"0\n"


def test_the_hosts_ipc_and_its_own_traps_are_out_of_reach(boxed):
    libc, private, remove = ctypes.CDLL(None), 0, 0
    segment = libc.shmget(private, 4096, 0o666)
    assert segment >= 0
    code = f"""
attempt(libc.shmctl, {segment}, 2, ctypes.create_string_buffer(256))
attempt(libc.semget, 0x5eed, 1, 0)
attempt(libc.msgget, 0x5eed, 0)
attempt(libc.mq_open, b"/absent", 0)
attempt(os.listdir, "/dev/shm")
NEW_LISTENER = 8
attempt(libc.syscall, {number_of("seccomp")}, 1, NEW_LISTENER, 0)
attempt(libc.syscall, {number_of("seccomp")}, 1, 0, 0)
attempt(libc.syscall, {number_of("io_uring_setup")}, 0, 0)
"""
    try:
        assert attempts(boxed, code) == ["ENOSYS"] * 4 + ["EACCES", "EBUSY", "EFAULT", "ENOSYS"]
    finally:
        libc.shmctl(segment, remove, None)


def test_shared_memory_is_the_runs_own(everywhere):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as hosts:
        everywhere.own(hosts.name)
        code = f"""
import concurrent.futures
from multiprocessing.shared_memory import SharedMemory
attempt(SharedMemory, {Path(hosts.name).name!r})
attempt(open, {hosts.name!r})
attempt(os.unlink, {hosts.name!r})
attempt(os.open, "/dev/shm/../shm/{Path(hosts.name).name}", os.O_RDWR | os.O_NOFOLLOW)
made = SharedMemory({Path(hosts.name).name!r}, create=True, size=9)
made.buf[0] = 7
again = SharedMemory(made.name)
print(again.buf[0], flush=True)
made.unlink()
with concurrent.futures.ProcessPoolExecutor(2) as pool:
    print(*pool.map(abs, [-1, -2]))
"""
        assert attempts(everywhere, code) == ["ENOENT", "EACCES", "ENOENT", "EACCES", "7", "1", "2"]
        assert Path(hosts.name).read_bytes() == b""
