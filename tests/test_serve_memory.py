"""Pauses, forks and snapshots at the levels that save memory."""

import time

import pytest
from e2b_code_interpreter import Sandbox
from guests import hosts_processes
from harness import patient, wait_until
from lasting import BOOT_ID, log_of
from levels import at_own_kernel
from serving import access, as_caller, output, value

pytestmark = [at_own_kernel, as_caller]

DRAW = """
import os, random, ssl, numpy
" ".join(map(str, [
    random.random(), numpy.random.random(), ssl.RAND_bytes(8).hex(), os.urandom(8).hex(),
    os.environ["E2B_SANDBOX_ID"],
]))
"""


def create(*template, **options):
    return Sandbox.create(*template, request_timeout=patient(60), **options)


def assert_all_differ(sandboxes):
    drawn = [value(sandbox, DRAW).strip("'").split() for sandbox in sandboxes]
    assert [each[4] for each in drawn] == [sandbox.sandbox_id for sandbox in sandboxes]
    for column in zip(*drawn, strict=True):
        assert len(set(column)) == len(sandboxes), column


def assert_clock_is_right(sandbox):
    before = time.time()
    inside = float(output(sandbox, "echo $EPOCHREALTIME"))
    assert before - 0.5 < inside < time.time() + 0.5


@pytest.mark.slow
def test_ten_forks_have_the_variable_and_then_diverge(server):
    with create() as source:
        value(source, DRAW + "x = 1")
        forks = source.fork(count=10, request_timeout=patient(60))
        for number, fork in enumerate(forks):
            assert value(fork, f"x += {number}; x") == str(1 + number)
        assert value(source, "x") == "1"
        assert_all_differ([source, *forks])
        for script in "cat /etc/machine-id", BOOT_ID:
            assert len({output(fork, script) for fork in forks}) == len(forks)

        theirs = access(server, forks[0])
        stolen = theirs | {"X-Access-Token": access(server, source)["X-Access-Token"]}
        path = "/files?path=/etc/hostname"
        for headers, status in (theirs, 200), (stolen, 401):
            assert server.request("GET", path, None, headers | {"X-API-Key": None})[0] == status
        assert all(fork.kill() for fork in forks)


@pytest.mark.slow
def test_new_sandboxes_draw_different_numbers(server):
    with create() as first, create() as second:
        assert_all_differ([first, second])


@pytest.mark.slow
def test_a_pause_frees_memory_and_what_is_restored_has_the_time(server):
    with create() as sandbox:
        reader = sandbox.commands.run("read line; echo $line $A", background=True, stdin=True)
        output(sandbox, "echo kept > /dev/shm/note")
        snapshot = sandbox.create_snapshot().snapshot_id
        assert hosts_processes(sandbox.sandbox_id)
        sandbox.pause()
        wait_until(lambda: not hosts_processes(sandbox.sandbox_id), "its processes have gone")
        time.sleep(2)  # By this much, a clock that stood still is wrong.
        with create(snapshot, envs={"A": "new"}) as copy:
            for each in sandbox.connect(), copy:
                assert_clock_is_right(each)
                assert output(each, "cat /dev/shm/note") == "kept"
                command = each.commands.connect(reader.pid)
                each.commands.send_stdin(reader.pid, each.sandbox_id + "\n")
                assert command.wait().stdout.split() == [each.sandbox_id]
            assert output(copy, "echo $A") == "new"
        assert Sandbox.delete_snapshot(snapshot)


@pytest.mark.slow
def test_memory_can_be_left_out_and_no_file_is_lost(server):
    def fork(memory):
        return server.request("POST", f"/sandboxes/{sandbox.sandbox_id}/fork", {"memory": memory})

    script = "cat ~/note; ls /dev/shm"
    with create() as sandbox:
        output(sandbox, "echo one > ~/note; touch /dev/shm/memory")
        with Sandbox.connect(fork(False)[1][0]["sandbox"]["sandboxID"]) as copy:
            assert output(copy, script) == "one"
            assert "files only" in log_of(server, copy)
        output(sandbox, "echo two > ~/note")
        sandbox.pause(mode="filesystem")
        assert fork(True)[0] == 409
        assert output(sandbox.connect(), script) == "two"


@pytest.mark.slow
def test_memory_that_cannot_be_restored_costs_no_file(server):
    with create() as sandbox:
        output(sandbox, "echo kept > ~/note; touch /dev/shm/memory")
        sandbox.pause()
        path = f"/sandboxes/{sandbox.sandbox_id}/connect"
        status, answer = server.request("POST", path, {"timeout": 300, "memoryMB": 300})
        assert (status, "`memory: false`" in answer["message"]) == (400, True)

        (key,) = server.hutch.state.glob(f"stores/*/sandboxes/{sandbox.sandbox_id}/**/key")
        key.write_text("of another host")
        assert output(sandbox.connect(), "cat ~/note; ls /dev/shm") == "kept"
        assert "booted from its files alone" in log_of(server, sandbox)
