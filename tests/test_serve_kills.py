"""The server is killed at random moments under load, and nothing is lost or leaked.

Clients keep a ledger of what they were told. A request that got no answer may have taken effect or
not, so it leaves two states possible. HUTCH_TEST_SEED chooses other moments and requests.
"""

import concurrent.futures
import contextlib
import dataclasses
import http.client
import os
import random
import threading
import time

import harness
import pytest
from harness import wait_until
from lasting import assert_nothing_is_left
from serving import START, STREAM_TYPE, layers, start_request, stdout_of, unframe

SEED = int(os.environ.get("HUTCH_TEST_SEED", "1"))
KILLS, CLIENTS, SANDBOXES_EACH = 100, 3, 3
CUT_OFF = OSError, http.client.HTTPException
GONE, RUNNING, PAUSED = "gone", "running", "paused"


@dataclasses.dataclass
class Entry:
    id: str
    token: str
    states: set
    contents: str = ""  # of a file, as far as it is known
    has_daemon: bool = False


class Client:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.entries, self.snapshots, self.done = [], {}, []
        self.server = None

    def post(self, path, body, wanted):
        status, answer = self.server.request("POST", path, body)
        assert status in wanted, answer
        return answer

    def run(self, entry, script):
        route = {"E2b-Sandbox-Id": entry.id, "X-Access-Token": entry.token} | STREAM_TYPE
        status, data = self.server.request("POST", START, start_request(script), route)
        assert (status, unframe(data)[-1]) == (200, {}), data
        return stdout_of(unframe(data)).decode()

    def admit(self, made, contents):
        self.entries.append(Entry(made["sandboxID"], made["envdAccessToken"], {RUNNING}, contents))

    @contextlib.contextmanager
    def changing(self, entry, state):
        entry.states.add(state)
        yield
        entry.states = {state}

    def create(self, _):
        template, contents = self.random.choice([("host", ""), *self.snapshots.items()])
        self.admit(self.post("/v2/sandboxes", {"templateID": template}, [201]), contents)

    def fork(self, entry):
        (result,) = self.post(f"/sandboxes/{entry.id}/fork", {}, [201])
        self.admit(result["sandbox"], entry.contents)

    def snapshot(self, entry):
        for old in list(self.snapshots):
            del self.snapshots[old]
            assert self.server.request("DELETE", f"/templates/{old}")[0] == 204
        made = self.post(f"/sandboxes/{entry.id}/snapshots", {}, [201])
        self.snapshots[made["snapshotID"]] = entry.contents

    def kill(self, entry):
        with self.changing(entry, GONE):
            assert self.server.request("DELETE", f"/sandboxes/{entry.id}")[0] == 204
        self.entries.remove(entry)

    def pause(self, entry):
        keeps_memory = self.random.random() < 0.6
        entry.has_daemon &= keeps_memory
        with self.changing(entry, PAUSED):
            self.post(f"/sandboxes/{entry.id}/pause", {"memory": keeps_memory}, [204])

    def resume(self, entry):
        # Saved memory is given up as a resume begins, so a kill then costs the processes.
        had_daemon = entry.has_daemon
        entry.has_daemon &= not harness.level.has_kernel
        with self.changing(entry, RUNNING):
            self.post(f"/v2/sandboxes/{entry.id}/connect", {}, [201])
        entry.has_daemon = had_daemon
        self.work(entry)

    def work(self, entry):
        found = self.run(entry, "touch file; head -n 1 file; cat /proc/[0-9]*/comm 2> /dev/null")
        assert found.startswith(entry.contents), (entry, found)
        assert "sleep" in found or not entry.has_daemon, (entry, found)
        if not entry.contents:
            self.run(entry, f"echo {entry.id} > file")
            entry.contents = entry.id
        if "sleep" not in found:
            wait = 'until [ "$(cat /proc/$!/comm)" = sleep ]; do :; done'
            self.run(entry, f"sleep 600 > /dev/null 2>&1 & {wait}")
        entry.has_daemon = True

    def act(self):
        entry = self.random.choice(self.entries) if self.entries else None
        choices = [self.create] * (len(self.entries) < SANDBOXES_EACH)
        if entry:
            choices += [self.kill, self.snapshot] + [self.fork] * bool(choices)
            choices += [self.resume] * 3 if PAUSED in entry.states else [self.pause, self.work] * 2
        action = self.random.choice(choices)
        action(entry)
        self.done.append(action.__name__)

    def keep_busy(self, killed):
        try:
            while True:
                self.act()
        except CUT_OFF:
            if not killed.is_set():
                raise

    def settle(self, listed):
        for entry in list(self.entries):
            state = listed.get(entry.id, GONE)
            assert state in entry.states, f"{entry} is {state}"
            entry.states = {state}
            if state == GONE:
                self.entries.remove(entry)


def reconcile(server, clients):
    """Checks the ledgers, and removes what was made though its client was never told."""
    listed = {
        each["sandboxID"]: each["state"] for each in server.request("GET", "/v2/sandboxes")[1]
    }
    snapshots = {each["snapshotID"] for each in server.request("GET", "/snapshots")[1]}
    known = set()
    for client in clients:
        client.server = server
        client.settle(listed)
        assert snapshots >= set(client.snapshots)
        known |= {entry.id for entry in client.entries} | set(client.snapshots)
    unknown = {*listed, *snapshots} - known
    assert len(unknown) <= len(clients)
    for name in unknown:
        kind = "templates" if name in snapshots else "sandboxes"
        assert server.request("DELETE", f"/{kind}/{name}")[0] == 204


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.plain
def test_a_hundred_kills_lose_and_leak_nothing(caller):
    def progress():
        return sum(len(client.done) for client in clients)

    def await_progress(goal, work):
        wait_until(lambda: progress() >= goal or any(each.done() for each in work), "they work", 60)

    moments = random.Random(SEED)
    clients = [Client(f"{SEED}-{number}") for number in range(CLIENTS)]
    flags, servers = ["--allow=none"], []
    with concurrent.futures.ThreadPoolExecutor(CLIENTS) as pool:
        for kill in range(KILLS):
            if kill % 5 == 4:
                with caller.start("serve", "--listen=0", *flags) as process:
                    servers.append(process.pid)
                    time.sleep(moments.uniform(0, 0.06))
                continue
            with caller.serve(*flags) as server:
                servers.append(server.process.pid)
                reconcile(server, clients)
                killed = threading.Event()
                # By progress, so that a slow machine does as much between kills as a fast one.
                goal = progress() + moments.randrange(8)
                work = [pool.submit(client.keep_busy, killed) for client in clients]
                await_progress(goal, work)
                time.sleep(moments.uniform(0, 0.03))
                killed.set()
                server.end()
                for each in work:
                    each.result()

    with caller.serve(*flags) as server:
        servers.append(server.process.pid)
        reconcile(server, clients)
        assert len(set().union(*(client.done for client in clients))) == 7
        kept = sum(len(client.entries) + len(client.snapshots) for client in clients)
        wait_until(
            lambda: len(layers(caller)) == kept or "will try again" in server.log,
            "only what is wanted has files",
        )
        assert len(layers(caller)) == kept, server.log
        started = caller.kept_processes()
        assert started
        for client in clients:
            for entry in list(client.entries):
                (client.resume if PAUSED in entry.states else client.work)(entry)
                client.kill(entry)
            for name in client.snapshots:
                assert server.request("DELETE", f"/templates/{name}")[0] == 204
    assert_nothing_is_left(caller, servers, started)
