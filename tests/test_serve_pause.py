"""Pausing and resuming, by a client, at a deadline and on traffic."""

import concurrent.futures
import contextlib
import os
import random
import signal
import time

import e2b
import pytest
import tiny_images as images
from e2b_code_interpreter import Sandbox
from guests import GuestProcess, hosts_processes
from harness import wait_until
from lasting import BOOT_ID, daemon, is_frozen, log_of, send_signal, state_of, ticks_of
from levels import not_at, on_one_host, process_only
from serving import (
    as_caller,
    descendants,
    is_alive,
    layers,
    named,
    output,
    status_of,
    unique_name,
    value,
)

# A program that has the kernel wake it, whoever stops it.
RESTLESS = """
import ctypes, signal, struct
signal.signal(signal.SIGCONT, lambda *_: None)
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
# One that repeats would fall silent for good, once a SIGSTOP had discarded its signal.
for ms in range(50, 40_000, 50):
    assert libc.timer_create(1, struct.pack("Qii48x", 0, 18, 0), ctypes.byref(timer)) == 0
    when = struct.pack("4q", 0, 0, ms // 1000, ms % 1000 * 1_000_000)
    assert libc.timer_settime(timer, 0, when, None) == 0
open("armed", "w").close()
for _ in range(1200):
    libc.usleep(50_000)
"""


def agent_above(pid):
    """Or the pilot that stands for it."""
    if isinstance(pid, GuestProcess):
        pid = min(
            hosts_processes(pid.sandbox_id), key=lambda at: len(status_of(at)["NSpid"].split())
        )
    while not status_of(pid)["NSpid"].endswith(" 1"):
        pid = int(status_of(pid)["PPid"])
    return pid


@on_one_host
def test_a_pause_uses_no_cpu_and_keeps_processes_servers_and_state(server):
    with Sandbox.create(envs={"KEPT": "yes"}) as sandbox:
        spinner = daemon(sandbox, "while [ $SECONDS -lt 60 ]; do :; done")
        sandbox.commands.run("python3 -m http.server 8000", background=True, timeout=0)
        fetch = "until curl -so /dev/null localhost:8000; do sleep 0.05; done; echo served"
        assert output(sandbox, fetch) == "served"
        value(sandbox, "x = 41")
        before = sorted(process.pid for process in sandbox.commands.list())
        boot_id = output(sandbox, BOOT_ID)

        assert sandbox.pause()
        ticks = ticks_of(spinner)
        assert not sandbox.is_running()
        assert not sandbox.pause()
        with pytest.raises(e2b.SandboxException):
            sandbox.commands.run("true")
        details = server.request("GET", f"/sandboxes/{sandbox.sandbox_id}")[1]
        assert (details["state"], details["pauseMode"]) == ("paused", "full")
        assert is_frozen(spinner)
        assert ticks_of(spinner) == ticks

        sandbox.connect()
        wait_until(lambda: ticks_of(spinner) > ticks, "it runs again")
        assert sorted(process.pid for process in sandbox.commands.list()) == before
        assert output(sandbox, fetch) == "served"
        assert output(sandbox, f"echo $KEPT; {BOOT_ID}") == f"yes\n{boot_id}"
        assert value(sandbox, "x + 1") == "42"


@as_caller
def test_a_resume_leaves_stopped_what_the_guest_had_stopped(server):
    with Sandbox.create() as sandbox:
        stopped, running = daemon(sandbox), daemon(sandbox)
        send_signal(stopped, signal.SIGSTOP)
        wait_until(lambda: is_frozen(stopped), "it has stopped")
        sandbox.pause()
        sandbox.connect()
        wait_until(lambda: not is_frozen(running), "the other runs")
        assert is_frozen(stopped)


@on_one_host
def test_a_pause_without_memory_reboots_with_the_same_files_and_tokens(server):
    with Sandbox.create(envs={"KEPT": "yes"}) as sandbox:
        sandbox.files.write("file", "kept")
        boot_ids = {output(sandbox, BOOT_ID)}
        for how in "at the pause", "at the resume":
            sleeper = daemon(sandbox)
            sandbox.pause(mode="filesystem" if how == "at the pause" else "full")
            assert is_alive(sleeper) == (how == "at the resume")
            sandbox.connect(on_resume="reboot" if how == "at the resume" else "restore")
            assert not is_alive(sleeper)
            assert output(sandbox, "cat file; echo $KEPT") == "keptyes"
            boot_ids.add(output(sandbox, BOOT_ID))
        assert len(boot_ids) == 3
        assert value(sandbox, "1 + 1") == "2"


