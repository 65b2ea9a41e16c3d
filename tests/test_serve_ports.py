"""Reaching the servers inside a sandbox, through `getHost()` and the routing headers."""

import base64
import contextlib
import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.parse
from pathlib import Path

import e2b
import httpx
import pytest
import serving
from conftest import fresh_hutch, require
from e2b_code_interpreter import Sandbox
from harness import SYSTEM_PATH, wait_until
from lasting import fork_files
from levels import at_every_level, on_one_host
from mocks import Authority, http_mock
from networking import need_ipv6
from serving import MIB, Wire, access, encode_request, output
from test_serve_js import find_node
from visiting import NODE_CLIENT, NODE_SAYS, PORT, curl, request_for, start_site, visit

TRAFFIC = "E2B-Traffic-Access-Token"
UPGRADE = {"Connection": "keep-alive, Upgrade", "Upgrade": "anything/1"}
CHUNKED = {"Content-Length": None, "Transfer-Encoding": "chunked"}
CONNECTIONS_MAX = 256


@pytest.fixture(scope="module")
def shared_server(level, prefix, identities, workspace):
    with fresh_hutch(prefix, identities, workspace, "caller") as made, made.serve() as served:
        yield served


@pytest.fixture
def fresh(server):
    with Sandbox.create() as created:
        yield start_site(created)


@pytest.fixture(scope="module")
def shared(shared_server):
    with pytest.MonkeyPatch.context() as patch:
        for name, text in shared_server.env.items():
            patch.setenv(name, text)
        with Sandbox.create() as created:
            yield start_site(created)


def state(server, sandbox, headers=None):
    return visit(server, sandbox, "/state", headers)[1]


def seen_headers(*args, **options):
    status, seen = visit(*args, **options)
    assert status == 200, seen
    return dict(seen["headers"])


def raw(text):
    return "/raw/" + urllib.parse.quote(text, safe="")


def test_curl_needs_no_dns_for_a_server_on_any_address(hutch, point_sdk):
    need_ipv6()
    with hutch.serve() as server, point_sdk(server) and Sandbox.create() as sandbox:
        start_site(sandbox, "127.0.0.1:8001", "::1:8002", "0.0.0.0:8003")
        for family, port in ("-4", 8001), ("-6", 8002), ("-4", 8003):
            done = curl(family, f"http://{sandbox.get_host(port)}/a%20b?c=d")
            assert json.loads(done.stdout)["line"] == "GET /a%20b?c=d HTTP/1.1", done.stderr


def test_a_companys_proxy_is_not_asked_for_a_sandboxs_host(server, shared):
    with http_mock() as proxy:
        script = f'eval "$("$0" env)"; curl -q -s http://{shared.get_host(PORT)}/'
        env = server.hutch.env | {"http_proxy": f"http://127.0.0.1:{proxy.port}"}
        seen = subprocess.check_output(["sh", "-c", script, server.hutch.program], env=env)
    assert proxy.connections == 0 and json.loads(seen)["line"] == "GET / HTTP/1.1"


@at_every_level
def test_the_routing_headers_lead_there_too_and_the_host_wins(server, shared):
    routing = {"E2b-Sandbox-Id": shared.sandbox_id, "E2b-Sandbox-Port": str(PORT)}
    response = httpx.get(server.env["E2B_SANDBOX_URL"] + "/dump", headers=routing)
    assert dict(response.json()["headers"])["Host"] == shared.get_host(PORT)
    assert "E2b-Sandbox-Id" in response.headers["Vary"]
    assert server.request("GET", "/dump", None, routing | {"Host": "rebound.test"})[0] == 403
    envd = access(server, shared) | {"X-API-Key": server.key}
    for path in "/health", "/v2/sandboxes":
        assert visit(server, shared, path, envd)[1]["line"] == f"GET {path} HTTP/1.1"


