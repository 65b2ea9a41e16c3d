"""Many sandboxes at once, and loud ones. What each costs is measured in bench/."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from enduring import IS_LONG, Box, size
from harness import cgroups_of, wait_until
from mocks import http_mock
from serving import START, STREAM_TYPE, Wire, encode_request, layers, start_request

SANDBOXES_MAX = 4096
HOST = "site.test"
# Each also stops by itself, and stays within the limits below.
LOUD_FOR_S = 300
LIMITS = "--memory=128M", "--pids=48", "--cpus=0.25", "--disk=32M"
NOISES = {
    "spin": "for i in 1 2 3 4; do (while :; do :; done) & done; wait",
    "fork": "while :; do sh -c 'while sleep 1 & do :; done'; done",
    "allocate": "while :; do head -c 256M /dev/zero | tail; done",
    "fill": "while :; do head -c 30M /dev/zero > fill; sync fill; rm fill; done",
    "overfill": "for i in 1 2 3 4; do head -c 30M /dev/zero > fill$i; done",
    "print": "yes",
    "connect": 'while :; do curl -s "http://{host}:{port}/[1-1000]" http://no[1-1000].test; done',
}


def fill_up(server):
    """To the server's own limit, or to that of the host's descriptors."""
    for _ in range(SANDBOXES_MAX):
        status, answer = server.request("POST", "/sandboxes", {"templateID": "host"})
        if status != 201:
            assert {429: str(SANDBOXES_MAX), 503: "file descriptors"}[status] in answer["message"]
            return
        yield Box.of(server, answer)
    raise AssertionError("it never refused")


@pytest.mark.native
def test_a_crowd_all_answer_and_all_leave(caller):
    count = size(100, 2000)
    with caller.serve() as server, ThreadPoolExecutor(8) as pool:
        boxes = list(pool.map(lambda _: Box.create(server), range(count)))
        if IS_LONG:
            boxes += fill_up(server)
        list(pool.map(lambda box: box.run(f"echo {box.id} > file"), boxes))
        assert list(pool.map(lambda box: box.run("cat *"), boxes)) == [box.id for box in boxes]
        list(pool.map(Box.kill, boxes))
        wait_until(lambda: not layers(caller), "their files have gone", 120)
        assert Box.create(server).run("echo room") == "room"
    assert cgroups_of(server.process.pid) == []


def begin(server, stack, box, script):
    wire = stack.enter_context(Wire(server))
    bounded = f"exec timeout -s KILL {LOUD_FOR_S} sh -c \"$(cat <<'END'\n{script}\nEND\n)\""
    wire.send(encode_request("POST", START, box.route | STREAM_TYPE, start_request(bounded)))
    assert wire.head()[0] == 200
    return wire


def read_all(wire):
    with contextlib.suppress(OSError, ValueError):
        return sum(map(len, wire.chunks()))
    return 0


@pytest.mark.native
def test_a_quiet_sandbox_answers_among_loud_ones(caller):
    flags = *LIMITS, f"--resolve={HOST}=127.0.0.1", f"--allow={HOST}:*"
    with (
        http_mock(lambda handler, _: handler.reply(body="here")) as site,
        caller.serve(*flags) as server,
        contextlib.ExitStack() as wires,
        ThreadPoolExecutor(len(NOISES)) as pool,
    ):
        quiet, deaf = Box.create(server), Box.create(server)
        loud = {name: Box.create(server) for name in NOISES}
        try:
            begin(server, wires, deaf, "yes")  # Nobody reads this one.
            heard = {
                name: pool.submit(
                    read_all,
                    begin(server, wires, loud[name], noise.format(host=HOST, port=site.port)),
                )
                for name, noise in NOISES.items()
            }
            for turn in range(size(10, 300)):
                assert (
                    quiet.run(f"curl -s http://{HOST}:{site.port}/ > {turn}; cat {turn}") == "here"
                )
                assert len(server.request("GET", "/v2/sandboxes")[1]) == len(NOISES) + 2
                newcomer = Box.create(server)
                assert newcomer.run("echo new") == "new"
                newcomer.kill()
            assert not any(heard[name].done() for name in ("spin", "print", "connect"))
        finally:
            for box in deaf, *loud.values():
                box.kill()
        assert heard["print"].result() > 1 << 20
        wait_until(lambda: len(layers(caller)) == 1, "the loud ones' files have gone", 60)