@as_caller
def test_unsynced_lines_outlast_ten_pauses_of_every_kind(server):
    with Sandbox.create(lifecycle={"on_timeout": "pause"}) as sandbox:
        for line in range(10):
            sandbox.commands.run(f"echo {line} >> lines")
            if line % 2:
                sandbox.set_timeout(0)
                wait_until(lambda: state_of(sandbox) == "paused", "it pauses by itself")
            else:
                sandbox.pause(mode="filesystem" if line % 4 else "full")
            sandbox.connect()
        assert output(sandbox, "cat lines").split() == list("0123456789")


@as_caller
def test_traffic_wakes_only_a_sandbox_that_asked_for_it(server):
    with (
        Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True}) as waking,
        Sandbox.create(lifecycle={"on_timeout": "pause"}) as sleeping,
    ):
        for sandbox in waking, sleeping:
            sandbox.set_timeout(0)
            wait_until(lambda s=sandbox: state_of(s) == "paused", "it pauses by itself")
        assert output(waking, "echo awake") == "awake"
        with pytest.raises(e2b.SandboxException):
            output(sleeping, "echo awake")
        assert (state_of(waking), state_of(sleeping)) == ("running", "paused")
        waking.pause(mode="filesystem")
        with pytest.raises(e2b.SandboxException):
            output(waking, "echo awake")


@as_caller
@process_only("only there is a paused sandbox made of frozen processes")
def test_a_paused_sandbox_whose_processes_died_resumes_from_its_files(server):
    with Sandbox.create() as sandbox:
        sandbox.files.write("file", "kept")
        sleeper = daemon(sandbox)
        agent = agent_above(sleeper)
        sandbox.pause()
        os.kill(agent, signal.SIGKILL)
        wait_until(lambda: not is_alive(agent), "its processes have gone")
        assert not is_alive(sleeper)
        assert sandbox.connect().files.read("file") == "kept"
        assert "its processes are gone" in log_of(server, sandbox)


@as_caller
@process_only("only there is a paused sandbox made of frozen processes")
def test_a_guest_that_wakes_itself_loses_its_processes_and_not_its_files(server):
    with Sandbox.create() as sandbox:
        name = unique_name()
        sandbox.files.write("restless.py", RESTLESS)
        sandbox.commands.run(f"exec -a {name} python3 restless.py", background=True)
        wait_until(lambda: sandbox.files.exists("armed"), "its timer is set")
        assert named(name)
        sandbox.pause()
        wait_until(lambda: not named(name), "it is ended")
        assert sandbox.connect().files.exists("armed")
        assert "would not stay stopped" in log_of(server, sandbox)


@pytest.mark.slow
@as_caller
@process_only("only there is a paused sandbox made of frozen processes")
def test_a_fork_does_not_shield_a_guest_that_runs_while_paused(server):
    def wake_until_ended(pid):
        """As a guest could, with many timers."""
        deadline, handle = time.monotonic() + 40, os.pidfd_open(pid)
        with open(handle, "rb"), contextlib.suppress(ProcessLookupError):
            while time.monotonic() < deadline:
                signal.pidfd_send_signal(handle, signal.SIGCONT)
                time.sleep(0.0002)
            return False
        return True

    with Sandbox.create() as sandbox:
        sleeper = daemon(sandbox, "for _ in {1..100}; do sleep 120 & done; wait")
        wait_until(lambda: len(descendants(sleeper)) >= 100, "looking at them all takes a while")
        sandbox.pause()
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            path = f"/sandboxes/{sandbox.sandbox_id}/fork"
            storm = pool.submit(wake_until_ended, sleeper)
            wait_until(lambda: not is_frozen(sleeper), "it is woken")
            server.request("POST", path, {"timeout": 0})
            assert storm.result(), "it runs on"
        assert "would not stay stopped" in log_of(server, sandbox)


