"""What the tests of pauses, copies and restarts share."""

import contextlib
import os
import shlex
import socket
import sqlite3
from pathlib import Path

import harness
import pytest
from guests import GuestProcess
from harness import cgroups_of, wait_until
from serving import is_alive, layers, named, status_of, unique_name

# An older gVisor has none, so there a number in its memory stands for one.
BOOT_ID = """
    id=/proc/sys/kernel/random/boot_id; [ -e $id ] || id=/dev/shm/boot-id
    [ -e $id ] || echo $SRANDOM > $id; cat $id"""


@pytest.fixture
def serve(point_sdk):
    """Starts servers on one port, so that the SDK's objects go on working."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    @contextlib.contextmanager
    def start(hutch, *flags, env=None):
        with hutch.serve(f"--listen={port}", *flags, env=env) as server:
            yield point_sdk(server)

    return start


def files_only():
    """The mode that gives what the default does at the `process` level."""
    return "filesystem" if harness.level.has_kernel else None


def fork_files(sandbox, count=1):
    """Likewise. The SDK's fork() takes no mode."""
    if not harness.level.has_kernel:
        return sandbox.fork(count=count)
    path, body = f"/sandboxes/{sandbox.sandbox_id}/fork", {"count": count, "memory": False}
    results = harness.pointed.request("POST", path, body)[1]
    return [type(sandbox).connect(result["sandbox"]["sandboxID"]) for result in results]


def daemon(sandbox, script="read -t 120 <> <(:)"):
    """Starts a shell that outlives its command, and returns it as named() does."""
    name = unique_name()
    inner = shlex.quote(f"exec -a {name} bash -c {shlex.quote(script)}")
    sandbox.commands.run(f"setsid bash -c {inner} &> /dev/null &")
    return min(wait_until(lambda: named(name), "the daemon runs"), key=started_at)


def stat_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def started_at(pid):
    if isinstance(pid, GuestProcess):
        return pid
    try:
        return int(stat_of(pid)[19]), pid
    except OSError:
        return float("inf"), pid


def ticks_of(pid):
    if isinstance(pid, GuestProcess):
        return pid.ticks()
    return sum(map(int, stat_of(pid)[11:13]))


def is_frozen(pid):
    if isinstance(pid, GuestProcess):
        return pid.is_frozen()
    return status_of(pid)["State"][0] == "T"


def send_signal(pid, number):
    if isinstance(pid, GuestProcess):
        pid.send_signal(number)
    else:
        os.kill(pid, number)


def state_of(sandbox):
    return sandbox.get_info().state.value


def log_of(server, sandbox):
    _, answer = server.request("GET", f"/sandboxes/{sandbox.sandbox_id}/logs")
    return "\n".join(entry["message"] for entry in answer["logEntries"])


def in_store(hutch, script):
    with contextlib.closing(sqlite3.connect(hutch.state / "stores/main/store.db")) as store:
        rows = store.execute(script).fetchall()
        store.commit()
    return rows


def assert_nothing_is_left(hutch, servers, processes):
    """Of these servers, and these processes that they started, once the last has stopped."""
    wait_until(lambda: not any(map(is_alive, processes)), "every process has gone")
    assert cgroups_of(*servers) == []
    assert layers(hutch) == list(hutch.state.glob("stores/*/keepers/*")) == []
    assert str(hutch.state) not in Path("/proc/self/mountinfo").read_text()
    assert in_store(hutch, "SELECT id FROM sandboxes UNION SELECT id FROM snapshots") == []
