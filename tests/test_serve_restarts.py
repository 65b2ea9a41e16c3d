"""Sandboxes outlive their server, and the next one adopts them."""

import contextlib
import fcntl
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import injecting
import lasting
import pytest
import tiny_images as images
from e2b_code_interpreter import Sandbox
from harness import cgroups_of, wait_until
from injecting import HOST, OTHER_HOST, VALUE
from lasting import assert_nothing_is_left, daemon, in_store, is_frozen, log_of, state_of
from levels import on_one_host, process_only
from mocks import http_mock
from serving import attempt, descendants, is_alive, layers, output, protections, value

trusted = injecting.trusted
serve = lasting.serve


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
@on_one_host
def test_running_and_paused_sandboxes_are_adopted_and_leave_nothing(hutch, serve, ending):
    with serve(hutch) as first:
        running = Sandbox.create(envs={"KEPT": "yes"}, metadata={"a": "b"})
        paused, unwanted = Sandbox.create(), Sandbox.create()
        value(running, "x = 41")
        reader = running.commands.run("read line; echo got $line", background=True, stdin=True)
        sleeper = daemon(paused)
        running.set_timeout(1234)
        for sandbox in paused, unwanted:
            sandbox.pause()
        before = [sandbox.get_info() for sandbox in (running, paused)]
        started = descendants(first.process.pid)
        first.end(ending)
    with serve(hutch) as second:
        assert "1 run on, 2 are paused and 0 have ended" in second.log
        assert [sandbox.get_info() for sandbox in (running, paused)] == before
        assert output(running, "echo $KEPT") == "yes"
        assert value(running, "x + 1") == "42"
        assert value(running, "1", context=running.create_code_context()) == "1"
        reader = running.commands.connect(reader.pid)
        running.commands.send_stdin(reader.pid, "it\n")
        assert reader.wait().stdout == "got it\n"

        assert is_frozen(sleeper)
        paused.connect()
        wait_until(lambda: not is_frozen(sleeper), "it runs again")
        assert all(sandbox.kill() for sandbox in (running, paused, unwanted))
        wait_until(lambda: not any(map(is_alive, started)), "the first server's keeper goes too")
    assert_nothing_is_left(hutch, [first.process.pid, second.process.pid], started)


def test_contexts_are_adopted_and_a_cell_that_was_running_is_interrupted(caller, serve):
    with serve(caller) as server:
        sandbox = Sandbox.create()
        python = sandbox.create_code_context(cwd="/tmp")
        bash = sandbox.create_code_context(language="bash")
        value(sandbox, "x=1", context=bash)
        before = list(map(vars, sandbox.list_code_contexts()))
        with contextlib.suppress(Exception):  # whatever the SDK makes of a lost connection
            sandbox.run_code(
                "import os; x = 2\nwhile True: print(x)",
                context=python,
                on_stdout=lambda _: server.process.kill(),
            )
        server.end()
    with serve(caller):
        assert list(map(vars, sandbox.list_code_contexts())) == before
        execution = sandbox.run_code("x, os.getcwd()", context=python, timeout=60)
        assert (execution.text, execution.logs.stdout) == ("(2, '/tmp')", [])
        assert sandbox.run_code("echo $x", context=bash).logs.stdout == ["1\n"]
        sandbox.restart_code_context(python)
        assert value(sandbox, "'x' in globals()", context=python) == "False"
        sandbox.kill()


def test_an_adopted_sandbox_keeps_its_limits(hutch, serve):
    hog = """python3 -ISc 'held = b"x" * (256 << 20); import time; time.sleep(30)'"""
    with serve(hutch, "--memory=128M") as server:
        sandbox = Sandbox.create()
        assert "memory limit" in attempt(sandbox, hog).error
        sleeper = daemon(sandbox)
        is_hard = protections(server, sandbox)["limits"]["memory"]["means"] != "watchdog"
        server.end()
    if not is_hard:
        wait_until(lambda: is_frozen(sleeper), "it is frozen, with no watchdog to keep its limits")
    with serve(hutch, "--memory=128M"):
        assert not is_frozen(sleeper)
        assert "limit" not in attempt(sandbox, "false").error
        assert "memory limit" in attempt(sandbox, hog).error


