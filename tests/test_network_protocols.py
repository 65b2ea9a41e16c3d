"""What a guest says in TLS and HTTP must agree with where it was allowed to go."""

import re

import pytest
from mocks import http_mock
from networking import (
    CLOSE,
    OK,
    RESET,
    allowed,
    certified,
    echo,
    guest,
    mapped,
    request,
    rules,
    targets,
    web,
)


@pytest.mark.parametrize("port", [443, 8443])
def test_the_tls_server_name_must_agree(caller, port):
    tls, env = certified(caller, "api.test", "other.test")
    flags = allowed(f"api.test:{port}", f"other.test:{port}")
    with web(tls=tls, port=port) as mock, guest(caller, *flags, env=env) as inside:
        refusal = inside.eval(f"secure(connect('api.test', {port}), 'other.test').version()")
        assert "ACCESS_DENIED" in refusal
        # Elsewhere a client that is slow to speak is connected, in case the server speaks first.
        assert mock.connections == 0 or port != 443
        twin = f"ask(secure(connect('api.test', {port}), 'api.test'), {request()!r})"
        assert inside.eval(twin) == OK
    assert "other.test" in inside.blocked[0]["reason"]


def test_a_hello_in_tiny_records_is_still_checked(caller):
    cut_up = r"""
def cut_up(name):
    out = ssl.MemoryBIO()
    try:
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), out, False, name).do_handshake()
    except ssl.SSLWantReadError:
        hello = out.read()[5:]
    sock = connect("api.test", 443)
    for at in range(0, len(hello), 7):
        piece = hello[at : at + 7]
        sock.sendall(b"\x16\3\1\0" + bytes([len(piece)]) + piece)
    return sock.recv(1)
"""
    tls, env = certified(caller, "api.test")
    with web(tls=tls, port=443) as mock, guest(caller, *allowed("api.test"), env=env) as inside:
        inside.do(cut_up)
        assert inside.call("cut_up", "other.test") == b"\x15"
        assert mock.connections == 0
        assert inside.call("cut_up", "api.test") == b"\x16"


@pytest.mark.parametrize("port", [80, 443])
def test_every_host_header_must_agree(caller, port):
    tls, env = certified(caller, "api.test")
    flags = [*rules(caller, {"host": "api.test", "paths": ["/*"]}), *mapped("api.test")]
    opening = "sock = connect('api.test', 80)"
    if port == 443:
        opening = "sock = secure(connect('api.test', 443), 'api.test')"
    else:
        tls, flags = None, allowed("api.test")
    strangers = [
        request("/no", "other.test"),
        request("/no", "api.test:81"),
        request("/no", "api.test@other.test"),
        request("/no", "api.test\0.other.test"),
        request("/no", headers="Host: other.test\r\n"),
        request("http://other.test/no"),
        request("other.test:443", method="CONNECT"),
    ]
    with web(tls=tls, port=port) as mock, guest(caller, *flags, env=env) as inside:
        for stranger in strangers:
            inside.do(opening)
            assert inside.eval(f"ask(sock, {stranger!r})")[0] == 403, stranger
        assert mock.connections == 0
        for stranger in strangers:
            inside.do(opening)
            assert inside.eval(f"ask(sock, {request('/yes', f'API.test:{port}')!r})") == OK
            assert inside.eval(f"ask(sock, {stranger!r})")[0] == 403, stranger
    assert targets(mock) == ["/yes"] * len(strangers)


