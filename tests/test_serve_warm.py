"""A kernel forked from the warm Python is confined as a command is, and acts like a cold one."""

import json
import os
import signal
import subprocess

import pytest
import serving
from conftest import require
from e2b_code_interpreter import Sandbox
from harness import wait_until
from levels import process_only
from serving import as_caller, descendants, output, printed, value

pytestmark = process_only("test_levels_kernels.py covers the other levels")
sandbox = serving.sandbox

SELF_PORTRAIT = """
import ctypes, errno, json, os

def read(name):
    with open(f"/proc/self/{name}") as file:
        return file.read()

def outcome(result):
    return errno.errorcode[ctypes.get_errno()] if result < 0 else "allowed"

libc = ctypes.CDLL(None, use_errno=True)
status = dict(line.split(":", 1) for line in read("status").splitlines())
fields = "Uid Gid Groups Umask NoNewPrivs Seccomp Seccomp_filters SigBlk SigIgn".split()
fields += ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"]
files = "cgroup oom_score_adj uid_map gid_map mountinfo personality".split()
print(json.dumps({
    **{name: status[name].strip() for name in fields},
    **{name: read(name) for name in files},
    **{line[:25].strip(): line[25:].split() for line in read("limits").splitlines()},
    **{name: os.readlink(f"/proc/self/ns/{name}") for name in os.listdir("/proc/self/ns")},
    "root": os.stat("/")[1:3],
    "cwd": os.getcwd(),
    "dumpable": libc.prctl(3, 0, 0, 0, 0),
    "securebits": libc.prctl(27, 0, 0, 0, 0),
    # The kernel's own answer to this descriptor is EBADF.
    "setns": outcome(libc.setns(-1, 0)),
    "unshare": outcome(libc.unshare(0x10000000)),
}))
"""

DRAWS = """
import json, multiprocessing, os, random, secrets, ssl, tempfile, uuid, numpy, pandas
print(json.dumps({
    "random": random.random(),
    "numpy": numpy.random.random(),
    "numpy generator": numpy.random.default_rng().random(),
    "pandas": pandas.Series(range(1000)).sample(8).tolist(),
    "openssl": ssl.RAND_bytes(16).hex(),
    "urandom": os.urandom(16).hex(),
    "secrets": secrets.token_hex(),
    "uuid": uuid.uuid4().hex,
    "tempfile": tempfile.mkdtemp(),
    "authkey": multiprocessing.current_process().authkey.hex(),
}))
"""


@pytest.fixture(scope="module", autouse=True)
def pandas_on_the_host():
    found = subprocess.run(["/usr/bin/python3", "-c", "import pandas"], check=False)
    require(found.returncode == 0, "python3-pandas")


def is_warm(sandbox):
    return value(sandbox, "import sys; 'pandas' in sys.modules") == "True"


def starts_warm():
    with Sandbox.create() as sandbox:
        return is_warm(sandbox)


def keeper_of(server):
    pids = descendants(server.process.pid).items()
    return next(pid for pid, argv in pids if argv[0].endswith("hutch-keeper"))


def warm_process_of(server):
    return next(pid for pid, argv in descendants(server.process.pid).items() if "warm" in argv)


def test_a_kernel_starts_with_pandas_imported_and_an_empty_namespace(sandbox):
    ipythons = {"In", "Out", "exit", "quit", "get_ipython", "open"}
    first = sandbox.run_code("[name for name in dir() if not name.startswith('_')]")
    assert (set(first.results[0].json) - ipythons, first.execution_count) == (set(), 1)
    assert is_warm(sandbox)
    assert value(sandbox, "import pandas; float(pandas.Series([1, 2, 3]).std())") == "1.0"


def assert_confined_as_a_command(sandbox):
    assert is_warm(sandbox)
    sandbox.files.write("/tmp/portrait.py", SELF_PORTRAIT)
    fork = json.loads(printed(sandbox, SELF_PORTRAIT))
    assert fork == json.loads(output(sandbox, "python3 /tmp/portrait.py"))
    assert (fork["Seccomp"], fork["oom_score_adj"]) == ("2", "1000\n")
    assert {fork["setns"], fork["unshare"]} <= {"EPERM", "ENOSYS"}


def test_a_fork_is_confined_exactly_as_a_command_is(sandbox):
    assert_confined_as_a_command(sandbox)


def test_a_fork_follows_a_stricter_policy_too(hutch, point_sdk):
    with hutch.serve("--rw", hutch.project, "--pids=50", "--disk=50M") as server:
        point_sdk(server)
        assert_confined_as_a_command(Sandbox.create())


def test_a_fork_is_the_agents_child_and_leaves_no_other_process(sandbox):
    assert is_warm(sandbox)
    value(sandbox, "import os")
    others = "{int(name) for name in os.listdir('/proc') if name.isdigit()} - {os.getpid()}"
    wait_until(lambda: value(sandbox, others) == "{1}", "the steps between have gone")
    assert value(sandbox, "os.getppid(), os.getsid(0) == os.getpid()") == "(1, True)"


