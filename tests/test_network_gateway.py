"""The gateway as a process: its confinement, its limits, and its death."""

import os
import re
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from bare_gateway import started
from conftest import require
from harness import Hutch, wait_until
from mocks import tcp_mock
from networking import (
    CLOSE,
    FAR,
    MIB,
    OK,
    RESET,
    allowed,
    certified,
    echo,
    guest,
    is_blocked,
    mapped,
    request,
    resolver,
    rules,
    web,
)


def test_a_killed_gateway_lets_nothing_out_and_is_replaced(hutch):
    with tcp_mock(echo) as mock, web() as site:
        flags = [*allowed("api.test", f"db.test:{mock.port}"), *mapped("other.test")]
        with guest(hutch, *flags) as inside:
            inside.do(f"sock = connect('db.test', {mock.port}); sock.sendall(b'x')")
            assert inside.eval("sock.recv(9)") == b"x"
            alias = inside.eval("socket.gethostbyname('api.test')")
            (first,) = inside.gateways()

            os.kill(first, signal.SIGSTOP)
            try:
                inside.do(f"late = connect({alias!r}, 80); late.sendall({request('/late')!r})")
                assert inside.eval("late.settimeout(0.2), late.recv(9)").endswith("timed out")
                assert site.connections == 0
            finally:
                os.kill(first, signal.SIGKILL)

            assert inside.eval("drain(sock)") in (b"", RESET)
            wait_until(lambda: inside.get("api.test") == OK, "the network is back")
            assert is_blocked(inside.get("other.test"))
            (second,) = inside.gateways()
            assert second != first
    wait_until(lambda: not is_running(second), "the gateway ends with hutch")


def is_running(pid):
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


def test_a_sandbox_has_at_most_1024_connections(caller):
    opening = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
alias = socket.gethostbyname("api.test")
held = [connect(alias, 80) for _ in range(1024)]
"""
    audit = caller.folder / "audit.jsonl"
    with web(), guest(caller, "--audit", audit, *allowed("api.test")) as inside:
        inside.do(opening)
        assert inside.talk("api.test", 80, request()) == RESET
        assert inside.eval(f"ask(held[-1], {request()!r})") == OK
        inside.do("held.pop().close()")
        wait_until(lambda: inside.get("api.test") == OK, "there is room again")
    assert "1024 connections" in inside.blocked[0]["reason"]
    assert '"limit":"connections","value":1024' in audit.read_text()


def peak_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10


@pytest.mark.parametrize("way", ["spliced", "plain", "opened"])
def test_a_slow_reader_neither_fills_the_gateway_nor_stalls_others(caller, way):
    size, stalled = 128, threading.Event()

    def flood(handler, seen):
        if seen.target != "/big":
            handler.reply()
            return
        handler.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: {size * MIB}\r\n\r\n".encode())
        sock, left = handler.connection, size * MIB
        sock.settimeout(0.3)
        while left:
            try:
                left -= sock.send(bytes(min(left, 16384)))
            except TimeoutError:
                stalled.set()
        handler.close_connection = True

    tls, env = certified(caller, "api.test")
    rule = {"host": "api.test", "methods": ["GET"]} if way == "opened" else "api.test"
    flags = [*rules(caller, rule), *mapped("api.test")]
    opening = "secure(connect('api.test', 443), 'api.test')"
    if way == "plain":
        opening = "connect('api.test', 80)"
    with web(flood), web(flood, tls=tls, port=443), guest(caller, *flags, env=env) as inside:
        assert inside.eval(f"ask({opening}, {request()!r})") == OK
        (gateway,) = inside.gateways()
        before = peak_memory(gateway)
        inside.do(f"sock = {opening}; sock.sendall({request('/big', headers=CLOSE)!r})")
        assert stalled.wait(30)
        assert inside.eval(f"ask({opening}, {request()!r})") == OK
        received = inside.eval("sum(map(len, iter(lambda: sock.recv(1 << 20), b'')))")
        assert received // MIB == size
        assert peak_memory(gateway) - before < size * MIB // 4


def test_a_gateway_that_cannot_start_fails_connections_at_once(caller):
    prefix = shutil.copytree(caller.prefix, caller.folder / "prefix")
    starts = caller.write(caller.folder / "starts", "")
    caller.write(
        next(prefix.rglob("hutch-gateway")), f"#!/bin/sh\necho >>{starts}; exit 125", 0o755
    )
    with (
        web() as mock,
        guest(Hutch(prefix, caller.identity, caller.folder), "--allow=public") as inside,
    ):
        assert inside.talk(FAR, 80, request()) == RESET
    assert (starts.read_text(), mock.connections) == ("\n", 0)
    assert "without the gateway: it could not start" in inside.stderr


LANDLOCK_CREATE_RULESET = "444"


@pytest.fixture(scope="module")
def without_call(workspace):
    require(shutil.which("gcc"), "gcc")
    program = workspace / "gateway-without-call"
    source = Path(__file__).with_name("probes") / "without_call.c"
    subprocess.run(["gcc", "-o", program, source], check=True, umask=0o022)
    return program


def test_without_landlock_the_gateway_gets_a_root_of_its_own(hutch, without_call):
    canary = hutch.write(hutch.home / "canary", "private", 0o600)
    tls, env = certified(hutch, "api.test")
    flags = [*rules(hutch, {"host": "api.test", "methods": ["GET"]}), "--allow=127.0.0.0/8"]
    launcher = f'#!/bin/sh\nexec {without_call} {LANDLOCK_CREATE_RULESET} {hutch.program} "$@"'
    hutch.program = str(hutch.write(hutch.folder / "hutch", launcher, 0o755))
    with (
        web(tls=tls, port=443),
        resolver(hutch, {"api.test": ["127.0.0.1"]}),
        guest(hutch, *flags, env=env) as inside,
    ):
        assert inside.curl("https://api.test") == OK
        (pid,) = inside.gateways()
        root = Path(f"/proc/{pid}/root")
        assert (root / "etc/passwd").exists() and not Path(f"{root}{canary}").exists()
        mounts = Path(f"/proc/{pid}/mounts").read_text().splitlines()
        assert {line.split()[3][:2] for line in mounts} == {"ro"}
        assert re.search(r"CapPrm:\s0+\n", Path(f"/proc/{pid}/status").read_text())


def test_with_neither_landlock_nor_namespaces_the_gateway_does_not_start(caller, without_call):
    unshare = {"x86_64": "272", "aarch64": "97"}[os.uname().machine]
    no_namespaces = [without_call, unshare]
    with started(caller, wrapper=no_namespaces) as gateway:
        gateway.receive_trust()
    with started(
        caller, wrapper=[without_call, LANDLOCK_CREATE_RULESET, *no_namespaces]
    ) as gateway:
        assert gateway.process.wait(30) == 125
    assert "no Landlock" in gateway.stderr


def test_roots_that_cannot_be_read_stop_the_gateway(caller):
    with started(caller, roots=b"\n" * (8 * MIB + 1)) as gateway:
        assert gateway.process.wait(30) == 125
    assert "cannot read the trusted roots" in gateway.stderr
