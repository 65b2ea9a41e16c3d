"""What gets out of a sandbox, what does not, and how a refusal is explained."""

import hashlib
import re
import shutil
import socket

import pytest
from conftest import require
from harness import wait_until
from mocks import tcp_mock
from networking import (
    FAR,
    FAR_6,
    FAR_6_TOO,
    FAR_TOO,
    NEAR,
    OK,
    RESET,
    allowed,
    certified,
    echo,
    greet,
    guest,
    internet,
    is_blocked,
    mapped,
    need_ipv6,
    request,
    resolver,
    targets,
    web,
)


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


def test_ipv6_ranges_open_ipv6_addresses_alone(caller):
    need_ipv6()
    flags = [f"--allow=[{FAR_6}/127]:80", "--allow=[::/0]:8080"]
    with internet(80, 8080, ipv6=True), guest(caller, *flags) as inside:
        assert inside.curl(f"[{FAR_6}]") == (200, FAR_6)
        assert is_blocked(inside.curl(f"[{FAR_6_TOO}]"), f"--allow [{FAR_6_TOO}]:80")
        assert inside.curl(f"[{FAR_6_TOO}]:8080") == (200, FAR_6_TOO)
        assert not inside.reaches(FAR, 8080)
    with internet(80, ipv6=True), guest(caller, *inside.blocked[0]["cure"].split()) as inside:
        assert inside.curl(f"[{FAR_6_TOO}]") == (200, FAR_6_TOO)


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
    need_ipv6()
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