def test_a_fork_holds_no_descriptor_from_outside(sandbox):
    assert is_warm(sandbox)
    pid = value(sandbox, "import os; os.getpid()")
    listing = output(sandbox, f"cd /proc/{pid}/fd; for fd in *; do echo $fd $(readlink $fd); done")
    kinds = [line.partition(":")[0] for line in listing.splitlines()]
    assert kinds == ["0 /dev/null", "1 pipe", "2 pipe", "3 socket"]
    peer = """
import socket, struct
with socket.socket(fileno=os.dup(3)) as link:
    credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
struct.unpack("3i", credentials)[0]
"""
    assert value(sandbox, peer) == "1"


@as_caller
def test_a_fork_has_the_environment_of_a_cold_kernel(server):
    def environment(envs):
        with Sandbox.create(envs=envs) as sandbox:
            code = "import json, os; print(json.dumps(dict(os.environ, E2B_SANDBOX_ID='')))"
            return is_warm(sandbox), json.loads(printed(sandbox, code))

    _, cold = environment({"OWN": "1", "PYTHONUTF8": "1"})
    del cold["PYTHONUTF8"]
    assert environment({"OWN": "1"}) == (True, cold)


@as_caller
def test_forks_draw_different_random_numbers(server):
    draws = []
    for _ in range(10):
        with Sandbox.create() as sandbox:
            assert is_warm(sandbox)
            draws.append(json.loads(printed(sandbox, DRAWS)))
    distinct = {source: len({str(draw[source]) for draw in draws}) for source in draws[0]}
    assert distinct == dict.fromkeys(draws[0], 10)


@as_caller
def test_what_one_fork_changes_the_next_does_not_see(sandbox):
    value(sandbox, "import pandas; pandas.secret = 1")
    with Sandbox.create() as neighbour:
        assert is_warm(neighbour)
        assert value(neighbour, "import pandas; hasattr(pandas, 'secret')") == "False"
    assert value(sandbox, "pandas.secret") == "1"


@as_caller
@pytest.mark.parametrize(
    ("envs", "code", "expected"),
    [
        ({"PYTHONHASHSEED": "0"}, "import sys; sys.flags.hash_randomization", "0"),
        ({"PYTHONPATH": "/code"}, "import sys; '/code' in sys.path", "True"),
        ({"TZ": "ABC-3"}, "import time; time.tzname[0]", "ABC"),
        ({"OMP_NUM_THREADS": "2"}, "import os; os.environ['OMP_NUM_THREADS']", "2"),
    ],
)
def test_a_start_up_variable_makes_a_cold_start_that_obeys_it(server, envs, code, expected):
    with Sandbox.create(envs=envs) as sandbox:
        assert not is_warm(sandbox)
        assert value(sandbox, code) == expected


@as_caller
@pytest.mark.parametrize("path", ["pandas.py", "{site}/pandas/__init__.py"])
def test_a_shadowed_package_makes_a_cold_start_that_imports_it(sandbox, path):
    site = output(sandbox, "python3 -m site --user-site")
    sandbox.files.write(path.format(site=site), "ORIGIN = 'own'")
    assert not is_warm(sandbox)
    assert value(sandbox, "import pandas; pandas.ORIGIN") == "own"


@as_caller
def test_a_package_that_shadows_nothing_keeps_the_start_warm(sandbox):
    site = output(sandbox, "python3 -m site --user-site")
    sandbox.files.write(f"{site}/novel/__init__.py", "ORIGIN = 'own'")
    assert is_warm(sandbox)
    assert value(sandbox, "import novel; novel.ORIGIN") == "own"


def test_the_warm_process_has_no_privilege_and_no_network(server):
    assert starts_warm()
    pid = warm_process_of(server)
    status = serving.status_of(pid)
    assert {int(status[name], 16) for name in ("CapPrm", "CapEff", "CapBnd")} == {0}
    assert status["Seccomp"] == "2"
    assert "0" not in status["Uid"].split()
    with open(f"/proc/{pid}/mountinfo") as mounts:
        options = {fields[4]: fields[5] for fields in map(str.split, mounts)}
    assert options["/"].startswith("ro")
    assert "/proc" not in options
    with open(f"/proc/{pid}/net/tcp") as sockets:
        assert len(sockets.readlines()) == 1


def test_cells_run_while_a_killed_warm_process_is_replaced(caller, point_sdk):
    with caller.serve() as server:
        point_sdk(server)
        survivor = Sandbox.create()
        assert is_warm(survivor)
        os.kill(warm_process_of(server), signal.SIGKILL)
        wait_until(lambda: "the warm Python has ended" in server.log, "it is missed")
        wait_until(starts_warm, "kernels are warm again", 60)
        assert value(survivor, "sys.platform") == "linux"


def test_a_killed_keeper_takes_its_sandboxes_along_and_is_replaced(hutch, point_sdk):
    with hutch.serve() as server:
        point_sdk(server)
        lost = Sandbox.create()
        lost.files.write("file", "")
        os.kill(keeper_of(server), signal.SIGKILL)
        wait_until(lambda: not lost.is_running(), "the loss is noticed")
        assert "the keeper ended" in server.log
        wait_until(starts_warm, "kernels are warm again", 60)
        wait_until(lambda: not serving.layers(hutch), "the files are removed")