def test_what_expired_meanwhile_is_removed_or_paused(caller, serve):
    with serve(caller) as server:
        ending, pausing = Sandbox.create(), Sandbox.create(lifecycle={"on_timeout": "pause"})
        gone, kept = daemon(ending), daemon(pausing)
        for sandbox in ending, pausing:
            sandbox.set_timeout(2)
        due = pausing.get_info().end_at
        server.end()
    wait_until(lambda: due.now(due.tzinfo) > due, "their time is up")
    with serve(caller) as server:
        assert not is_alive(gone)
        assert not ending.kill()
        wait_until(lambda: state_of(pausing) == "paused" and is_frozen(kept), "it is paused")
        wait_until(lambda: len(layers(caller)) == 1, "the other's files are removed")


def test_ctrl_c_keeps_the_files_of_what_is_paused_or_would_be(caller, serve, level):
    with serve(caller) as server:
        kept = [Sandbox.create(), Sandbox.create(lifecycle={"on_timeout": "pause"})]
        ended = Sandbox.create()
        for sandbox in kept:
            sandbox.files.write("file", "kept")
        kept[0].pause()
        started = descendants(server.process.pid)
    assert not any(map(is_alive, started))
    with serve(caller) as server:
        assert not ended.kill()
        assert [sandbox.connect().files.read("file") for sandbox in kept] == ["kept", "kept"]
        assert ("its processes are gone" in log_of(server, kept[0])) != level.has_kernel


@process_only("it watches the guest in the host's /proc")
def test_the_network_is_shut_meanwhile_and_then_works_as_before(caller, serve, trusted):
    def echo(handler, request):
        handler.reply(body="real" if request.headers["Authorization"] == VALUE else "other")

    def fetch(sandbox, host, options=""):
        return attempt(sandbox, f"{curl} {options} https://{host}:{mock.port}/").stdout

    env = {"SSL_CERT_FILE": str(trusted[0].pem), "TOKEN": VALUE}
    flags = [f"--resolve={name}=127.0.0.1" for name in (HOST, OTHER_HOST)]
    curl = 'curl -fsS -m 30 -H "Authorization: $(cat placeholder)"'
    with http_mock(echo, tls=trusted[1]) as mock:
        flags.append(f"--secret=TOKEN={HOST}:{mock.port}")
        wide = [*flags, f"--allow={OTHER_HOST}:{mock.port}"]
        with serve(caller, *wide, env=env) as server:
            sandbox, shut = Sandbox.create(), Sandbox.create()
            shut.update_network({"deny_out": ["0.0.0.0/0"]})
            alias = output(sandbox, f"echo $TOKEN > placeholder; getent ahostsv4 {HOST}").split()[0]
            assert [fetch(sandbox, HOST), fetch(sandbox, OTHER_HOST)] == ["real", "other"]
            cached = f"{curl} --resolve {HOST}:{mock.port}:{alias} https://{HOST}:{mock.port}/"
            script = (
                f"trap 'touch trying; {cached} > answer; exit' USR1; while sleep 0.05; do :; done"
            )
            late = daemon(sandbox, script)
            gateway = [p for p, a in descendants(server.process.pid).items() if "gateway" in a[0]]
            server.end()
        wait_until(lambda: not any(map(is_alive, gateway)), "the gateway has gone")
        os.kill(late, signal.SIGUSR1)
        table = Path(f"/proc/{late}/net/tcp")
        wait_until(
            lambda: is_frozen(late) or f":{mock.port:04X} 01" in table.read_text(), "it tries"
        )
        assert mock.connections == 2

        with serve(caller, *wide, env=env) as server:
            wait_until(lambda: not is_alive(late), "its connection has been served")
            assert sandbox.files.read("answer") == "real"
            assert [fetch(sandbox, OTHER_HOST), fetch(shut, OTHER_HOST)] == ["other", ""]
            server.end(signal.SIGTERM)
        with serve(caller, *flags, "--allow=none", env=env):
            assert [fetch(sandbox, HOST), fetch(sandbox, OTHER_HOST)] == ["real", ""]


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        (["--memory=256M"], "a path of the host that is no longer shown"),
        (["--memory=128M", "--rw={}:/shown"], "memory limit is above the server's new one"),
        (["--memory=512M", "--rw={}:/shown", "--ro=/etc/passwd:/more"], None),
    ],
)
def test_a_sandbox_with_more_than_the_new_policy_gives_keeps_only_its_files(
    caller, serve, after, cause
):
    with serve(caller, "--memory=256M", f"--rw={caller.project}:/shown") as server:
        sandbox = Sandbox.create()
        sandbox.commands.run("echo kept > file; touch /shown/file")
        sleeper = daemon(sandbox)
        server.end()
    with serve(caller, *(flag.format(caller.project) for flag in after)) as server:
        assert is_alive(sleeper) == (cause is None)
        assert state_of(sandbox) == ("paused" if cause else "running")
        assert (cause or "1 run on") in server.log
        assert output(sandbox.connect(), "cat file") == "kept"
        assert sandbox.files.exists("/shown/file") == (len(after) > 1)
        assert sandbox.get_info().memory_mb == (128 if "--memory=128M" in after else 256)