def test_the_webs_ports_carry_only_what_can_be_checked(caller):
    unreadable = [b"SSH-2.0-client\r\n", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"]
    with web() as mock, guest(caller, *allowed("api.test")) as inside:
        assert [inside.talk("api.test", 80, words) for words in unreadable] == [RESET] * 2
        assert mock.connections == 0
        assert inside.get("api.test") == OK


def test_an_empty_first_line_does_not_hide_the_host(caller):
    with web() as mock, guest(caller, *allowed("api.test")) as inside:
        for target, host, status in ("/no", "other.test", 403), ("/yes", "api.test", 200):
            data = b"\r\n" + request(target, host)
            assert inside.eval(f"ask(connect('api.test', 80), {data!r})")[0] == status
    assert targets(mock) == ["/yes"]


@pytest.mark.parametrize("start", [b"\r\nGET", b"get", b"M-SEARCH"])
def test_an_odd_request_line_does_not_evade_a_narrowed_rule(caller, start):
    with http_mock() as mock:
        narrowed = rules(caller, {"host": f"api.test:{mock.port}", "paths": ["/yes"]})
        with guest(caller, *narrowed, *mapped("api.test")) as inside:
            odd = start + request("/no", method="", headers=CLOSE)
            assert b"200" not in inside.talk("api.test", mock.port, odd)
            assert inside.curl(f"api.test:{mock.port}/yes") == OK
    assert targets(mock) == ["/yes"]


SPLIT_EVERYWHERE = """
def split_everywhere(data):
    statuses = set()
    for at in range(len(data)):
        with connect("api.test", 80) as sock:
            sock.sendall(data[:at])
            time.sleep(0.001)
            sock.sendall(data[at:])
            answers = drain(sock).split(b"HTTP/1.1 ")[1:]
            statuses.add(tuple(int(answer[:3]) for answer in answers))
    return statuses
"""
CHUNKED = "Transfer-Encoding: chunked\r\n"
SMUGGLED = request("/no", "other.test").decode()
AMBIGUOUS = {
    "both framings": ("Content-Length: 5\r\n" + CHUNKED, "0\r\n\r\n"),
    "two lengths": ("Content-Length: 0\r\nContent-Length: 9\r\n", ""),
    "a length twice": ("Content-Length: 0\r\nContent-Length: 0\r\n", ""),
    "a signed length": ("Content-Length: +0\r\n", ""),
    "a space before the colon": ("Content-Length : 9\r\n", ""),
    "an unknown coding": ("Transfer-Encoding: xchunked\r\n", "0\r\n\r\n"),
    "a bare line feed": ("A: b\nContent-Length: 9\r\n", ""),
    "a bare return": ("A: b\rContent-Length: 9\r\n", ""),
    "a folded header": ("A: b\r\n Content-Length: 9\r\n", ""),
    "a bare line feed in a chunk": (CHUNKED, "1;\na\r\n0\r\n\r\n"),
    "a chunk that is too long": (CHUNKED, "1\r\nabc\r\n0\r\n\r\n"),
}


@pytest.mark.parametrize("kind", AMBIGUOUS)
def test_ambiguous_framing_is_refused_wherever_it_is_split(caller, kind):
    headers, body = AMBIGUOUS[kind]
    data = request("/", method="POST", headers=headers, body=body + SMUGGLED)
    with web() as mock, guest(caller, *allowed("api.test")) as inside:
        inside.do(SPLIT_EVERYWHERE)
        assert inside.call("split_everywhere", data) == {(403,)}
        assert inside.curl("api.test/yes") == OK
    assert targets(mock) == ["/yes"]


def test_sound_framing_passes_wherever_it_is_split(caller):
    length = f"Content-Length: {len(SMUGGLED)}\r\n"
    chunks = "2;x=y\r\nab\r\n1\r\nc\r\n0\r\nX-Late: 1\r\n\r\n"
    data = request("/1", method="POST", headers=length, body=SMUGGLED)
    data += request("/2", method="POST", headers=CHUNKED + CLOSE, body=chunks)
    with web() as mock, guest(caller, *allowed("api.test")) as inside:
        inside.do(SPLIT_EVERYWHERE)
        assert inside.call("split_everywhere", data) == {(200, 200)}
    seen = [(each.target, each.body, each.headers["X-Late"]) for each in mock.requests]
    assert seen == [("/1", SMUGGLED.encode(), None), ("/2", b"abc", None)] * len(data)


def test_a_huge_head_is_refused(caller):
    with web() as mock, guest(caller, *allowed("api.test")) as inside:
        assert inside.curl("-HA: " + "a" * 60_000, "api.test/no")[0] == 403
        assert inside.curl("-HA: " + "a" * 8_000, "api.test/yes") == OK
    assert targets(mock) == ["/yes"]


def upgrade(protocol, target="/"):
    return request(target, headers=f"Connection: Upgrade\r\nUpgrade: {protocol}\r\n")


def switching_to(protocol):
    def switch(handler, _):
        head = f"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n\r\n"
        handler.wfile.write(head.encode())
        echo(handler.connection)

    return switch


def test_an_accepted_websocket_carries_raw_bytes(caller):
    with web(switching_to("websocket")), guest(caller, *allowed("api.test")) as inside:
        inside.do("sock = connect('api.test', 80)")
        assert inside.eval(f"ask(sock, {upgrade('websocket')!r})") == (101, "")
        inside.do(r"sock.sendall(b'\x81\2hi')")
        assert inside.eval("sock.recv(99)") == b"\x81\2hi"


@pytest.mark.parametrize("protocol", ["websocket", "h2c"])
def test_after_a_declined_upgrade_requests_are_still_checked(caller, protocol):
    data = upgrade(protocol, "/first") + request("/second") + SMUGGLED.encode()
    with web() as mock, guest(caller, *allowed("api.test")) as inside:
        answers = inside.talk("api.test", 80, data)
    assert re.findall(rb"HTTP/1.1 (\d+)", answers) == [b"200", b"200", b"403"]
    assert targets(mock) == ["/first", "/second"]
    assert mock.requests[0].headers["Upgrade"] == (None if protocol == "h2c" else protocol)


@pytest.mark.parametrize(
    ("asked", "given"), [("h2c", "h2c"), ("websocket", "h2c"), ("h2c", "websocket")]
)
def test_a_switch_to_anything_else_is_not_followed(caller, asked, given):
    with web(switching_to(given)), guest(caller, *allowed("api.test")) as inside:
        assert inside.talk("api.test", 80, upgrade(asked)).startswith(b"HTTP/1.1 502")
