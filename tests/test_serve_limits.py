"""Each limit stops its abuser, is named in the result, and leaves the sandbox usable."""

import time

import e2b
import pytest
import serving
from e2b_code_interpreter import Sandbox
from harness import patient, wait_until
from lasting import ticks_of
from levels import at_every_level, not_at, on_one_host
from serving import MIB, as_caller, attempt, descendants, output, value

MEMORY_LIMIT = "memory limit (128M)"
# It lingers, so that a watchdog sees it however late that looks.
TOUCH = "import time; data = b'x' * ({} << 20); time.sleep({})"
TOO_MUCH, LITTLE = TOUCH.format(256, 30), TOUCH.format(32, 0)

SPAWN = """
import os, sys, time
parent_gone, parent_alive = os.pipe()
for _ in range(int(sys.argv[1])):
    if os.fork() == 0:
        os.close(parent_alive)
        os.read(parent_gone, 1)
        time.sleep(1)
        os._exit(0)
"""

SHARE_OF_A_CORE = """
import time
start = time.monotonic()
while time.monotonic() < start + 1.5:
    pass
print(time.process_time() / (time.monotonic() - start))
"""


def share_on_the_host(server):
    def ticks():
        return sum(map(ticks_of, started))

    time.sleep(patient(1))
    started = descendants(server.process.pid)
    before, start = ticks(), time.monotonic()
    time.sleep(3)
    return (ticks() - before) / 100 / (time.monotonic() - start)


@pytest.fixture
def small(server):
    with Sandbox.create(memory_mb=128) as sandbox:
        yield sandbox


@pytest.fixture
def limited(hutch, point_sdk):
    with hutch.serve("--pids=24", "--disk=16M") as server:
        point_sdk(server)
        yield Sandbox.create()


@pytest.mark.parametrize("spinners", [0, 3], ids=["idle", "busy"])
@at_every_level
def test_a_command_that_runs_out_of_memory_is_told_so(small, spinners):
    for _ in range(spinners):
        small.commands.run("while :; do :; done", background=True, timeout=60)
    assert attempt(small, f'python3 -c "{LITTLE}"').exit_code == 0
    assert MEMORY_LIMIT in attempt(small, f'python3 -c "{TOO_MUCH}"').error
    assert output(small, "echo ok") == "ok"
    assert attempt(small, "exit 1").error == "exit status 1"
    assert small.kill()


def test_a_cell_that_runs_out_of_memory_is_told_so(small):
    assert value(small, f"{LITTLE}; len(data) >> 20") == "32"
    assert MEMORY_LIMIT in small.run_code(TOO_MUCH).error.value
    assert value(small, "1 + 1") == "2"


def test_one_sandbox_running_out_of_memory_spares_its_neighbour(small):
    with Sandbox.create() as neighbour:
        value(neighbour, TOUCH.format(160, 0))
        assert MEMORY_LIMIT in attempt(small, f'python3 -c "{TOO_MUCH}"').error
        assert value(neighbour, "len(data) >> 20") == "160"


def test_a_full_shared_memory_folder_leaves_room_for_a_command(small):
    assert "No space left" in attempt(small, "head -c 256M /dev/zero > /dev/shm/fill").stderr
    assert output(small, "rm /dev/shm/fill; echo ok") == "ok"


@on_one_host
def test_forking_stops_at_the_pids_limit(limited):
    limited.files.write("spawn.py", SPAWN)
    assert attempt(limited, "python3 spawn.py 4").exit_code == 0
    result = attempt(limited, "python3 spawn.py 100")
    assert "Resource temporarily unavailable" in result.stderr
    assert "pids limit (24)" in result.error
    wait_until(lambda: attempt(limited, "/bin/true && /bin/true").exit_code == 0, "there is room")


def test_a_sandbox_at_its_pids_limit_names_it_and_can_be_freed(limited):
    hogs = []
    with pytest.raises(e2b.SandboxException, match=r"pids limit \(24\)"):
        for _ in range(30):
            hogs.append(limited.commands.run("exec sleep 60", background=True))
    for hog in hogs:
        assert hog.kill()
    wait_until(lambda: not limited.commands.list(), "they have ended")
    assert output(limited, "echo ok") == "ok"


def test_a_command_that_holds_every_pid_is_ended_by_its_timeout(limited):
    name = serving.unique_name()
    script = f"for i in {{1..100}}; do (exec -a {name} sleep 60) & done; wait"
    with pytest.raises(e2b.TimeoutException):
        limited.commands.run(script, timeout=1)
    wait_until(lambda: not serving.named(name), "all have ended")
    assert output(limited, "echo ok") == "ok"