def test_a_start_that_fails_harms_no_sandbox(caller, serve):
    with serve(caller) as server:
        sandbox = Sandbox.create(envs={"PASSWORD": VALUE})
        sleeper = daemon(sandbox)
        server.end()
    key = caller.state / "secret-key"
    for path in caller.state.glob("stores/main/store.db*"):
        assert VALUE.encode() not in path.read_bytes()
    key.rename(key.with_name("aside"))
    assert "secret-key from a backup" in caller("serve", "--listen=0").stderr
    key.with_name("aside").rename(key)
    assert "cannot show" in caller("serve", "--listen=0", "--ro=/proc:/shown").stderr
    assert caller("serve", "--", "true").returncode == 0
    with serve(caller):
        assert is_alive(sleeper)
        assert output(sandbox, "echo $PASSWORD") == VALUE


def test_an_upgrade_that_replaces_every_program_keeps_processes(caller, serve):
    def install():
        subprocess.run(["cp", "-a", "--remove-destination", f"{caller.prefix}/.", own], check=True)

    own = caller.folder / "prefix"
    install()
    caller.program = str(own / "bin/hutch")
    with serve(caller) as server:
        sandbox = Sandbox.create()
        sleeper = daemon(sandbox)
        install()
        server.end(signal.SIGTERM)
    with serve(caller):
        assert is_alive(sleeper)
        assert (output(sandbox, "echo ok"), value(sandbox, "1 + 1")) == ("ok", "2")


@process_only("it watches the guest in the host's /proc")
def test_a_keeper_leaves_with_its_state_folder_and_holds_no_pipe_open(caller, point_sdk):
    with caller.start("serve", "--listen=0") as process:
        assert any("listening on" in line for line in iter(process.stderr.readline, ""))
        exports = caller("env").stdout
        post = """curl -fsS -H "X-API-Key: $E2B_API_KEY" --json '{"templateID": "host"}' """
        subprocess.run(f"{exports}\n{post} $E2B_API_URL/sandboxes", shell=True, check=True)
        started = descendants(process.pid)
        process.kill()
        process.communicate(timeout=60)
    agents = [pid for pid, argv in started.items() if argv[0].endswith("hutch-agent")]
    assert any(map(is_alive, agents))
    shutil.rmtree(caller.state, ignore_errors=True)
    wait_until(lambda: not any(map(is_alive, started)), "all has ended")
    assert caller("serve", "--", "true").returncode == 0
    assert cgroups_of(process.pid) == []


def test_a_keeper_that_is_told_to_stop_ends_its_sandboxes(caller, serve):
    with serve(caller) as server:
        sleeper = daemon(Sandbox.create())
        server.end()
    assert is_alive(sleeper)
    caller.clear()
    wait_until(lambda: not is_alive(sleeper), "it has ended")


