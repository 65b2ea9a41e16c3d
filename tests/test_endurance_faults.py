"""Faults of the host. Each gives a clear error and passes; none opens the network or loses data."""

import contextlib
import errno
import json
import os
import re
import signal
import subprocess

import pytest
from enduring import Box, counts, size
from harness import cgroups_of, wait_until
from mocks import http_mock
from serving import descendants, layers, status_of, unframe

OPEN, SHUT = "open.test", "shut.test"
FLAGS = [f"--resolve={name}=127.0.0.1" for name in (OPEN, SHUT)] + [f"--allow={OPEN}:*"]
pytestmark = pytest.mark.native


@pytest.fixture
def site():
    with http_mock(lambda handler, _: handler.reply(body="here")) as started:
        yield started
    assert all(OPEN in request.headers["Host"] for request in started.requests)


def fetch(site, host, within=20):
    return f"timeout {within} curl -fs http://{host}:{site.port}/ || echo blocked"


def assert_network_is_as_set(box, site):
    wait_until(lambda: box.run(fetch(site, OPEN)) == "here", "the allowed host answers")
    assert box.run(fetch(site, SHUT)) == "blocked"


class Holdings:
    """What a client has stored, and the requests that would add to it."""

    def __init__(self, server):
        self.running, self.paused, self.spare = (Box.create(server) for _ in range(3))
        for box in self.running, self.paused, self.spare:
            box.run(f"echo {box.id} > file")
        self.paused.must("pause", memory=False)
        self.secrets, self.volumes, self.copies, self.turn = set(), set(), [], 0
        assert self.try_everything(server, "") == 0

    def try_everything(self, server, cause):
        """The number of refusals, each of which must match the cause."""
        self.turn += 1
        name = f"n{self.turn}"
        answers = {
            "secret": server.request("POST", "/secrets", {"name": name, "value": "v" * 9000}),
            "volume": server.request("POST", "/volumes", {"name": name}),
            "create": server.request("POST", "/sandboxes", {"templateID": "host"}),
            "fork": self.spare.ask("fork"),
            "timeout": self.running.ask("timeout", timeout=3000),
            "pause": self.spare.ask("pause"),
            "resume": self.spare.ask("connect", timeout=3000),
        }
        refusals = 0
        for what, (status, answer) in answers.items():
            result = answer[0] if what == "fork" and status < 300 else answer
            if status >= 300 or (what == "fork" and not result.get("sandbox")):
                is_state = status == 409 and "paused" in str(answer)
                assert is_state or re.search(cause, str(answer), re.I), (what, status, answer)
                refusals += 1
            elif what in ("secret", "volume"):
                (self.secrets if what == "secret" else self.volumes).add(name)
            elif what in ("create", "fork"):
                self.copies.append(Box.of(server, result.get("sandbox", result)))
        return refusals

    def remove_copies(self):
        while self.copies:
            self.copies.pop().kill()

    def assert_whole(self, server):
        for path, names in ("/secrets?limit=100", self.secrets), ("/volumes", self.volumes):
            assert {each["name"] for each in server.request("GET", path)[1]} == names
        for box in self.running, self.paused, self.spare:
            box.server = server
            box.must("connect", timeout=3000)
            assert box.run("cat file") == box.id
        self.paused.must("pause", memory=False)


@pytest.fixture
def small_state(caller):
    if os.getuid() != 0:
        pytest.skip("only root can mount a small file system")
    options = "size=48m,mode=700"
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", options, "none", caller.mkdir(caller.state)], check=True
    )
    yield caller.state
    caller.clear()
    subprocess.run(["umount", "--lazy", caller.state], check=True)


def fill(path, but_for):
    with path.open("wb", buffering=0) as file:
        with pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC):
            for _ in range(64):
                file.write(bytes(1 << 20))
        file.truncate(file.tell() - but_for)


def test_a_full_state_disk(caller, small_state, site):
    # With so small a reserve, requests get far enough to meet the disk's own error.
    flags = *FLAGS, "--reserve-disk=1K"
    with caller.serve(*flags) as server:
        held = Holdings(server)
        for pages in range(0, size(8, 48), size(4, 1)):
            held.remove_copies()
            wait_until(lambda: len(layers(caller)) == 3, "the copies' files have gone")
            fill(small_state / "ballast", pages * 4096)
            refusals = held.try_everything(server, "disk|no space")
            assert refusals > 0 or pages > 0
            assert held.running.run(fetch(site, SHUT)) == "blocked"
            (small_state / "ballast").unlink()
            held.assert_whole(server)
        wait_until(lambda: held.try_everything(server, "disk") == 0, "all works again")
        assert_network_is_as_set(held.running, site)
        fill(small_state / "ballast", 0)
        server.end()
    (small_state / "ballast").unlink()
    with caller.serve(*flags) as server:
        held.assert_whole(server)
        assert_network_is_as_set(held.running, site)


