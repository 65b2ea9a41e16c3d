"""What gets out of a sandbox, what does not, and how a refusal is explained."""

import base64
import hashlib
import os
import re
import shutil
import signal
import socket
import threading
from pathlib import Path

import pytest
from conftest import require
from harness import wait_until
from mocks import http_mock, tcp_mock
from networking import (
    FAR,
    FAR_TOO,
    NEAR,
    allowed,
    certified,
    echo,
    greet,
    guest,
    internet,
    mapped,
    request,
    resolver,
    rules,
    targets,
    web,
)

MIB = 1 << 20
OK = (200, "ok")
RESET = b"<reset>"
CLOSE = "Connection: close\r\n"


def is_blocked(answer, words="no rule allows it"):
    return answer[0] == 403 and words in answer[1]


def test_curl_reaches_an_allowed_name_and_no_other(hutch):
    tls, env = certified(hutch, "api.test", "other.test")
    flags = [*allowed("api.test"), *mapped("other.test")]
    with web() as plain, web(tls=tls, port=443) as secure, guest(hutch, *flags, env=env) as inside:
        assert inside.curl("http://api.test/plain?a=%2f") == OK
        assert inside.curl("https://api.test/secure") == OK
        assert is_blocked(inside.curl("http://other.test/"))
        assert "access denied" in inside.curl("https://other.test/")[1]
        assert inside.eval("[name for name in os.environ if 'proxy' in name.lower()]") == []
    assert (targets(plain), plain.connections) == (["/plain?a=%2f"], 1)
    assert (targets(secure), secure.connections) == (["/secure"], 1)


def test_node_fetch_needs_no_proxy_variables(caller):
    require(shutil.which("node", path=caller.env["PATH"]), "Node")
    tls, env = certified(caller, "api.test")
    script = """(async () => {
        for (const url of ["http://api.test", "https://api.test", "http://other.test"]) {
            const response = await fetch(url);
            console.log(response.status, (await response.text()).trim());
        }
    })()"""
    with web(), web(tls=tls, port=443):
        done = caller("run", *allowed("api.test"), "--", "node", "-e", script, env=env)
    assert done.returncode == 0, done.stderr
    plain, secure, other = done.stdout.splitlines()
    assert plain == secure == "200 ok"
    assert other.startswith("403 hutch: blocked other.test:80: no rule allows it")


def test_a_server_may_speak_first_and_its_other_port_stays_closed(hutch):
    def greet_and_echo(sock):
        greet(sock)
        echo(sock)

    with (
        tcp_mock(greet_and_echo) as database,
        tcp_mock(greet) as other,
        guest(hutch, *allowed(f"db.test:{database.port}")) as inside,
    ):
        inside.do(f"sock = connect('db.test', {database.port})")
        assert inside.eval("sock.recv(99)") == b"hello\n"
        inside.do("sock.sendall(b'query'); sock.shutdown(socket.SHUT_WR)")
        assert inside.eval("drain(sock)") == b"query"
        assert inside.talk("db.test", other.port) == RESET
        assert inside.talk("db.test", other.port, b"\0query") == RESET
    assert other.connections == 0


@pytest.mark.parametrize("words", [b"\0\0\0\x08", b"PING", b"PING\r\n", b"GET key\r\n"])
def test_other_protocols_pass_unchanged(caller, words):
    with tcp_mock(echo) as mock, guest(caller, *allowed(f"db.test:{mock.port}")) as inside:
        inside.do(f"sock = connect('db.test', {mock.port}); sock.sendall({words!r})")
        assert inside.eval("sock.recv(99)") == words


def test_large_bodies_arrive_whole_both_ways(caller):
    data = bytes(range(251)) * 20_000
    digest = hashlib.sha256(data).hexdigest()
    tls, env = certified(caller, "api.test")

    def mirror(handler, seen):
        handler.reply(body=seen.body)

    with (
        web(mirror) as plain,
        web(mirror, tls=tls, port=443) as secure,
        guest(caller, *allowed("api.test"), env=env) as inside,
    ):
        inside.eval("open('/tmp/in', 'wb', 0).write(bytes(range(251)) * 20_000)")
        for options in (
            ["http://api.test"],
            ["http://api.test", "-HTransfer-Encoding: chunked"],
            ["https://api.test"],
        ):
            assert inside.curl("--data-binary", "@/tmp/in", "-o/tmp/out", *options) == (200, "")
            assert (
                inside.eval("hashlib.sha256(open('/tmp/out', 'rb').read()).hexdigest()") == digest
            )
    assert [seen.body == data for seen in plain.requests + secure.requests] == [True] * 3