@process_only("only there is a template's warm process outside its sandboxes")
def test_what_a_templates_warm_process_forked_does_not_outlive_the_server(caller, serve):
    stray = "import os, time\nif os.fork() == 0:\n    time.sleep(60)\n    os._exit(0)\n"
    files = {"/opt/stray.py": images.text(stray)}
    images.store(caller, "forks", images.busybox(), images.python(), files, Env=["PYTHONPATH=/opt"])
    images.amend_record(caller, "forks", warm_modules=["stray"])

    def warm():
        return [pid for pid, argv in descendants(server.process.pid).items() if "stray" in argv]

    with serve(caller) as server:
        sandbox = Sandbox.create("forks")
        wait_until(lambda: len(warm()) == 2, "it has forked")
        started = warm()
        server.end()
    wait_until(lambda: not any(map(is_alive, started)), "both have ended")
    with serve(caller):
        assert output(sandbox, "echo alive") == "alive"


def test_a_folder_that_a_killed_server_had_only_just_made_is_removed(caller, serve):
    with serve(caller):
        pass
    for name in "new", "private-inherited/new":
        caller.mkdir(caller.state / "stores/main/sandboxes" / name).chmod(0o700)
    inherited = caller.state / "stores/main/sandboxes/private-inherited"
    os.chown(inherited, inherited.parent.stat().st_uid, inherited.parent.stat().st_gid)
    with serve(caller) as server:
        pass
    assert layers(caller) == [], server.log


def test_a_start_waits_for_a_lock_that_a_dead_servers_child_still_shares(caller, serve):
    with serve(caller):
        pass
    store = caller.state / "stores/main"
    shared = os.open(store, os.O_RDONLY)
    fcntl.flock(shared, fcntl.LOCK_EX)
    with caller.start("serve", "--listen=0") as process:
        pulse = f" {process.pid} .*:{(store / 'pulse').stat().st_ino} "
        wait_until(lambda: re.search(pulse, Path("/proc/locks").read_text()), "it is waiting")
        os.close(shared)
        assert any("listening on" in line for line in iter(process.stderr.readline, ""))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


def test_a_store_of_schema_2_is_migrated_with_its_secrets(caller, serve):
    with serve(caller) as server:
        assert server.request("POST", "/secrets", {"name": "kept", "value": VALUE})[0] == 201
    for statement in (
        "DROP TABLE snapshots",
        "DROP TABLE settings",
        "DROP TABLE sandboxes",
        "CREATE TABLE sandboxes (id TEXT PRIMARY KEY, template, metadata, started_ms, ends_ms)",
        "INSERT INTO sandboxes VALUES ('old', 'host', '{}', 0, 0)",
        "PRAGMA user_version = 2",
    ):
        in_store(caller, statement)
    caller.write(caller.state / "stores/main/sandboxes/old/upper/file", "")
    if caller.identity.uid == 0:
        owner = (caller.state / "stores/main/sandboxes").stat().st_uid
        subprocess.run(["chown", "-R", f"{owner}:{owner}", *layers(caller)], check=True)
    with serve(caller) as server:
        assert server.request("GET", "/secrets/kept")[0] == 200
        assert Sandbox.list().next_items() == []
        wait_until(lambda: not layers(caller), "the old sandbox's files are removed")
        assert Sandbox.create().pause()
    assert in_store(caller, "PRAGMA user_version") == [(3,)]


def test_sandboxes_still_start_once_a_package_has_replaced_a_file_of_the_hosts(caller, serve):
    """As ldconfig does. A copy stands in for the host's, in mounts of the server's own."""
    stand_in = caller.folder / "ld.so.cache"
    shutil.copy("/etc/ld.so.cache", stand_in)
    script = f'mount --bind {stand_in} /etc/ld.so.cache && exec "$@"'
    caller.launcher = ["unshare", "--mount", "sh", "-c", script, "sh"]
    with serve(caller):
        size = str(stand_in.stat().st_size)
        stand_in.unlink()
        with Sandbox.create() as sandbox:
            assert output(sandbox, "stat -c %s /etc/ld.so.cache") == size
