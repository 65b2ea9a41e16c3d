"""Limits of `hutch run`. Every load here is bounded, and ends by itself if its limit fails.

This file also runs in the emulated host, which has only the standard library and pytest. There,
HUTCH_EXPECTED_MEANS says what must keep the caller's memory limit.
"""

import contextlib
import json
import os
import subprocess
import types
from pathlib import Path

import harness
import pytest
from harness import cgroups_of, processes_with, wait_until

MIB = 1 << 20
PYTHON = ["/usr/bin/python3", "-IS", "-c"]

HOG = """
import sys, time
held = b"x" * (int(sys.argv[1]) << 20)
time.sleep(float(sys.argv[2]))
print("survived")
"""

FORK_LOOP = """
import os, sys, time
children, deadline = 0, time.monotonic() + 60
while children < int(sys.argv[1]) and time.monotonic() < deadline:
    try:
        if os.fork() == 0:
            time.sleep(60)
            os._exit(0)
        children += 1
        print(children, flush=True)
    except BlockingIOError:
        if sys.argv[2] == "gives up":
            sys.exit(1)
        time.sleep(0.01)
"""


def marker_of(hutch):
    """A word for the guest's arguments, by which its processes are found from outside."""
    return f"marker-{hutch.folder.name}"


def run_and_check_nothing_is_left(hutch, flags, *command):
    """The command gets the marker as its last argument."""
    path = hutch.folder / "report.json"
    with hutch.start("run", "--report", path, *flags, "--", *command, marker_of(hutch)) as process:
        stdout, stderr = process.communicate(timeout=120)
    assert "Sanitizer" not in stderr, stderr
    assert processes_with(marker_of(hutch)) == []
    assert cgroups_of(process.pid) == []
    report = json.loads(path.read_text())
    assert report["exit_code"] == process.returncode
    return types.SimpleNamespace(
        status=process.returncode, stdout=stdout, stderr=stderr, report=report
    )


def assert_stopped_by(done, limit, value):
    assert f"stopped by the {limit} limit ({value}); raise it with --{limit}" in done.stderr
    assert done.report["stopped_by"] == limit
    assert done.report["limits_hit"] == [limit]


def assert_undisturbed(done):
    assert (done.status, done.stderr) == (0, "")
    assert (done.report["stopped_by"], done.report["limits_hit"]) == (None, [])