@at_every_level
def test_a_closed_port_and_a_dead_sandbox_answer_as_at_e2b(server, fresh):
    known = {"sandboxId": fresh.sandbox_id, "code": 502}
    closed = known | {"message": "The sandbox is running but port is not open", "port": 8001}
    assert visit(server, fresh, port=8001) == (502, closed)
    assert visit(server, fresh, port=65536 + PORT)[0] == 400
    with Wire(server) as waiting, Wire(server) as streaming:
        waiting.send(request_for(fresh, "/hold"))
        streaming.send(request_for(fresh, "/echo", CHUNKED, "POST"))
        assert streaming.head()[0] == 200
        wait_until(lambda: state(server, fresh)["held"], "the request has arrived")
        fresh.kill()
        assert waiting.response()[0] == 502
        assert streaming.reader.read() == b""
    dead = 502, known | {"message": "The sandbox was not found"}
    assert serving.once_heard(lambda: visit(server, fresh), dead) == dead


@pytest.mark.parametrize("chunked", [False, True])
@at_every_level
def test_a_large_body_arrives_whole(server, shared, chunked):
    data = os.urandom(8 * MIB)
    response = httpx.put(
        server.env["E2B_SANDBOX_URL"],
        headers={"Host": shared.get_host(PORT)},
        content=iter([data[:5], data[5:]]) if chunked else data,
        timeout=60,
    )
    assert response.json()["digest"] == hashlib.sha256(data).hexdigest()


@at_every_level
def test_events_pass_as_they_happen_in_both_directions(server, shared):
    with Wire(server) as wire:
        wire.send(request_for(shared, "/echo", CHUNKED, "POST"))
        assert wire.head()[1]["Content-Type"] == "text/event-stream"
        events = wire.chunks()
        for event in b"data: 1\n\n", b"data: 2\n\n":
            wire.send(b"9\r\n" + event + b"\r\n")
            assert next(events) == event
        wire.send(b"0\r\n\r\n")
        assert list(events) == []


def test_a_slow_side_holds_the_other_back(server, fresh):
    with Wire(server) as reader, Wire(server) as writer:
        reader.send(request_for(fresh, "/flood/96"))
        writer.send(request_for(fresh, "/hold", {"Content-Length": 96 * MIB}, "POST"))
        writer.socket.settimeout(1)
        with pytest.raises(TimeoutError):
            for _ in range(95):
                writer.send(bytes(MIB))
        assert state(server, fresh)["sent"] < 64
        assert reader.head()[0] == 200
        assert sum(map(len, reader.chunks())) == 96 * MIB


def test_nodes_fetch_and_websocket(server, shared):
    command = [find_node(), "-e", NODE_CLIENT, f"http://{shared.get_host(PORT)}"]
    assert subprocess.check_output(command, text=True, timeout=60) == NODE_SAYS


@at_every_level
def test_any_upgrade_is_a_tunnel_that_closes_one_way_at_a_time(server, shared):
    data = os.urandom(2 * MIB)
    with Wire(server) as wire:
        wire.send(request_for(shared, "/tunnel", UPGRADE | {"X-API-Key": server.key}) + data[:9])
        status, headers = wire.head()
        assert (status, headers["Upgrade"]) == (101, "anything/1")
        seen = wire.reader.readline().decode()
        assert "anything/1" in seen and server.key not in seen
        wire.send(data[9:])
        wire.socket.shutdown(socket.SHUT_WR)
        assert wire.reader.read().decode() == hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("protocol", ["h2c", "websocket, HTTP/2.0"])
def test_no_tunnel_carries_the_clients_further_http(server, shared, protocol):
    asked = UPGRADE | {"Upgrade": protocol}
    assert "Upgrade" not in seen_headers(server, shared, "/dump", asked)
    switch = f"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: {protocol.split()[-1]}\r\n\r\n"
    assert visit(server, shared, raw(switch), asked)[0] == 502