@process_only("only there is a paused sandbox made of frozen processes")
def test_the_disk_limit_holds_while_a_sandbox_is_paused(caller, point_sdk):
    def grows_until_ended():
        if filler.tell() < 256 << 20:
            filler.write(bytes(4 << 20))
        return not is_alive(sleeper)

    with caller.serve("--disk=8M") as server:
        point_sdk(server)
        sandbox = Sandbox.create()
        sleeper = daemon(sandbox)
        sandbox.pause()
        (folder,) = [path for path in layers(caller) if path.name == sandbox.sandbox_id]
        assert is_alive(sleeper)
        with open(folder / "upper/filler", "wb") as filler:
            wait_until(grows_until_ended, "its commands are ended")


@as_caller
def test_a_crash_costs_only_the_processes_of_one_that_pauses_at_its_timeout(server):
    ordinary, lasting = Sandbox.create(), Sandbox.create(lifecycle={"on_timeout": "pause"})
    lasting.files.write("file", "kept")
    lasting.commands.run("sync file")  # A microVM has a cache of its own.
    for sandbox in ordinary, lasting:
        os.kill(agent_above(daemon(sandbox)), signal.SIGKILL)
    path = f"/sandboxes/{ordinary.sandbox_id}"
    wait_until(lambda: server.request("GET", path)[0] == 404, "the other has ended")
    wait_until(lambda: state_of(lasting) == "paused", "it is paused")
    assert lasting.connect().files.read("file") == "kept"
    assert "paused, with only its files" in log_of(server, lasting)
    assert lasting.kill()


@as_caller
@not_at("gvisor", "it has no leases")
def test_a_lease_on_a_file_of_a_volume_does_not_stop_a_pause(server):
    lease = (
        "import fcntl, signal; signal.signal(signal.SIGIO, signal.SIG_IGN);"
        "held = open('/data/file', 'w'); fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK);"
        "open('armed', 'w'); signal.pause()"
    )
    assert server.request("POST", "/volumes", {"name": "leased"})[0] == 201
    with Sandbox.create(volume_mounts={"/data": "leased"}) as sandbox:
        sandbox.commands.run(f'python3 -c "{lease}"', background=True)
        wait_until(lambda: sandbox.files.exists("armed"), "it has the lease")
        assert sandbox.pause()


@as_caller
def test_a_resume_that_fails_leaves_the_sandbox_paused_with_its_files(server):
    count = (
        "echo >> /tmp/boots; sync /tmp/boots; [ $(wc -l < /tmp/boots) != 2 ] && touch /dev/shm/up"
    )
    images.store(server.hutch, "moody", images.busybox())
    images.amend_record(server.hutch, "moody", start_command=count, ready_command="ls /dev/shm/up")
    with Sandbox.create("moody") as sandbox:
        sandbox.pause(mode="filesystem")
        with pytest.raises(e2b.SandboxException, match=r"stays paused.*start command"):
            sandbox.connect()
        assert state_of(sandbox) == "paused"
        assert output(sandbox.connect(), "wc -l < /tmp/boots") == "3"


@as_caller
def test_changes_that_come_together_are_each_answered_and_leave_nothing(server):
    def ask(request):
        action, body = request
        if action == "kill":
            return server.request("DELETE", path)[0]
        status, answer = server.request("POST", f"{path}/{action}", body)
        if (action, status) == ("snapshots", 201):
            assert Sandbox.delete_snapshot(answer["snapshotID"])
        return status

    requests = [
        ("pause", {}),
        ("pause", {"memory": False}),
        ("connect", {}),
        ("connect", {"memory": False}),
        ("timeout", {"timeout": 0}),
        ("fork", {"count": 2, "timeout": 0}),
        ("snapshots", {}),
    ]
    chance = random.Random(1)
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        for _ in range(5):
            sandbox = Sandbox.create(lifecycle={"on_timeout": "pause"})
            sandbox.files.write("file", "kept")
            path = f"/sandboxes/{sandbox.sandbox_id}"
            assert set(pool.map(ask, chance.choices(requests, k=15))) <= {200, 201, 204, 409}
            assert sandbox.connect().files.read("file") == "kept"
            last = [*chance.choices(requests, k=4), ("kill", None), *chance.choices(requests, k=2)]
            assert set(pool.map(ask, last)) <= {200, 201, 204, 404, 409}

    def is_clear():
        for fork in server.request("GET", "/v2/sandboxes")[1]:
            Sandbox.kill(fork["sandboxID"])
        return not layers(server.hutch)

    wait_until(is_clear, "no files are left")


