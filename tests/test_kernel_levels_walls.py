"""The walls around what runs a sandbox's own kernel, seen from outside, and what outlasts it."""

import concurrent.futures
import contextlib
import errno
import functools
import os
import signal
import subprocess
import sys
from pathlib import Path

import lasting
import pytest
from building import BASE, build, import_tiny, printed
from e2b import Sandbox
from harness import wait_until
from lasting import assert_nothing_is_left, log_of
from levels import at_gvisor, at_microvm, at_own_kernel
from serving import descendants, is_alive, layers, output, status_of

pytestmark = pytest.mark.slow
serve = lasting.serve

SMALL = "--memory=128M"
VM = "/.hutch/vm"
NS_GET_USERNS = 0xB701
NO_CAPABILITIES = "0" * 16


def tree_of(ancestor, sandbox=None):
    """The pilot, its driver, and all that the driver has started."""
    marker = f"/{sandbox.sandbox_id}/" if sandbox else "/"
    tree = descendants(ancestor)
    (driver,) = (
        pid
        for pid, argv in tree.items()
        if argv[0].endswith("/hutch-driver")
        and status_of(pid)["NSpid"].endswith(" 1")
        and tree[int(status_of(pid)["PPid"])][0].endswith("/hutch-pilot")
        and marker in Path(f"/proc/{pid}/mountinfo").read_text()
    )
    return int(status_of(driver)["PPid"]), driver, list(descendants(driver))


def kernel_of(ancestor, sandbox=None):
    """The VMM, or runsc's sentry: whichever has the most threads."""
    return max(tree_of(ancestor, sandbox)[2], key=lambda pid: int(status_of(pid)["Threads"]))


def mounts_of(pid):
    lines = (line.split() for line in Path(f"/proc/{pid}/mountinfo").read_text().splitlines())
    return {words[4]: words[5].split(",") for words in lines}


def namespace(pid, kind):
    return os.readlink(f"/proc/{pid}/ns/{kind}")


def is_gone(server, sandbox):
    return server.request("GET", f"/sandboxes/{sandbox.sandbox_id}")[0] == 404


def end_restore(server, sandbox, resuming):
    """A guest with blank memory would take the pilot a minute to give up on."""
    with contextlib.suppress(ValueError, OSError):
        pilot, driver, others = tree_of(server.process.pid, sandbox)
        if others and f"{VM}/from" in mounts_of(driver):
            os.kill(pilot, signal.SIGKILL)
            return True
    return resuming.done()


def assert_walled_in(level, pilot, driver, others):
    for kind in "mnt", "pid", "net", "ipc", "uts":
        assert len({namespace(pid, kind) for pid in ("self", pilot, driver)}) == 3, kind
    cgroup = Path(f"/proc/{pilot}/cgroup").read_text()
    for pid in driver, *others[:2]:
        status = status_of(pid)
        assert "0" not in status["Uid"].split() + status["Gid"].split() + status["Groups"].split()
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
        assert namespace(pid, "user") != namespace("self", "user")
        assert Path(f"/proc/{pid}/cgroup").read_text() == cgroup
        if level.name == "microvm":
            assert status["CapPrm"] == status["CapBnd"] == NO_CAPABILITIES

    interfaces = Path(f"/proc/{driver}/net/dev").read_text().splitlines()[2:]
    assert "lo" in [line.split(":")[0].strip() for line in interfaces]
    assert Path(f"/proc/{driver}/net/route").read_text().count("\n") <= 1
    assert Path(f"/proc/{driver}/net/udp").read_text().count("\n") == 1
    assert Path(f"/proc/{pilot}/net/udp").read_text().count("\n") > 1

    mounts = mounts_of(driver)
    writable = {path for path, flags in mounts.items() if "rw" in flags}
    assert {path for path in writable if not path.startswith((f"{VM}/root", "/tmp/"))} == {
        "/tmp",
        "/proc",
        f"{VM}/own",
    }
    assert (f"{VM}/root" in mounts) == (level.name == "gvisor")
    assert not Path(f"/proc/{driver}/root{VM}/root/proc/1").exists()


@contextlib.contextmanager
def waiting_run(hutch):
    """Its command waits for its input to end."""
    with hutch.start("run", SMALL, "--", "sh", "-c", "echo up; cat", stdin=subprocess.PIPE) as run:
        assert run.stdout.readline() == "up\n", run.stderr.read()
        yield run


@at_own_kernel
def test_a_run_walls_in_its_kernel_and_fails_when_that_is_killed(hutch, level):
    canary = hutch.write(hutch.project / "canary", "")
    with waiting_run(hutch) as run:
        pilot, driver, others = tree_of(run.pid)
        assert_walled_in(level, pilot, driver, others)
        assert Path(f"/proc/{pilot}/root{canary}").exists()
        assert not Path(f"/proc/{driver}/root{canary}").exists()

        os.kill(kernel_of(run.pid), signal.SIGKILL)
        assert run.wait(60) == 125
        assert run.stderr.read().startswith("hutch: ")
    assert not any(map(is_alive, (pilot, driver, *others)))