@pytest.mark.parametrize(
    ("rule", "passing", "refused"),
    [
        ("api.test", ["api.test", "API.Test"], ["a.api.test", "xapi.test", "api.test.x", "test"]),
        ("API.test.", ["api.test", "api.test."], ["api.tests"]),
        ("*.api.test", ["a.api.test", "a.b.api.test"], ["api.test", "xapi.test", "a.api.test.x"]),
        ("pypi", ["pypi.org", "files.pythonhosted.org"], ["a.pypi.org", "registry.npmjs.org"]),
        ("npm,go", ["registry.npmjs.org", "proxy.golang.org"], ["pypi.org"]),
    ],
)
def test_names_match_whole_labels(caller, rule, passing, refused):
    with web() as mock, guest(caller, "--allow", rule, *mapped(*passing, *refused)) as inside:
        for name in passing:
            assert inside.get(name) == OK, name
        for name in refused:
            assert is_blocked(inside.get(name)), name
    assert mock.connections == len(passing)


@pytest.mark.parametrize(
    ("rule", "reached"),
    [
        ("api.test", [True, True, False]),
        ("api.test:80", [True, False, False]),
        ("api.test:8080", [False, False, True]),
        ("api.test:*", [True, True, True]),
    ],
)
def test_a_rule_opens_only_its_ports(caller, rule, reached):
    with web(), web(port=443), web(port=8080), guest(caller, *allowed(rule)) as inside:
        assert [inside.reaches("api.test", port) for port in (80, 443, 8080)] == reached


def test_none_drops_the_rules_before_it(caller):
    flags = [*allowed("early.test"), "--allow=none", *allowed("late.test")]
    with web(), guest(caller, *flags) as inside:
        assert is_blocked(inside.get("early.test"))
        assert inside.get("late.test") == OK


def test_ranges_open_addresses(caller):
    flags = [f"--allow={FAR}/32", "--allow=11.0.0.0/24:8080"]
    with internet(80, 8080), guest(caller, *flags) as inside:
        assert inside.get(FAR) == (200, FAR)
        assert is_blocked(inside.get(FAR_TOO))
        assert inside.get(FAR_TOO, 8080) == (200, FAR_TOO)


def test_public_leaves_out_the_hosts_own_addresses(hutch):
    names = {"far.test": [FAR], "near.test": [NEAR], "home.test": ["127.0.0.1"]}
    with (
        internet(80),
        web(address="0.0.0.0") as own,
        resolver(hutch, names),
        guest(hutch, "--allow=public", "--allow=0.0.0.0/0") as inside,
    ):
        assert inside.get("far.test") == inside.get(FAR) == (200, FAR)
        assert is_blocked(inside.get("near.test"), "the host's own")
        assert is_blocked(inside.get(NEAR), "the host's own")
        assert is_blocked(inside.get("home.test"), "loopback")
        assert inside.get("127.0.0.1").startswith("Connection")
    assert own.connections == 0


def test_a_denied_name_is_never_looked_up(hutch):
    names = {"api.test": [FAR], "payload.other.test": [FAR]}
    with (
        internet(80) as (mock,),
        resolver(hutch, names) as dns,
        guest(hutch, "--allow=api.test") as inside,
    ):
        assert is_blocked(inside.get("payload.other.test"))
        assert is_blocked(inside.get("payload.api.test"))
        assert inside.get("api.test") == (200, FAR)
    assert dns.asked == {"api.test"}
    assert mock.connections == 1


def test_lookups_give_aliases_and_tell_of_missing_names(caller):
    with resolver(caller, {"api.test": [FAR]}), guest(caller, "--allow=*.test") as inside:
        (alias,) = inside.eval("{found[4][0] for found in socket.getaddrinfo('api.test', 80)}")
        assert re.match(r"198\.1[89]\.", alias)
        assert inside.eval("socket.gethostbyname('missing.test')").startswith("gaierror")


def test_a_lookup_for_ipv4_alone_works(hutch):
    """With AI_ADDRCONFIG, glibc asks nobody unless it sees an address besides 127.0.0.1."""
    done = hutch.sh("getent ahostsv4 api.test", *allowed("api.test"))
    assert done.stdout.startswith("198.1")
    assert "blocked api.test" in hutch.sh("getent ahostsv4 api.test").stderr


def test_a_name_on_loopback_is_refused_unless_the_operator_names_it(caller):
    with web() as mock, resolver(caller, {"api.test": ["127.0.0.1"]}):
        with guest(caller, "--allow=api.test") as inside:
            assert is_blocked(inside.get("api.test"), "--resolve api.test=ADDR")
        assert mock.connections == 0
        for naming in "--resolve=api.test=127.0.0.1", "--allow=127.0.0.0/8":
            with guest(caller, "--allow=api.test", naming) as inside:
                assert inside.get("api.test") == OK