@contextlib.contextmanager
def idle_run(hutch, *flags, marker="idle"):
    """A run, with two children, that lasts until its stdin is closed."""
    script = """
        for how in "" setsid; do $how bash -c "exec -a $0 sleep 90" & done
        echo up; exec -a "$0" cat
    """
    command = ["bash", "-c", script, marker]
    with hutch.start("run", *flags, "--", *command, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "up\n"
        yield process


def test_an_endless_loop_is_stopped_with_its_children(hutch):
    script = """
        trap "" TERM INT HUP
        (exec -a "$0" sleep 60) &
        setsid bash -c 'exec -a "$0" sleep 60' "$0" &
        while ((SECONDS < 60)); do :; done
    """
    done = run_and_check_nothing_is_left(hutch, ["--timeout", "1s"], "bash", "-c", script)
    assert done.status == 124
    assert_stopped_by(done, "timeout", "1s")
    assert 1 <= done.report["wall_seconds"] < 30


def test_a_memory_hog_is_stopped(hutch):
    done = run_and_check_nothing_is_left(hutch, ["--memory", "128M"], *PYTHON, HOG, 256, 30)
    assert (done.status, done.stdout) == (137, "")
    assert_stopped_by(done, "memory", "128M")
    assert done.report["peak_memory_bytes"] > 100 * MIB


@pytest.mark.levels("process", "gvisor")
def test_a_hog_cannot_hide_by_ending_its_first_thread(hutch):
    code = f"""
import ctypes, threading
threading.Timer(0.3, exec, [{HOG!r}, {{}}]).start()
ctypes.CDLL(None).pthread_exit(None)
"""
    done = run_and_check_nothing_is_left(hutch, ["--memory", "128M"], *PYTHON, code, 256, 30)
    assert (done.status, done.stdout) == (137, "")
    assert_stopped_by(done, "memory", "128M")


def test_memory_within_the_limit_is_granted_and_measured(hutch):
    done = run_and_check_nothing_is_left(hutch, ["--memory", "128M"], *PYTHON, HOG, 48, 0.3)
    assert_undisturbed(done)
    assert 48 * MIB <= done.report["peak_memory_bytes"] <= 128 * MIB


def test_the_next_command_works_after_a_hog_although_every_processor_is_busy(hutch):
    script = """
        for _ in $(seq "$(nproc)"); do (while ((SECONDS < 60)); do :; done) & done
        "${@:1:4}" 256 30; echo "hog $?"; /bin/echo ok
    """
    command = ["bash", "-c", script, "bash", *PYTHON, HOG]
    done = run_and_check_nothing_is_left(hutch, ["--memory", "128M"], *command)
    assert (done.status, done.stdout) == (0, "hog 137\nok\n")
    assert "ran into the memory limit (128M)" in done.stderr
    assert (done.report["stopped_by"], done.report["limits_hit"]) == (None, ["memory"])


def test_memory_is_counted_across_processes(hutch):
    script = 'for _ in 1 2 3 4; do "${@:1:4}" 48 30 & done; wait -n'
    command = ["bash", "-c", script, "bash", *PYTHON, HOG]
    done = run_and_check_nothing_is_left(hutch, ["--memory", "128M"], *command)
    assert done.status == 137
    assert_stopped_by(done, "memory", "128M")


def test_files_in_scratch_space_count_as_memory(hutch):
    script = "dd if=/dev/zero of=/tmp/ballast bs=1M count=160 status=none && exec sleep 30"
    done = run_and_check_nothing_is_left(hutch, ["--memory", "64M"], "bash", "-c", script)
    assert done.status == 137
    assert_stopped_by(done, "memory", "64M")


def test_a_fork_loop_that_gives_up_is_told_the_limit(hutch):
    done = run_and_check_nothing_is_left(hutch, ["--pids", 8], *PYTHON, FORK_LOOP, 40, "gives up")
    assert (done.status, done.stdout.split()[-1]) == (1, "7")
    assert_stopped_by(done, "pids", "8")


def test_a_fork_loop_that_keeps_trying_is_stopped(hutch):
    done = run_and_check_nothing_is_left(hutch, ["--pids", 8], *PYTHON, FORK_LOOP, 40, "insists")
    assert (done.status, done.stdout.split()[-1]) == (137, "7")
    assert_stopped_by(done, "pids", "8")


def test_processes_within_the_limit_start(hutch):
    done = run_and_check_nothing_is_left(hutch, ["--pids", 8], *PYTHON, FORK_LOOP, 5, "gives up")
    assert_undisturbed(done)
    assert done.stdout.split()[-1] == "5"


def test_a_disk_filler_is_stopped(hutch):
    script = "head -c 64M /dev/zero > /tmp/fill || { stat -c %s /tmp/fill; exit 1; }"
    done = run_and_check_nothing_is_left(hutch, ["--disk", "8M"], "bash", "-c", script)
    assert done.status == 1
    assert 8 * MIB <= int(done.stdout) < 8.1 * MIB
    assert_stopped_by(done, "disk", "8M")


def test_a_disk_filler_that_keeps_trying_is_stopped(hutch):
    script = "for _ in {1..300}; do head -c 9M /dev/zero >> ~/fill && exit; sleep 0.2; done"
    done = run_and_check_nothing_is_left(hutch, ["--disk", "8M"], "bash", "-c", script)
    assert done.status == 137
    assert_stopped_by(done, "disk", "8M")


def test_all_scratch_folders_share_one_disk_limit(hutch):
    script = "for d in /tmp /var/tmp /dev/shm ~; do head -c 2500K /dev/zero > $d/f || exit; done"
    done = run_and_check_nothing_is_left(hutch, ["--disk", "8M"], "bash", "-c", script)
    assert_stopped_by(done, "disk", "8M")
    assert_undisturbed(run_and_check_nothing_is_left(hutch, ["--disk=12M"], "bash", "-c", script))


def test_empty_files_count_against_the_disk_limit(hutch):
    script = "for i in {1..5000}; do : > /tmp/$i || exit; done"
    done = run_and_check_nothing_is_left(hutch, ["--disk", "1M"], "bash", "-c", script)
    assert done.status == 1
    assert_stopped_by(done, "disk", "1M")


def test_cpus_holds_processor_time_down(hutch):
    code = """
import time
started, used = time.monotonic(), time.process_time()
while time.process_time() - used < 0.5:
    pass
print(time.monotonic() - started)
"""
    done = run_and_check_nothing_is_left(hutch, ["--cpus", "0.25"], *PYTHON, code)
    assert_undisturbed(done)
    # Two seconds in theory. A busy host only makes it longer.
    assert float(done.stdout) > 1.2


def test_none_lifts_every_limit(hutch):
    tight = {"memory": "16M", "cpus": 0.01, "pids": 1, "disk": "1M", "timeout": "1ms"}
    policy = hutch.write(hutch.folder / "tight.json", json.dumps(tight))
    flags = ["--policy", policy, *(f"--{name}=none" for name in tight)]
    script = "head -c 24M /dev/zero | cat > /tmp/fill"
    done = run_and_check_nothing_is_left(hutch, flags, "bash", "-c", script)
    assert_undisturbed(done)
    assert done.report["protections"]["limits"] == dict.fromkeys(tight)


def test_by_default_memory_pids_and_disk_are_limited(hutch):
    limits = run_and_check_nothing_is_left(hutch, [], "true").report["protections"]["limits"]
    assert {name for name in limits if limits[name]} == {"memory", "pids", "disk"}
    host_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert limits["disk"]["value"] < limits["memory"]["value"] < host_memory


def possible_means(identity):
    if identity.uid != os.getuid():
        return {"cgroup v1" if identity.cgroups else "watchdog"}
    if "HUTCH_EXPECTED_MEANS" in os.environ:
        return {os.environ["HUTCH_EXPECTED_MEANS"]}
    if own := harness.own_v1_cgroups():
        return {"cgroup v1" if all(os.access(path, os.W_OK) for path in own) else "watchdog"}
    return {"cgroup v2", "watchdog"}


def test_the_report_says_hard_just_where_a_cgroup_holds_the_limit(hutch):
    path = hutch.folder / "report.json"
    flags = ["--memory=256M", "--cpus=0.9", "--pids=64", "--disk=32M", "--timeout=2m"]
    controls = {
        "memory": {"memory.max": "268435456", "memory.limit_in_bytes": "268435456"},
        "cpus": {"cpu.max": "90000 100000", "cpu.cfs_quota_us": "90000"},
        "pids": {"pids.max": "65"},  # The sandbox's PID 1 does not count.
    }
    with idle_run(hutch, "--report", path, *flags) as process:
        occupied = [c for c in cgroups_of(process.pid) if (c / "cgroup.procs").read_text()]
        held = {
            limit
            for limit, files in controls.items()
            for name, value in files.items()
            for cgroup in occupied
            if (cgroup / name).exists() and (cgroup / name).read_text().strip() == value
        }
        process.communicate(timeout=60)
    limits = json.loads(path.read_text())["protections"]["limits"]
    values = {"memory": 256 * MIB, "cpus": 0.9, "pids": 64, "disk": 32 * MIB, "timeout": 120}
    assert {name: limit["value"] for name, limit in limits.items()} == values
    assert {name: limit["enforcement"] for name, limit in limits.items()} == {
        name: "hard" if name in held | {"disk", "timeout"} else "soft" for name in values
    }
    assert limits["memory"]["means"] in possible_means(hutch.identity)
    assert ("memory" in held) == ("pids" in held) == (limits["memory"]["means"] != "watchdog")


def test_killing_hutch_ends_the_guest_and_leaves_no_mount(hutch):
    mounts = Path("/proc/self/mountinfo").read_text()
    marker = marker_of(hutch)
    with idle_run(hutch, "--rw", hutch.project, marker=marker) as process:
        wait_until(lambda: len(processes_with(marker)) == 4, "hutch and three guests run")
        assert Path("/proc/self/mountinfo").read_text() == mounts
        process.kill()
        process.wait()
        wait_until(lambda: not processes_with(marker), "the guest is gone")
    assert Path("/proc/self/mountinfo").read_text() == mounts
    assert list(hutch.project.iterdir()) == []
    assert hutch("run", "--", "true").returncode == 0


def is_vacant(cgroup):
    try:
        return not (cgroup / "cgroup.procs").read_text()
    except OSError:
        return True


def test_the_next_start_sweeps_a_killed_run_but_not_a_live_one(hutch):
    with idle_run(hutch) as live:
        kept = cgroups_of(live.pid)
        with idle_run(hutch) as killed:
            abandoned = cgroups_of(killed.pid)
        assert len(abandoned) == len(kept)
        wait_until(lambda: all(map(is_vacant, abandoned)), "the killed run's guests are gone")
        assert hutch("run", "--", "true").returncode == 0
        # A scope of systemd's is removed by systemd, in its own time.
        wait_until(lambda: not cgroups_of(killed.pid), "the killed run's cgroups are gone")
        assert cgroups_of(live.pid) == kept
        assert live.communicate("still here", timeout=60) == ("still here", "")
        assert live.returncode == 0


def test_limits_cannot_be_raised_from_inside(hutch):
    code = """
import ctypes, os, resource, signal
libc = ctypes.CDLL(None)
os.mkdir("/tmp/cgroup")
print("cgroup" in open("/proc/self/mounts").read(), os.listdir("/sys"))
print(libc.mount(b"none", b"/tmp/cgroup", b"cgroup2", 0, None))
print(libc.mount(None, b"/tmp", None, 32, b"size=1g"), flush=True)
try:
    resource.setrlimit(resource.RLIMIT_NPROC, (1000, 1000))
except ValueError:
    pass
os.kill(1, signal.SIGSTOP)
"""
    flags = ["--pids", 8]
    done = run_and_check_nothing_is_left(hutch, flags, *PYTHON, code + FORK_LOOP, 40, "gives up")
    assert done.stdout.splitlines() == ["False []", "-1", "-1", *"1234567"]
    assert_stopped_by(done, "pids", "8")
