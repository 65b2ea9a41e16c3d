"""commands.run, and what becomes of the processes that it starts."""

import hashlib
import random
import time

import e2b
import pytest
import serving
from e2b_code_interpreter import Sandbox
from harness import patient, wait_until
from levels import at_every_level, on_one_host
from serving import START, STREAM_TYPE, as_caller, attempt, named, output, unique_name

sandbox = serving.sandbox


def family(name):
    """A script with a child, a child in a session of its own, and a double-forked daemon."""
    sleep = f"bash -c 'exec -a {name} sleep 60'"
    return f"{sleep} & setsid {sleep} & (setsid {sleep} <&- >&- 2>&- &); wait"


@at_every_level
def test_the_two_streams_stay_apart(sandbox):
    result = sandbox.commands.run("echo out; echo err >&2; echo path > /dev/stdout")
    assert (result.stdout, result.stderr, result.exit_code) == ("out\npath\n", "err\n", 0)


@as_caller
@pytest.mark.parametrize(
    ("script", "code", "error"),
    [
        ("exit 1", 1, "exit status 1"),
        ("exit 255", 255, "exit status 255"),
        ("no-such-program", 127, "exit status 127"),
        ("kill -TERM $$", -1, "signal: terminated"),
    ],
)
def test_a_failure_has_its_status_and_its_output(sandbox, script, code, error):
    with pytest.raises(e2b.CommandExitException) as failure:
        sandbox.commands.run(f"echo before; {script}")
    assert (failure.value.exit_code, failure.value.error) == (code, error)
    assert failure.value.stdout == "before\n"


@as_caller
@at_every_level
def test_a_commands_variables_win_over_the_sandboxes_and_do_not_last(server):
    odd = "two words\n'é' $HOME"
    with Sandbox.create(envs={"A": "sandbox", "B": "sandbox"}) as sandbox:
        assert output(sandbox, 'echo "$A $B"', envs={"B": odd}) == f"sandbox {odd}"
        assert output(sandbox, 'echo "$A $B"') == "sandbox sandbox"


@as_caller
@pytest.mark.parametrize(
    ("cwd", "expected"),
    [(None, "/home/user"), ("/tmp", "/tmp"), ("~", "/home/user"), ("sub", "/home/user/sub")],
)
def test_the_working_folder_is_found_from_the_home(sandbox, cwd, expected):
    sandbox.commands.run("mkdir sub")
    assert output(sandbox, "pwd", cwd=cwd) == expected


@as_caller
@at_every_level
def test_a_missing_working_folder_is_named(sandbox):
    with pytest.raises(e2b.InvalidArgumentException, match="working folder /absent"):
        sandbox.commands.run("true", cwd="/absent")


@on_one_host
def test_the_user_is_chosen_for_each_command(server, sandbox):
    assert output(sandbox, "echo $(id -un) $USER $HOME") == "user user /home/user"
    root = "root" if server.hutch.identity.has_range else "user"
    assert output(sandbox, "echo $(id -un) $HOME", user="root") == f"{root} /root"
    with pytest.raises(e2b.AuthenticationException, match="no user 'stranger'"):
        sandbox.commands.run("true", user="stranger")


@as_caller
def test_stdin_is_empty(sandbox):
    assert output(sandbox, "wc -c") == "0"


@as_caller
@at_every_level
def test_output_arrives_while_the_command_runs(sandbox):
    script = "echo waiting; until [ -e go ]; do sleep 0.02; done; echo released"
    result = sandbox.commands.run(script, on_stdout=lambda _: sandbox.files.write("go", ""))
    assert result.stdout == "waiting\nreleased\n"


@at_every_level
def test_a_background_command_is_listed_until_it_is_killed(sandbox):
    command = sandbox.commands.run("sleep 60", background=True, cwd="/tmp")
    (listed,) = sandbox.commands.list()
    assert (listed.pid, listed.args[-1], listed.cwd) == (command.pid, "sleep 60", "/tmp")
    assert sandbox.commands.kill(command.pid) is True
    with pytest.raises(e2b.CommandExitException, match="-1"):
        command.wait()
    assert sandbox.commands.list() == []
    assert sandbox.commands.kill(command.pid) is False


@as_caller
def test_only_commands_can_be_killed_by_pid(sandbox):
    assert sandbox.commands.kill(1) is False
    assert output(sandbox, "echo alive") == "alive"