@at_gvisor
def test_runsc_cannot_undo_the_view_with_its_capabilities_and_dies_with_hutch(hutch):
    hutch.write(hutch.project / ".env", "TOKEN=1")
    project = f"{VM}/root{hutch.project}"
    with waiting_run(hutch) as run:
        pilot, driver, others = tree_of(run.pid)

        def as_runsc(call):
            code = (
                "import ctypes, fcntl, os; libc = ctypes.CDLL(None, use_errno=True)\n"
                f"mounts = os.open('/proc/{driver}/ns/mnt', 0)\n"
                f"for fd in fcntl.ioctl(mounts, {NS_GET_USERNS}), mounts:\n"
                "    assert libc.setns(fd, 0) == 0\n"
                f"print(libc.{call} and ctypes.get_errno())"
            )
            return int(subprocess.check_output([sys.executable, "-c", code]))

        remount, bind, read_only, detach = 32, 4096, 1, 2
        assert as_runsc(f"mount(0, b'{project}', 0, {remount | bind | read_only | 6}, 0)") == 0
        assert as_runsc(f"mount(0, b'{project}', 0, {remount | bind | 6}, 0)") == errno.EPERM
        assert as_runsc(f"umount2(b'{project}/.env', {detach})") == errno.EINVAL

        run.kill()
        wait_until(lambda: not any(map(is_alive, (pilot, driver, *others))), "all have gone")


@at_own_kernel
@pytest.mark.parametrize("flag", ["--gpu", "--device=/dev/zero"])
def test_devices_are_refused_by_name(caller, flag):
    done = caller("run", flag, "--", "true")
    assert done.returncode == 125
    assert flag.partition("=")[0] + " is not possible with --isolation" in done.stderr
    assert caller("run", "--isolation=process", "--device=/dev/zero", "--", "true").returncode == 0


@at_own_kernel
def test_a_killed_kernel_ends_its_sandbox_alone_and_the_other_outlives_the_server(
    hutch, serve, level
):
    with serve(hutch, SMALL) as first:
        doomed, spared = Sandbox.create(), Sandbox.create()
        output(spared, "echo kept > /dev/shm/note")
        pilot, driver, others = tree_of(first.process.pid, doomed)
        assert_walled_in(level, pilot, driver, others)
        assert spared.sandbox_id not in Path(f"/proc/{driver}/mountinfo").read_text()

        os.kill(kernel_of(first.process.pid, doomed), signal.SIGKILL)
        wait_until(lambda: is_gone(first, doomed), "it has ended")
        wait_until(lambda: not any(map(is_alive, (pilot, driver, *others))), "all have gone")
        assert output(spared, "cat /dev/shm/note") == "kept"
        processes = descendants(first.process.pid)
        first.end()

    with serve(hutch, SMALL):
        assert output(spared, "cat /dev/shm/note") == "kept"
        spared.pause()
        assert output(spared.connect(), "cat /dev/shm/note") == "kept"
        spared.kill()
    assert_nothing_is_left(hutch, hutch.servers, processes)


@at_microvm
def test_a_stopped_vmm_ends_its_sandbox_alone(caller, serve):
    with serve(caller, SMALL) as server:
        hung, spared = Sandbox.create(), Sandbox.create()
        vmm = kernel_of(server.process.pid, hung)
        os.kill(vmm, signal.SIGSTOP)
        assert output(spared, "echo well") == "well"
        wait_until(lambda: is_gone(server, hung), "it has ended", timeout=60)
        wait_until(lambda: not is_alive(vmm), "so has its VMM")
        assert output(spared, "echo well") == "well"


@at_microvm
def test_forks_share_an_image_that_no_vmm_can_write_and_a_damaged_one_costs_no_files(caller, serve):
    with serve(caller, SMALL) as server:
        parent = Sandbox.create()
        output(parent, "echo file > ~/note; echo memory > /dev/shm/note")
        children = parent.fork(count=2)
        pids = [kernel_of(server.process.pid, each) for each in (parent, *children)]
        images = [Path(f"/proc/{pid}/root{VM}/from/memory") for pid in pids[1:]]
        assert images[0].samefile(images[1])
        assert all("ro" in mounts_of(pid)[f"{VM}/from"] for pid in pids[1:])
        held = [
            *Path(f"/proc/{pids[0]}/fd").iterdir(),
            *Path(f"/proc/{pids[0]}/map_files").iterdir(),
        ]
        assert not any(path.samefile(images[0]) for path in held)

        for child, damaged in zip(children, ("key", "memory"), strict=True):
            child.pause()
            (machine,) = (
                folder / "machine" for folder in layers(caller) if folder.name == child.sandbox_id
            )
            assert sorted(path.name for path in machine.iterdir()) == ["image", "own"]
            assert [path.name for path in (machine / "own").iterdir()] == ["disk"]
            path = machine / "image" / damaged
            size = path.stat().st_size
            path.chmod(0o644)
            os.truncate(path, 0)
            os.truncate(path, size)
            with concurrent.futures.ThreadPoolExecutor() as pool:
                resuming = pool.submit(child.connect)
                wait_until(functools.partial(end_restore, server, child, resuming), "it has begun")
                resuming.result()
            assert output(child, "cat ~/note /dev/shm/note || true") == "file"
            assert "memory" in log_of(server, child)
            child.kill()
        assert output(parent, "cat ~/note /dev/shm/note") == "file\nmemory"


@at_own_kernel
def test_a_builds_step_runs_at_the_level(caller, level):
    caller.write(caller.project / "large", "x" * 3_000_000)
    steps = "COPY large /\nRUN cat /proc/version | tee /built-under; wc -c < /large"
    version, size = printed(build(import_tiny(caller), BASE + steps, *level.flags))
    assert size == "3000000"
    assert version != Path("/proc/version").read_text().strip()
    done = caller("run", "--isolation=process", "--template=made", "--", "cat", "/built-under")
    assert done.stdout.strip() == version