@as_caller
def test_the_statuses_of_both_generations(server):
    def post(path, body=None):
        return server.request("POST", path.format(sandbox.sandbox_id), body or {})[0]

    sandbox = Sandbox.create()
    assert post("/sandboxes/{}/resume") == 409
    assert post("/sandboxes/{}/refreshes", {"duration": 30}) == 204
    assert post("/sandboxes/{}/pause", {"unheard": 1}) == 400
    for resume in "/sandboxes/{}/resume", "/sandboxes/{}/connect", "/v2/sandboxes/{}/connect":
        assert [post("/sandboxes/{}/pause") for _ in range(2)] == [204, 409]
        assert post("/sandboxes/{}/timeout", {"timeout": 60}) == 409
        assert post(resume, {"timeout": 60, "memoryMB": 128}) == 400
        assert post(resume, {"timeout": 60}) == 201
        assert post("/v2/sandboxes/{}/connect") == 200
    sandbox.pause()
    assert post("/v2/sandboxes/{}/connect", {"memoryMB": 128, "memory": False}) == 201
    assert sandbox.get_info().memory_mb == 128

    sleeper = daemon(sandbox)
    sandbox.pause()
    assert sandbox.kill()
    assert not is_alive(sleeper)
    assert post("/sandboxes/{}/resume") == 404
    wait_until(lambda: sandbox.sandbox_id not in [p.name for p in layers(server.hutch)], "it goes")


@as_caller
def test_a_paused_sandbox_is_deleted_after_its_retention(server):
    sandbox = Sandbox.create()
    path = f"/sandboxes/{sandbox.sandbox_id}"
    sandbox.pause()
    assert server.request("GET", path)[1]["expiresAt"] is None
    server.request("PUT", f"{path}/paused-retention", {"pausedRetentionSeconds": 3600})
    assert server.request("GET", path)[1]["expiresAt"]
    server.request("PUT", f"{path}/paused-retention", {"pausedRetentionSeconds": 1})
    wait_until(lambda: server.request("GET", path)[0] == 404, "it is deleted")


@as_caller
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"autoResume": {"enabled": True}}, "autoResume needs autoPause"),
        ({"autoPause": "yes"}, "autoPause must be true or false"),
        ({"pausedRetentionSeconds": -1}, "pausedRetentionSeconds must be"),
        ({"iam": {"tokens": {"a": {}}}}, "`iam`"),
    ],
)
def test_a_lifecycle_that_cannot_be_is_refused_by_name(server, fields, cause):
    status, answer = server.request("POST", "/v2/sandboxes", {"templateID": "base"} | fields)
    assert status == 400
    assert cause in answer["message"]


def test_metrics_follow_what_a_sandbox_uses(server):
    with Sandbox.create() as sandbox:
        (idle,) = sandbox.get_metrics()[-1:]
        value(sandbox, "held = b'x' * (100 << 20); open('file', 'wb').write(held[: 8 << 20])")
        daemon(sandbox, "while [ $SECONDS -lt 60 ]; do :; done")
        busy = wait_until(
            lambda: [m for m in sandbox.get_metrics() if m.cpu_used_pct and m.disk_used >= 8 << 20],
            "its work shows",
        )[-1]
        assert idle.mem_used + (90 << 20) < busy.mem_used < busy.mem_total
        path = f"/sandboxes/{sandbox.sandbox_id}/metrics"
        assert server.request("GET", f"{path}?start=1&end=2") == (200, [])
        assert server.request("GET", f"{path}?start=soon")[0] == 400
        _, several = server.request("GET", f"/sandboxes/metrics?sandbox_ids={sandbox.sandbox_id},x")
        assert list(several["sandboxes"]) == [sandbox.sandbox_id]


@as_caller
def test_the_log_can_be_searched_and_read_backwards(server):
    def messages(query):
        status, answer = server.request("GET", f"/v2/sandboxes/{sandbox.sandbox_id}/logs?{query}")
        return (
            [entry["message"].split()[0] for entry in answer["logs"]] if status == 200 else status
        )

    with Sandbox.create() as sandbox:
        sandbox.pause()
        sandbox.connect()
        assert messages("") == ["created", "paused,", "resumed,"]
        assert messages("direction=backward&limit=2") == ["resumed,", "paused,"]
        assert messages("search=paused") == ["paused,"]
        assert messages("level=error") == messages("cursor=99999999999999") == []
        assert messages("direction=up") == messages("colour=red") == 400
