"""Starting and stopping the server, and its state folder."""

import contextlib
import re
import signal
import socket
import subprocess

import e2b
import pytest
from e2b_code_interpreter import Sandbox
from harness import cgroups_of, wait_until
from lasting import in_store
from levels import process_only
from serving import descendants, is_alive, layers, named, output, unique_name, value

# A command that tells the test its variables, and then waits for the end of its input.
HOLD = ["sh", "-c", "env | grep ^E2B_ | xargs; exec cat"]


@contextlib.contextmanager
def private_server(hutch):
    """Yields the process, and the options that make the SDK talk to it."""
    with hutch.start("serve", "--", *HOLD, stdin=subprocess.PIPE) as process:
        env = dict(pair.split("=") for pair in process.stdout.readline().split())
        assert env, process.stderr.read()
        yield (
            process,
            {
                "api_key": env["E2B_API_KEY"],
                "api_url": env["E2B_API_URL"],
                "sandbox_url": env["E2B_SANDBOX_URL"],
            },
        )


def stop(process):
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors


def occupy(sandbox):
    """Gives the sandbox files, a kernel and a daemon."""
    name = unique_name()
    value(sandbox, "open('file', 'w').write('data')")
    sandbox.commands.run(f"setsid bash -c 'exec -a {name} sleep 60' &", user="root")
    wait_until(lambda: named(name), "the daemon sleeps")


def refusal(hutch, *flags):
    done = hutch("serve", "--listen=0", *flags, timeout=30)
    assert done.returncode == 125
    return done.stderr


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["true"], 0),
        (["sh", "-c", "exit 7"], 7),
        (["sh", "-c", "kill -TERM $$"], 128 + signal.SIGTERM),
        (["/etc/passwd"], 126),
        (["no-such-program"], 127),
    ],
)
def test_the_server_exits_with_its_commands_status(caller, command, status):
    assert caller("serve", "--", *command).returncode == status


def test_the_command_runs_on_the_host_with_its_own_streams_and_arguments(caller):
    script = 'cat; pwd; echo "$@"'
    done = caller("serve", "--", "sh", "-c", script, "sh", "--listen", "-x", input="in\n")
    assert done.stdout == f"in\n{caller.project}\n--listen -x\n"


def test_the_command_gets_variables_that_lead_only_to_its_server(caller):
    inherited = {
        "E2B_API_KEY": "e2b_real",
        "E2B_DEBUG": "true",
        "http_proxy": "http://proxy.invalid",
        "no_proxy": "kept.invalid",
    }
    done = caller("serve", "--", "env", env=inherited)
    env = dict(line.split("=", 1) for line in done.stdout.splitlines())
    assert re.fullmatch("e2b_[0-9a-f]{40}", env["E2B_API_KEY"])
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+", env["E2B_API_URL"])
    assert env["E2B_SANDBOX_URL"] == env["E2B_VOLUME_API_URL"] == env["E2B_API_URL"]
    assert ".localhost:" in env["E2B_DOMAIN"]
    assert env["no_proxy"] == env["NO_PROXY"] == "kept.invalid,127.0.0.1,hutch.localhost"
    assert "E2B_DEBUG" not in env


def test_a_signal_goes_to_the_command_which_decides_the_status(caller):
    script = "trap 'exit 9' TERM; echo ready; for i in $(seq 600); do sleep 0.05; done"
    with caller.start("serve", "--", "sh", "-c", script) as process:
        assert process.stdout.readline() == "ready\n"
        process.terminate()
        assert process.wait(60) == 9


@process_only("it watches the guest in the host's /proc")
def test_nothing_is_left_when_the_command_ends(hutch):
    with private_server(hutch) as (process, options):
        occupy(Sandbox.create(**options))
        started = descendants(process.pid)
        assert layers(hutch)
        stop(process)
    assert not any(map(is_alive, started))
    assert cgroups_of(process.pid) == []
    assert list((hutch.state / "stores").iterdir()) == []
    assert list(hutch.home.iterdir()) == list(hutch.project.iterdir()) == []


def test_private_servers_run_beside_each_other_and_the_main_one(caller, point_sdk):
    with (
        caller.serve() as main,
        private_server(caller) as (first, first_options),
        private_server(caller) as (second, second_options),
    ):
        point_sdk(main)
        everyone = [{}, first_options, second_options]
        sandboxes = [Sandbox.create(**options) for options in everyone]
        for options, sandbox in zip(everyone, sandboxes, strict=True):
            (listed,) = Sandbox.list(**options).next_items()
            assert listed.sandbox_id == sandbox.sandbox_id
        with pytest.raises(e2b.AuthenticationException):
            Sandbox.create(**first_options | {"api_key": main.key})
        stop(first)
        assert output(sandboxes[0], "echo alive") == output(sandboxes[2], "echo alive") == "alive"
        assert main.env["E2B_API_URL"] + "'" in caller("env").stdout
        stop(second)


def test_ctrl_c_leaves_nothing_of_a_running_sandbox(caller, point_sdk):
    with caller.serve() as server:
        point_sdk(server)
        occupy(Sandbox.create())
        started = descendants(server.process.pid)
        server.end(signal.SIGINT)
    assert not any(map(is_alive, started))
    assert cgroups_of(server.process.pid) == layers(caller) == []