@as_caller
@pytest.mark.parametrize("timeout", [0, 60])
def test_a_command_goes_on_when_its_client_leaves(sandbox, timeout):
    script = "until [ -e go ]; do sleep 0.02; done; head -c 5M /dev/zero && touch finished"
    sandbox.commands.run(script, background=True, timeout=timeout).disconnect()
    sandbox.files.write("go", "")
    wait_until(lambda: output(sandbox, "ls") == "finished\ngo", "it finishes")


@at_every_level
def test_a_background_child_does_not_hold_the_call_and_lives_as_long_as_the_sandbox(sandbox):
    name = unique_name()
    result = sandbox.commands.run(f"(exec -a {name} sleep 60) & echo up", timeout=20)
    assert (result.stdout, result.exit_code) == ("up\n", 0)
    wait_until(lambda: named(name), "the child sleeps")
    sandbox.kill()
    assert not named(name)


@as_caller
def test_the_timeout_of_a_finished_command_spares_its_child(sandbox):
    name = unique_name()
    assert output(sandbox, f"(exec -a {name} sleep 60) & echo up", timeout=patient(2)) == "up"
    time.sleep(patient(2) + 0.5)
    assert named(name)


@as_caller
def test_a_child_that_keeps_writing_neither_holds_the_call_nor_dies_of_it(sandbox):
    script = "(for i in {1..3000}; do echo tick; echo $i >> count; sleep 0.01; done) & echo up"
    assert "up" in output(sandbox, script, timeout=20)
    sandbox.commands.run("rm -f count")
    wait_until(lambda: int(output(sandbox, "cat count | wc -l")) > 3, "it writes on")


@at_every_level
def test_kill_ends_the_whole_tree_and_no_other(sandbox):
    name, bystander = unique_name(), unique_name()
    sandbox.commands.run(family(bystander), background=True)
    command = sandbox.commands.run(family(name), background=True)
    wait_until(lambda: len(named(name)) == len(named(bystander)) == 3, "all sleep")
    command.kill()
    with pytest.raises(e2b.CommandExitException):
        command.wait()
    assert (len(named(name)), len(named(bystander))) == (0, 3)


def test_a_timeout_ends_the_whole_tree(sandbox):
    name = unique_name()
    command = sandbox.commands.run(family(name), background=True, timeout=patient(3))
    wait_until(lambda: len(named(name)) == 3, "all sleep")
    with pytest.raises(e2b.TimeoutException):
        command.wait()
    wait_until(lambda: not named(name), "all have ended")
    assert output(sandbox, "echo alive") == "alive"


@as_caller
def test_a_burst_of_output_reaches_a_slow_reader_whole(server, sandbox):
    code = "import random, sys; sys.stdout.buffer.write(random.Random(1).randbytes(20_000_000))"
    body = serving.start_request(f"python3 -c '{code}'; exit 7")
    headers = serving.access(server, sandbox) | STREAM_TYPE
    received = bytearray()
    with serving.Wire(server) as wire:
        wire.send(serving.encode_request("POST", START, headers, body))
        assert wire.head()[0] == 200
        for chunk in wire.chunks():
            received += chunk
            time.sleep(len(chunk) / 30e6)
    messages = serving.unframe(received)
    expected = hashlib.sha256(random.Random(1).randbytes(20_000_000)).hexdigest()
    assert hashlib.sha256(serving.stdout_of(messages)).hexdigest() == expected
    assert messages[-2]["event"]["end"]["exitCode"] == 7
    assert messages[-1] == {}


@as_caller
def test_a_quiet_command_sends_keepalives(server, sandbox):
    headers = serving.access(server, sandbox) | STREAM_TYPE | {"Keepalive-Ping-Interval": "1"}
    with serving.Wire(server) as wire:
        wire.send(serving.encode_request("POST", START, headers, serving.start_request("sleep 30")))
        wire.head()
        chunks = wire.chunks()
        assert "start" in serving.unframe(next(chunks))[0]["event"]
        assert serving.unframe(next(chunks)) == [{"event": {"keepalive": {}}}]


@at_every_level
def test_killing_every_process_from_inside_leaves_the_sandbox_usable(sandbox, level):
    # In an old gVisor, root can end its own sandbox by naming PID 1.
    script = "kill 1; kill -KILL -1" if level.name == "gvisor" else "kill -KILL -1 1"
    attempt(sandbox, script, user="root")
    assert output(sandbox, "echo alive") == "alive"
