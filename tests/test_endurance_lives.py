"""Many lives, with pauses, forks and dropped connections: none fails, and nothing grows."""

import collections
import contextlib
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from enduring import SEED, Box, counts, disk_kib, hang_up_after, memory_kib, size
from harness import wait_until
from lasting import in_store
from serving import INTERPRETER_PORT, START, STREAM_TYPE, encode_request, layers, start_request

CLIENTS, ROUNDS = 8, 10
LIVES = size(300, 50_000)
# Heaps and SQLite's log take a few rounds to reach their sizes, and then wander by this much.
SETTLING_ROUNDS, MEMORY_SLACK_KIB, DISK_SLACK_KIB = 4, 4096, 4608
# One is kept for the next transfer, if the last one left it empty.
SPARE_PIPE = collections.Counter({"hutch-server: pipe:[]": 2})


def plain(box):
    assert box.run("echo $((6 * 7))") == "42"


def pause(box, memory=True):
    box.run(f"echo {box.id} > file")
    box.must("pause", memory=memory)
    box.must("connect", timeout=600)
    assert box.run("cat file") == box.id


def pause_files(box):
    pause(box, memory=False)


def stay_paused(box):
    box.must("pause")


def fork(box):
    box.run(f"echo {box.id} > file")
    (result,) = box.must("fork")
    child = Box.of(box.server, result["sandbox"])
    assert child.run("cat file; rm file") == box.run("cat file") == box.id
    child.kill()


def drop_a_command(box):
    request = encode_request("POST", START, box.route | STREAM_TYPE, start_request("yes"))
    hang_up_after(box.server, request)


def drop_an_upload(box):
    headers = box.route | {"Content-Type": "application/octet-stream", "Content-Length": 1 << 20}
    hang_up_after(box.server, encode_request("POST", "/files?path=part", headers, bytes(9000)))
    plain(box)


def drop_a_create(box):
    """If that sandbox is made, its timeout ends it."""
    headers = {"X-API-Key": box.server.key, "Content-Type": "application/json"}
    body = json.dumps({"templateID": "host", "timeout": 1}).encode()
    hang_up_after(box.server, encode_request("POST", "/sandboxes", headers, body))


def cell(box, code):
    route = box.route | {"E2b-Sandbox-Port": INTERPRETER_PORT}
    status, events = box.server.request("POST", "/execute", {"code": code}, route)
    assert status == 200, events
    return events


def run_a_cell(box):
    assert b'"42"' in cell(box, "6 * 7")


def starts_warm(server):
    """Not through the SDK, whose idle connections would be counted until they timed out."""
    box = Box.create(server)
    events = cell(box, "import sys; 'pandas' in sys.modules")
    box.kill()
    return b'"True"' in events


def be_blocked(box):
    assert box.run("curl -fs http://blocked.test || echo refused") == "refused"


RARER = (
    pause,
    pause_files,
    stay_paused,
    fork,
    drop_a_command,
    drop_an_upload,
    drop_a_create,
    be_blocked,
    run_a_cell,
)


def live(server, story):
    box = Box.create(server)
    story(box)
    box.kill()


def steady_counts(server):
    def now():
        before = counts(server)
        time.sleep(0.3)
        return before if before == counts(server) and before["layers"] == 0 else None

    return wait_until(now, "every sandbox has gone", 60)


def assert_comes_back(server, first):
    def gained_and_lost():
        now = counts(server)
        return now - first - SPARE_PIPE, first - now - SPARE_PIPE

    with contextlib.suppress(AssertionError):
        wait_until(lambda: gained_and_lost() == ({}, {}), "they are the same", 60)
    assert gained_and_lost() == ({}, {}), (layers(server.hutch), server.log[-2000:])


@pytest.mark.plain  # ASan keeps freed memory aside.
@pytest.mark.native
def test_lives_leave_nothing_behind(caller):
    chance, told, sizes, first = random.Random(SEED), collections.Counter(), [], None
    with caller.serve("--allow=allowed.test") as server, ThreadPoolExecutor(CLIENTS) as pool:
        wait_until(lambda: starts_warm(server), "the warm Python has all that it will hold", 60)
        for _ in range(ROUNDS):
            stories = [*RARER, *chance.choices([plain] * 16 + [*RARER], k=LIVES // ROUNDS)][
                : LIVES // ROUNDS
            ]
            list(pool.map(lambda story: live(server, story), stories))
            told.update(story.__name__ for story in stories)
            first = first or steady_counts(server)
            assert_comes_back(server, first)
            sizes.append((memory_kib(server), disk_kib(server)))
            print(told.total(), "lives; memory and disk, in KiB:", sizes[-1])
    assert told.total() == LIVES
    assert in_store(caller, "SELECT id FROM sandboxes") == []
    memory, disk = sizes[SETTLING_ROUNDS - 1]
    assert sizes[-1][0] <= memory + MEMORY_SLACK_KIB, sizes
    assert sizes[-1][1] <= disk + DISK_SLACK_KIB, sizes
