"""The walls of `hutch run`: its root, mounts and links, and the caller's descriptors."""

import contextlib
import ctypes
import os
import stat
import threading

import pytest
from harness import own_v1_cgroups
from walls import (
    assert_refused,
    attempts,
    idle_guest,
    only_root,
)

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


@pytest.mark.native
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
            -exec test -f {} \; -print | sed "s|/$$/|/self/|"
    """
    assert hutch.sh(script).stdout == "/proc/self/comm\n"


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