OK = "HTTP/1.1 200 OK\r\n"
FORGED = OK + "Content-Length: 6\r\n\r\nforged"
RESPONSES = {
    "a second response": ("GET", OK + "Content-Length: 2\r\n\r\nab" + FORGED, 200, b"ab"),
    "one after chunks": (
        "GET",
        OK + "Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nab\r\n0\r\nA: b\r\n\r\n" + FORGED,
        200,
        b"ab",
    ),
    "a body for HEAD": ("HEAD", OK + f"Content-Length: {len(FORGED)}\r\n\r\n" + FORGED, 200, b""),
    "a body for 204": ("GET", "HTTP/1.1 204 No\r\nContent-Length: 44\r\n\r\n" + FORGED, 204, b""),
    "a body for 304": ("GET", "HTTP/1.1 304 No\r\n\r\n" + FORGED, 304, b""),
    "a hidden length": (
        "GET",
        OK + "Connection: Content-Length\r\nContent-Length: 2\r\n\r\nab",
        200,
        b"ab",
    ),
    "an old server": ("GET", "HTTP/1.0 401 Who\r\n\r\nab", 401, b"ab"),
    "hints first": ("GET", "HTTP/1.1 103 Hints\r\n\r\n" + OK + "\r\nab", 200, b"ab"),
    "endless hints": ("GET", "HTTP/1.1 103 Hints\r\n\r\n" * 20 + FORGED, 502, None),
    "two lengths": ("GET", OK + "Content-Length: 0\r\nContent-Length: 2\r\n\r\nab", 502, None),
    "two framings": (
        "GET",
        OK + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        502,
        None,
    ),
    "a space in a name": ("GET", OK + "Transfer-Encoding x: chunked\r\n\r\n", 502, None),
    "a bare line feed": ("GET", OK + "A: b\nContent-Length: 0\r\n\r\n", 502, None),
    "a folded header": ("GET", OK + "A: b\r\n Content-Length: 0\r\n\r\n", 502, None),
    "an unasked switch": ("GET", "HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n\r\n", 502, None),
    "no status": ("GET", "HTTP/1.1 000 OK\r\n\r\n" + FORGED, 502, None),
    "not HTTP": ("GET", "SSH-2.0-OpenSSH\r\n\r\n", 502, None),
    "nothing": ("GET", "", 502, None),
}


@pytest.mark.parametrize("case", RESPONSES)
def test_no_response_spills_into_the_next_on_its_connection(server, shared, case):
    method, sent, status, body = RESPONSES[case]
    with Wire(server) as wire:
        wire.send(request_for(shared, raw(sent), method=method))
        wire.send(encode_request("GET", "/v2/sandboxes", {"X-API-Key": server.key}))
        got = (wire.head()[0], b"") if method == "HEAD" else wire.response()
        assert got[0] == status and body in (got[1], None)
        assert shared.sandbox_id in wire.response()[1].decode()


@pytest.mark.parametrize(
    "rest", ["Content-Length: 9\r\n\r\nab", "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n"]
)
def test_a_response_that_is_cut_short_ends_the_connection(server, shared, rest):
    with Wire(server) as wire:
        wire.send(request_for(shared, raw(OK + rest)) + request_for(shared))
        assert wire.head()[0] == 200
        assert wire.reader.read() in (b"ab", b"2\r\nab\r\n")