def test_the_gateway_connects_by_ipv6(caller):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this kernel has no IPv6")
    with web(address="::1"), guest(caller, "--allow=api.test", "--resolve=api.test=::1") as inside:
        assert inside.get("api.test") == OK


def test_a_changing_answer_does_not_move_a_connection_to_loopback(caller):
    names = {"api.test": [FAR], "mixed.test": ["127.0.0.1", FAR]}
    with (
        internet(80),
        web() as own,
        resolver(caller, names),
        guest(caller, "--allow=*.test") as inside,
    ):
        assert inside.get("mixed.test") == (200, FAR)
        assert inside.get("api.test") == (200, FAR)
        alias = inside.eval("socket.gethostbyname('api.test')")
        names["api.test"] = ["127.0.0.1"]
        # More names than the gateway remembers, so that it has to ask again.
        names.update({f"n{number}.test": [FAR] for number in range(300)})
        inside.do("for number in range(300): socket.gethostbyname(f'n{number}.test')")
        assert is_blocked(inside.curl("--resolve", f"api.test:80:{alias}", "api.test"), "loopback")
    assert own.connections == 0


def test_a_guest_cannot_choose_the_address_of_an_allowed_name(caller):
    with (
        internet(80) as (mock,),
        resolver(caller, {"api.test": [FAR]}),
        guest(caller, "--allow=api.test") as inside,
    ):
        assert inside.curl("api.test") == (200, FAR)
        denied_alias = inside.eval("socket.gethostbyname('other.test')")
        for address in FAR_TOO, FAR, denied_alias:
            assert is_blocked(inside.curl("--resolve", f"api.test:80:{address}", "api.test"))
        made_up = inside.curl("--resolve", "api.test:80:198.19.200.200", "api.test")
        assert is_blocked(made_up, "stands for no name")
    assert mock.connections == 1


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


def test_udp_is_refused_rather_than_dropped(hutch):
    with web(), socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 443))
        with guest(hutch, *allowed("api.test")) as inside:
            inside.do("sock = socket.socket(type=socket.SOCK_DGRAM); sock.settimeout(20)")
            outcome = inside.eval("sock.connect(('api.test', 443)), sock.send(b'x'), sock.recv(9)")
            assert re.search("refused|unreachable|not permitted", outcome)
            assert inside.get("api.test") == OK
        with pytest.raises(BlockingIOError):
            listener.recv(9, socket.MSG_DONTWAIT)


def test_with_no_rule_lookups_fail_and_addresses_are_unreachable(hutch):
    with resolver(hutch, {"api.test": [FAR]}) as dns, guest(hutch) as inside:
        assert inside.get("api.test").startswith("gaierror")
        assert "unreachable" in inside.get(FAR)
    assert dns.asked == set()
    (entry,) = inside.blocked
    assert (entry["host"], entry["port"], entry["cure"]) == ("api.test", None, "--allow api.test")
    assert "--allow api.test" in inside.stderr


def test_a_refusal_names_a_flag_that_cures_it(caller):
    names = mapped("other.test", "db.test")
    with web(), tcp_mock(greet) as database:
        with guest(caller, "--allow=api.test", *names) as inside:
            for _ in range(3):
                assert is_blocked(inside.get("other.test"), "--allow other.test")
            assert inside.talk("db.test", database.port) == RESET
        reason, cure = "no rule allows it", f"--allow db.test:{database.port}"
        assert inside.blocked == [
            {"host": "other.test", "port": 80, "reason": reason, "cure": "--allow other.test"},
            {"host": "db.test", "port": database.port, "reason": reason, "cure": cure},
        ]
        assert inside.stderr.splitlines() == [
            f"hutch: blocked other.test:80: {reason}; allow it with --allow other.test",
            f"hutch: blocked db.test:{database.port}: {reason}; allow it with {cure}",
        ]
        cures = [word for entry in inside.blocked for word in entry["cure"].split()]
        with guest(caller, *cures, *names) as inside:
            assert inside.get("other.test") == OK
            assert inside.talk("db.test", database.port) == b"hello\n"
        assert (inside.blocked, inside.stderr) == ([], "")


def test_a_web_client_that_is_slow_to_speak_still_hears_why(caller):
    with guest(caller, "--allow=api.test") as inside:
        inside.do("sock = connect('other.test', 80); time.sleep(0.3)")
        assert is_blocked(inside.eval(f"ask(sock, {request(host='other.test')!r})"))