@pytest.mark.parametrize(
    ("abuse", "limit"),
    [
        ("[subprocess.Popen(['sleep', '30']) for _ in range({})]", "pids limit (24)"),
        ("open('fill', 'wb').write(bytes({} << 20))", "disk limit (16M)"),
    ],
    ids=["pids", "disk"],
)
def test_a_cell_that_a_limit_fails_is_told_which(limited, abuse, limit):
    value(limited, f"import subprocess; {abuse.format(4)}")
    execution = limited.run_code(abuse.format(40))
    assert limit in execution.error.value + "".join(execution.logs.stderr)
    assert value(limited, "1 + 1") == "2"


def test_a_busy_loop_gets_only_its_share_of_a_core(hutch, point_sdk, level):
    with hutch.serve("--cpus=0.2") as server:
        point_sdk(server)
        sandbox = Sandbox.create()
        sandbox.files.write("spin.py", SHARE_OF_A_CORE)
        if level.has_kernel:  # which counts the time that it was held back as used
            sandbox.commands.run("while [ $SECONDS -lt 30 ]; do :; done", background=True)
            assert 0 < share_on_the_host(server) < 0.4
        else:
            assert 0 < float(output(sandbox, "python3 spin.py")) < 0.4
        assert serving.protections(server, sandbox)["limits"]["cpus"]["value"] == 0.2


@pytest.mark.parametrize(
    "filler",
    [
        "head -c 64M /dev/zero > fill",
        "for i in {1..64}; do head -c 1M /dev/zero > fill$i || exit; done; sleep 30",
    ],
    ids=["one-file", "many-files"],
)
@at_every_level
def test_filling_the_disk_is_stopped_and_deleting_cures_it(limited, filler):
    assert attempt(limited, "head -c 8M /dev/zero > fill && rm fill").exit_code == 0
    assert "disk limit (16M)" in attempt(limited, filler).error
    assert output(limited, "rm fill*; echo ok") == "ok"
    assert attempt(limited, "head -c 8M /dev/zero > again").exit_code == 0
    assert limited.files.write("uploaded", "fits").name == "uploaded"


@not_at("microvm", "its own disk holds such a file, and is no longer full once it is closed")
def test_a_deleted_file_that_is_held_open_counts_against_the_disk(limited):
    script = """
for i in {1..8}; do exec {fd}> fill; rm fill; head -c 8M /dev/zero >&$fd; done
sleep 5
"""
    assert "disk limit (16M)" in (attempt(limited, script).error or "it was not stopped")


def test_an_upload_beyond_the_disk_limit_is_an_error(limited):
    assert limited.files.write("fill", bytes(8 * MIB)).name == "fill"
    with pytest.raises(e2b.NotEnoughSpaceException, match=r"disk limit \(16M\)"):
        limited.files.write("fill", bytes(20 * MIB))
    wait_until(lambda: attempt(limited, "rm -f fill").exit_code == 0, "it is deleted")


@as_caller
@pytest.mark.parametrize(
    ("option", "most", "flag"),
    [("memory_mb", 1024, "memory"), ("cpu_count", 2, "cpus"), ("timeout", 86400, "timeout")],
)
def test_a_client_cannot_ask_for_more_than_the_operator_gives(server, option, most, flag):
    assert Sandbox.create(**{option: most}).kill()
    with pytest.raises(e2b.SandboxException, match=f"hutch serve --{flag}"):
        Sandbox.create(**{option: most + 1})


def test_no_extension_outlasts_the_operators_timeout(caller, point_sdk):
    with caller.serve("--timeout=100s") as server:
        point_sdk(server)
        sandbox = Sandbox.create()
        with pytest.raises(e2b.SandboxException, match="timeout limit"):
            sandbox.set_timeout(101)
        sandbox.set_timeout(100)
        sandbox.connect(timeout=1000)
        info = sandbox.get_info()
        assert (info.end_at - info.started_at).total_seconds() == 100


def test_soft_limits_are_announced(server, small, level):
    limits = serving.protections(server, small)["limits"]
    assert limits["memory"]["value"] == 128 * MIB
    assert limits["disk"]["enforcement"] == ("hard" if level.name == "microvm" else "soft")
    is_soft = limits["memory"]["enforcement"] == "soft"
    assert is_soft == (limits["memory"]["means"] == "watchdog") == ("softly: memory" in server.log)


@not_at("microvm", "its disk is not weighed")
def test_folders_too_deep_to_weigh_do_not_lift_the_disk_limit(caller, point_sdk):
    def is_stopped(name):
        fill = f"for i in {{1..60}}; do head -c 2M /dev/zero > {name}$i; sleep 0.1; done"
        try:
            return attempt(sandbox, fill).exit_code == -1
        except e2b.SandboxException:  # What others write counts against it too.
            return "past its disk limit" in server.log

    with caller.serve("--disk=16M") as server:
        point_sdk(server)
        sandbox = Sandbox.create()
        sandbox.files.make_dir("d/" * 520)
        assert is_stopped("first")
        assert is_stopped("second")