def test_a_guest_sets_the_headers_of_its_message_but_not_of_the_connection(server, shared):
    sent = 'Set-Cookie: a=1\r\nSet-Cookie: b=2\r\nAlt-Svc: h2=":1"\r\nConnection: close, A\r\nA: 1'
    with Wire(server) as wire:
        wire.send(request_for(shared, raw(f"{OK}{sent}\r\nContent-Length: 0\r\n\r\n")))
        headers = wire.head()[1].items()
    assert headers == [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Content-Length", "0")]


def test_our_credentials_never_reach_the_guest_but_an_apps_own_do(server, shared):
    with Sandbox.create() as other:
        others = access(server, other)["X-Access-Token"]
        assert "X-Access-Token" not in seen_headers(server, shared, "/", {"X-Access-Token": others})
    for secret in server.key, access(server, shared)["X-Access-Token"], "e2b_" + "0" * 40:
        login = base64.b64encode(f"me:{secret}".encode()).decode()
        sent = dict.fromkeys(("X-API-Key", "X-Access-Token", TRAFFIC, "X_Other"), secret)
        sent |= {"Authorization": f"Basic {login}", "Cookie": f"a=f{secret}0; b=c"}
        assert seen_headers(server, shared, "/", sent).keys() == seen_headers(server, shared).keys()
        assert visit(server, shared, f"/?key={secret}")[0] == 400
    own = {"X-API-Key": "a" * 40, "X-Access-Token": "b" * 40, "Authorization": "Basic bWU6cHc="}
    assert own.items() <= seen_headers(server, shared, "/?key=" + "c" * 40, own).items()


def test_a_private_sandbox_wants_its_own_traffic_token(server, shared):
    with Sandbox.create(network={"allow_public_traffic": False}) as sandbox:
        right = {TRAFFIC: start_site(sandbox).traffic_access_token}
        wrong = ["", access(server, sandbox)["X-Access-Token"], shared.traffic_access_token, None]
        sandbox.update_network({"deny_out": ["192.0.2.0/24"]})
        for token in wrong:
            assert visit(server, sandbox, "/", {TRAFFIC: token})[0] == 403
        assert visit(server, sandbox, "/tunnel", UPGRADE)[0] == 403
        assert visit(server, sandbox, port=8001)[0] == 403
        assert state(server, sandbox, right)["requests"] == 0
        seen = seen_headers(server, sandbox, "/", right | {"X-Copy": right[TRAFFIC]})
        assert right[TRAFFIC] not in str(seen)
        assert sandbox.get_info().network["allow_public_traffic"] is False
        assert output(sandbox, "echo envd is as before") == "envd is as before"
        path = f"/sandboxes/{sandbox.sandbox_id}/network"
        status, body = server.request("PUT", path, {"allowPublicTraffic": True})
        assert status == 400 and "cannot be changed" in body["message"]


def test_a_mask_and_ports_that_speak_tls(server, tmp_path):
    network = {"mask_request_host": "app.test:${PORT}", "https_ports": [8443, 8001]}
    pair = "".join(path.read_text() for path in Authority(tmp_path).issue("other.test"))
    with Sandbox.create(network=network) as sandbox:
        sandbox.files.write("/tmp/pair.pem", pair)
        start_site(sandbox, *(f"0.0.0.0:{end}" for end in ("8443:tls", "8444:tls", PORT, 8001)))
        for port in 8443, PORT:
            seen = seen_headers(server, sandbox, "/", {"X-Forwarded-Host": "lie"}, port=port)
            assert seen["Host"] == f"app.test:{port}"
            assert seen["X-Forwarded-Host"] == sandbox.get_host(port)
        status, body = visit(server, sandbox, port=8444)
        assert status == 502 and "list it in httpsPorts" in body["message"]
        assert visit(server, sandbox, port=8001)[0] in (502, 504)
        assert network.items() <= sandbox.get_info().network.items()


@pytest.mark.parametrize(
    "network",
    [
        {"maskRequestHost": "a\r\nB: c"},
        {"maskRequestHost": "a:${port}"},
        {"maskRequestHost": 1},
        {"httpsPorts": [49983]},
        {"httpsPorts": ["443"]},
        {"allowPublicTraffic": "false"},
    ],
)
def test_a_bad_option_is_refused_by_name(server, network):
    status, body = server.request("POST", "/sandboxes", {"templateID": "base", "network": network})
    assert status == 400 and next(iter(network)) in body["message"]


@on_one_host
def test_traffic_wakes_a_sandbox_only_if_it_may(server):
    def is_paused(sandbox):
        return sandbox.get_info().state == e2b.SandboxState.PAUSED

    lifecycle = {"on_timeout": "pause", "auto_resume": True}
    private = {"allow_public_traffic": False}
    with Sandbox.create(lifecycle=lifecycle, network=private) as waking, Sandbox.create() as other:
        token = {TRAFFIC: waking.traffic_access_token}
        with Wire(server) as tunnel:
            tunnel.send(request_for(start_site(waking), "/socket", UPGRADE | token))
            assert tunnel.head()[0] == 101
            waking.pause()
            assert tunnel.reader.read() == b""
        other.pause()
        assert visit(server, other)[1]["message"] == "The sandbox was not found"
        assert visit(server, waking)[0] == 403
        assert is_paused(waking) and is_paused(other)
        seen = visit(server, waking, "/", token, "POST", b"body")[1]
        assert seen["digest"] == hashlib.sha256(b"body").hexdigest()
        assert not is_paused(waking)


def test_one_sandboxs_visitors_leave_room_for_all_else(server, fresh, shared):
    with contextlib.ExitStack() as stack:
        # So that the agent's channel is full while it passes the sockets.
        noisy = fresh.commands.run("head -c 64M /dev/zero", background=True)
        wires = [stack.enter_context(Wire(server)) for _ in range(CONNECTIONS_MAX)]
        for wire in wires:
            wire.send(request_for(fresh, "/echo", CHUNKED, "POST"))
        assert {wire.head()[0] for wire in wires} == {200}
        noisy.kill()
        status, body = visit(server, fresh)
        assert status == 429 and "this sandbox" in body["message"]
        assert output(fresh, "echo still here") == "still here"
        assert visit(server, shared)[0] == 200
    wait_until(lambda: visit(server, fresh)[0] == 200, "those who left have made room")


def test_a_sandbox_stays_private_across_a_restart_and_a_fork(caller, point_sdk):
    with caller.serve() as server, Wire(point_sdk(server)) as tunnel:
        first = start_site(Sandbox.create(network={"allow_public_traffic": False}))
        token = {TRAFFIC: first.traffic_access_token}
        tunnel.send(request_for(first, "/socket", UPGRADE | token))
        assert tunnel.head()[0] == 101
        server.end(signal.SIGTERM)
        assert tunnel.reader.read() == b""
    with caller.serve() as server:
        point_sdk(server)
        sandbox = Sandbox.connect(first.sandbox_id)
        assert [visit(server, sandbox, "/", sent)[0] for sent in ({}, token)] == [403, 200]
        fork = start_site(fork_files(sandbox)[0])
        own = {TRAFFIC: fork.traffic_access_token}
        assert [visit(server, fork, "/", sent)[0] for sent in ({}, token, own)] == [403, 403, 200]


def test_a_port_of_the_hosts_is_not_opened_to_visitors(caller, point_sdk):
    with http_mock() as mock, caller.serve(f"--host-port={mock.port}") as server:
        with point_sdk(server) and Sandbox.create() as sandbox:
            assert output(sandbox, f"curl -s localhost:{mock.port}") == "ok"
            assert "port is not open" in visit(server, sandbox, port=mock.port)[1]["message"]
        assert mock.connections == 1


def test_revoking_a_tenants_last_key_shuts_its_ports_alone(caller, point_sdk):
    keys = [caller("key", "create", name).stdout.strip() for name in ("gone", "kept")]
    shared = ["--isolation=process", "--allow=none", "--template=host"]
    with caller.serve(*shared) as server, Wire(point_sdk(server)) as cut, Wire(server) as spared:
        gone, kept = (start_site(Sandbox.create(api_key=key)) for key in keys)
        for wire, sandbox in (cut, gone), (spared, kept):
            wire.send(request_for(sandbox, "/socket", UPGRADE))
            assert wire.head()[0] == 101
        assert caller("key", "revoke", "gone").returncode == 0
        assert visit(server, gone)[0] == 502
        assert cut.reader.read() == b""
        spared.send(b"\x81\x81\0\0\0\0a")
        assert spared.reader.read(3) == b"\x81\x01A"


@pytest.mark.slow
def test_a_browser_loads_a_page_and_its_pushed_reload_but_cannot_call_the_api(server, fresh):
    if not Path("/etc/chromium.d").is_dir() and "ubuntu" in Path("/etc/os-release").read_text():
        pytest.skip("Ubuntu's Chromium is a snap")
    require(shutil.which("chromium", path=SYSTEM_PATH), "chromium")
    home = server.hutch.mkdir(server.hutch.folder / f"browser-{time.monotonic_ns()}")
    url = f"http://{fresh.get_host(PORT)}/page?api={server.env['E2B_API_URL']}/v2/sandboxes"
    command = ["chromium", "--headless", "--no-sandbox", "--remote-debugging-port=0", url]
    env = {"PATH": SYSTEM_PATH, "HOME": str(home)}
    with subprocess.Popen(command, env=env, start_new_session=True) as browser:
        try:
            wait_until(lambda: state(server, fresh)["reports"], "the page has loaded", 90)
            visit(server, fresh, "/release")
            wait_until(lambda: state(server, fresh)["reports"][1:], "it has reloaded", 60)
        finally:
            os.killpg(browser.pid, signal.SIGKILL)
    first, second = state(server, fresh)["reports"]
    assert first[:3] == ["version 1", "blocked", "blocked"] and second[0] == "version 2"
    assert json.loads(first[3])["line"] == "GET /v2/sandboxes HTTP/1.1"