def test_the_report_keeps_the_first_hundred_refusals(caller):
    with guest(caller, "--allow=api.test") as inside:
        assert inside.eval("{get(f'n{number}.test')[0] for number in range(120)}") == {403}
    assert [entry["host"] for entry in inside.blocked] == [f"n{n}.test" for n in range(100)]


def test_a_guests_words_cannot_steer_the_operators_terminal(caller):
    with guest(caller, *allowed("api.test")) as inside:
        for host in "\x1b[2Jother.test", "\x9b2J\xc2\x9b2Jother.test":
            assert inside.talk("api.test", 80, request(host=host)).startswith(b"HTTP/1.1 403")
    assert "blocked api.test:80" in inside.stderr
    assert all(line.isprintable() for line in inside.stderr.split("\n"))


def test_a_host_that_is_down_is_not_called_blocked(caller):
    with guest(caller, *allowed("api.test")) as inside:
        status, body = inside.get("api.test")
    assert status == 502 and "cannot reach api.test:80: Connection refused" in body
    assert inside.blocked == []


def test_what_is_sent_just_before_the_end_is_delivered(caller):
    received = []
    with tcp_mock(lambda sock: received.append(sock.makefile("rb").read())) as mock:
        script = f"echo last words > /dev/tcp/log.test/{mock.port}"
        assert caller.sh(script, *allowed(f"log.test:{mock.port}")).returncode == 0
        assert wait_until(lambda: received, "it arrives") == [b"last words\n"]


def company_proxy(status=200):
    """Answers a CONNECT, and then plays the server that was asked for."""

    def answer(handler, seen):
        if seen.method != "CONNECT":
            handler.reply(body="by proxy")
        elif status != 200:
            handler.reply(status)
        else:
            greeting = b"hello\n" if seen.target.endswith(":25") else b""
            handler.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n" + greeting)
            handler.close_connection = bool(greeting)

    return http_mock(answer)


def test_connections_go_through_the_company_proxy(caller):
    flags = ["--allow=api.test", "--allow=mail.test:25", "--allow=home.test"]
    with company_proxy() as proxy, resolver(caller, {"home.test": ["127.0.0.1"]}):
        env = {"HTTPS_PROXY": f"http://me:p%40ss@127.0.0.1:{proxy.port}", "NO_PROXY": "x.test"}
        with guest(caller, *flags, env=env) as inside:
            assert inside.get("api.test") == (200, "by proxy")
            assert inside.talk("mail.test", 25) == b"hello\n"
            assert is_blocked(inside.get("other.test"))
            assert is_blocked(inside.get("home.test"), "loopback")
            assert inside.eval("[name for name in os.environ if 'proxy' in name.lower()]") == []
    login = "Basic " + base64.b64encode(b"me:p@ss").decode()
    seen = [(each.target, each.headers["Proxy-Authorization"]) for each in proxy.requests]
    assert seen == [("api.test:80", login), ("/", None), ("mail.test:25", login)]


@pytest.mark.parametrize("exceptions", ["api.test", "x.test, .api.test", "api.test:80"])
def test_no_proxy_lists_what_goes_directly(caller, exceptions):
    flags = ["--allow=*.test", *mapped("eu.api.test")]
    with web(), company_proxy() as proxy, resolver(caller, {}):
        env = {"HTTPS_PROXY": f"http://127.0.0.1:{proxy.port}", "NO_PROXY": exceptions}
        with guest(caller, *flags, env=env) as inside:
            assert inside.get("eu.api.test") == OK
            assert inside.get("xapi.test") == (200, "by proxy")


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("http://me:hunter2@127.0.0.1:{}", "answered 407"),
        ("http://me:hunter2@127.0.0.1:1", "Connection refused"),
        ("socks5://me:hunter2@127.0.0.1:{}", "must have the form"),
    ],
)
def test_a_failing_proxy_is_explained_and_not_bypassed(caller, url, words):
    with web() as direct, company_proxy(407) as proxy:
        env = {"HTTPS_PROXY": url.format(proxy.port)}
        with guest(caller, *allowed("api.test"), env=env) as inside:
            status, body = inside.get("api.test")
    assert status == 502 and "HTTPS_PROXY" in body and words in body
    assert "hunter2" not in body + inside.stderr
    assert direct.connections == 0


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
    with web(), guest(caller, *allowed("api.test")) as inside:
        inside.do(opening)
        assert inside.talk("api.test", 80, request()) == RESET
        assert inside.eval(f"ask(held[-1], {request()!r})") == OK
        inside.do("held.pop().close()")
        wait_until(lambda: inside.get("api.test") == OK, "there is room again")
    assert "1024 connections" in inside.blocked[0]["reason"]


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