@process_only("it watches the guest in the host's /proc")
def test_the_next_start_sweeps_up_after_a_killed_private_server(hutch):
    with private_server(hutch) as (process, options):
        occupy(Sandbox.create(**options))
        started = descendants(process.pid)
    wait_until(lambda: not any(map(is_alive, started)), "its processes have gone")
    assert layers(hutch)
    assert hutch("serve", "--", "true").returncode == 0
    assert list((hutch.state / "stores").iterdir()) == []
    assert cgroups_of(process.pid) == []


def test_env_sets_a_shells_variables_while_a_server_is_up(caller):
    script = 'eval "$("$0" env)"; echo $E2B_API_URL $E2B_API_KEY ${E2B_DEBUG-unset}'
    with caller.serve() as server:
        env = caller.env | {"E2B_DEBUG": "true"}
        words = subprocess.check_output(["sh", "-c", script, caller.program], env=env, text=True)
        assert words.split() == [re.search(r"http://[\d.:]+", server.log)[0], server.key, "unset"]
    done = caller("env")
    assert (done.returncode, done.stdout) == (125, "")
    assert "start one with `hutch serve`" in done.stderr


def test_a_second_server_on_one_state_folder_is_refused(caller, point_sdk):
    with caller.serve() as first:
        point_sdk(first)
        sandbox = Sandbox.create()
        sandbox.files.write("file", "kept")
        assert "another server is using the state folder" in refusal(caller)
        assert sandbox.files.read("file") == "kept"
        assert first.key in caller("env").stdout


def test_the_key_is_made_once_and_kept_private(caller):
    with caller.serve() as first:
        assert re.fullmatch("e2b_[0-9a-f]{40}", first.key)
    with caller.serve() as second:
        assert second.key == first.key
    assert first.key not in first.log + second.log
    for path in caller.state, caller.state / "api-key":
        assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("text", ["", "e2b_\n", "password\n"])
def test_a_damaged_key_is_refused_until_it_is_removed(caller, text):
    assert caller("serve", "--", "true").returncode == 0
    key = caller.write(caller.state / "api-key", text)
    assert "api-key is damaged" in refusal(caller)
    key.unlink()
    with caller.serve() as server:
        assert key.read_text().strip() == server.key


def test_state_lives_under_the_home_by_default(caller):
    del caller.env["HUTCH_HOME"]
    with caller.serve() as server:
        assert (caller.home / ".local/state/hutch/api-key").read_text().strip() == server.key


def test_a_state_folder_of_a_newer_format_is_refused_and_left_alone(caller):
    marker = caller.write(caller.state / "format", "2\n")
    assert "not in format 1" in refusal(caller)
    assert (list(caller.state.iterdir()), marker.read_text()) == ([marker], "2\n")
    marker.write_text("1\n")
    assert caller("serve", "--", "true").returncode == 0


def test_a_store_of_a_newer_schema_is_refused_and_left_alone(caller):
    with caller.serve():
        pass
    in_store(caller, "INSERT INTO sandboxes VALUES ('theirs', '')")
    in_store(caller, "PRAGMA user_version = 1000")
    assert "a newer hutch wrote this store (schema 1000)" in refusal(caller)
    assert in_store(caller, "SELECT id FROM sandboxes") == [("theirs",)]


def test_a_state_folder_of_another_id_range_is_refused(caller):
    assert caller("serve", "--", "true").returncode == 0
    caller.write(caller.state / "ids", "format 1\nuid_base 7\ngid_base 7\n")
    assert "belong to other user ids" in refusal(caller)


@pytest.mark.parametrize("address", ["nonsense", "127.0.0.1:65536", "host.invalid:80", "[::1"])
def test_a_bad_address_is_named(caller, address):
    assert f"'{address}' is not an address" in refusal(caller, f"--listen={address}")


def test_a_port_that_is_taken_is_named(caller):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"{port}: Address already in use" in refusal(caller, f"--listen={port}")
    with caller.serve(f"--listen={port}") as server:
        assert server.port == port


@pytest.mark.parametrize("flags", [[], ["--isolation=process"], ["--allow=none"]])
@process_only("the other levels name --isolation")
def test_listening_beyond_loopback_needs_the_walls_named(caller, flags):
    assert "give --isolation and --allow" in refusal(caller, "--listen=0.0.0.0:0", *flags)


def test_beyond_loopback_the_hosts_files_are_offered_only_if_named(caller, point_sdk):
    flags = ["--listen=0.0.0.0:0", "--isolation=process", "--allow=none"]
    with caller.serve(*flags) as server:
        point_sdk(server)
        with pytest.raises(e2b.SandboxException, match="--template host"):
            Sandbox.create()
    with caller.serve(*flags, "--template=host") as server:
        point_sdk(server)
        assert output(Sandbox.create(), "echo ok") == "ok"
        own_name = {"Host": "sandboxes.invalid"}
        assert server.request("GET", "/v2/sandboxes", None, own_name)[0] == 200
        assert server.request("GET", "/v2/sandboxes", None, {"X-API-Key": None})[0] == 401