@contextlib.contextmanager
def descriptors_left(pid, count):
    def prlimit(*options):
        """Root may lack the right to change the limits of the gateway, which has another id."""
        ids = [f"--re{name.lower()}={status_of(pid)[name].split()[0]}" for name in ("Uid", "Gid")]
        argv = ["prlimit", f"--pid={pid}", *options]
        if "gateway" in status_of(pid)["Name"]:
            argv = ["setpriv", *ids, "--keep-groups", *argv]
        return subprocess.check_output(argv, text=True).strip()

    usual = prlimit("--nofile", "--noheadings", "--output=SOFT")
    used = set(map(int, os.listdir(f"/proc/{pid}/fd")))
    free = [number for number in range(max(used) + count + 2) if number not in used]
    prlimit(f"--nofile={free[count]}:")
    try:
        yield
    finally:
        prlimit(f"--nofile={usual}:")


def helper_of(server, name):
    below = descendants(server.process.pid)
    return next(pid for pid, argv in below.items() if argv[0].endswith(name))


@pytest.mark.plain  # The sanitizers need descriptors of their own.
@pytest.mark.parametrize("whose", ["server", "hutch-keeper", "hutch-gateway"])
def test_descriptors_run_out(caller, site, whose):
    with caller.serve(*FLAGS) as server:
        held = Holdings(server)
        assert_network_is_as_set(held.running, site)
        pid = server.process.pid if whose == "server" else helper_of(server, whose)
        # The server needs one to hear the request at all.
        for count in range(whose == "server", size(8, 24), size(3, 1)):
            held.remove_copies()
            wait_until(lambda: len(layers(caller)) == 3, "the copies' files have gone")
            with descriptors_left(pid, count):
                held.try_everything(server, "descriptors|too many open files")
                if whose != "server":
                    assert held.running.run(fetch(site, SHUT, 2)) == "blocked"
            held.assert_whole(server)
            for box in held.running, *held.copies:
                assert box.run(fetch(site, SHUT)) == "blocked"
        wait_until(lambda: held.try_everything(server, "descriptors") == 0, "all works again")
        assert_network_is_as_set(Box.create(server), site)


def test_the_gateway_is_killed_again_and_again(caller, site):
    with caller.serve(*FLAGS) as server:
        held = Holdings(server)
        for _ in range(size(2, 8)):
            assert_network_is_as_set(held.running, site)
            os.kill(helper_of(server, "hutch-gateway"), signal.SIGKILL)
            assert held.running.run(fetch(site, SHUT)) == "blocked"
        assert_network_is_as_set(Box.create(server), site)
        held.assert_whole(server)
        assert "the gateway got signal 9" in server.log


def agent_of(server, box):
    """The first process of the pid namespace that the box's commands have."""
    namespace = box.run("readlink /proc/self/ns/pid")
    for pid in descendants(server.process.pid):
        with contextlib.suppress(OSError):
            is_first = status_of(pid)["NSpid"].endswith(" 1")
            if is_first and os.readlink(f"/proc/{pid}/ns/pid") == namespace:
                return pid
    raise AssertionError("it has no agent")


def test_a_killed_agent_ends_its_sandbox_alone(caller, site):
    with caller.serve(*FLAGS) as server:
        held = Holdings(server)
        held.remove_copies()
        assert_network_is_as_set(held.running, site)
        for _ in range(size(2, 100)):
            box = Box.create(server)
            os.kill(agent_of(server, box), signal.SIGKILL)
            status, answer = box.try_to_run("echo ran")
            error = unframe(answer)[-1] if status == 200 else answer
            assert "sandbox" in json.dumps(error).lower(), (status, answer)
            wait_until(lambda: counts(server)["layers"] == 3, "its files have gone")
            assert server.request("GET", f"/sandboxes/{box.id}")[0] == 404
        held.assert_whole(server)
        assert_network_is_as_set(held.running, site)


def test_a_cgroup_that_is_vacated_late_is_still_removed(caller):
    """As by a warm fork, which is in it without being in the sandbox's pid namespace."""
    with caller.serve() as server, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as straggler:
        box = Box.create(server)
        groups = [group for top in cgroups_of(server.process.pid) for group in top.rglob(box.id)]
        if not groups:
            pytest.skip("this user has no cgroups")
        for group in groups:
            (group / "cgroup.procs").write_text(str(straggler.pid))
        box.kill()
        assert server.request("GET", "/v2/sandboxes")[1] == []
        assert all(group.exists() for group in groups)
        straggler.stdin.close()
        wait_until(lambda: not any(group.exists() for group in groups), "they have gone")
