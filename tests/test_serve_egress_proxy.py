"""A client's SOCKS5 proxy, and the rest of its network object that is about the way out."""

import contextlib
import os
import select
import socket
import struct

import e2b
import pytest
from conftest import fresh_hutch
from e2b_code_interpreter import Sandbox
from mocks import Authority, http_mock, tcp_mock
from networking import mapped, resolver
from serving import attempt, output

HOST, PROXY, ROAMING = "api.example.test", "proxy.example.test", "roaming.example.test"
LOGIN = {"username": "me", "password": "pass word"}
EVERYTHING = "0.0.0.0/0"


@pytest.fixture(scope="module")
def site(prefix, identities, workspace):
    with fresh_hutch(prefix, identities, workspace, "caller") as hutch, http_mock() as hosts_own:
        authority = Authority(hutch.folder / "authority")
        rules = '{"allow": [{"host": "narrow.test:1080", "methods": ["GET"]}]}'
        flags = ["--policy", hutch.write(hutch.folder / "policy.json", rules)]
        flags += [f"--allow={host}:*" for host in (HOST, PROXY, ROAMING, "*.socks.test")]
        flags += [*mapped(HOST, PROXY, "other.test"), f"--host-port={hosts_own.port}"]
        with hutch.serve(*flags, env={"SSL_CERT_FILE": str(authority.pem)}) as server:
            server.authority, server.hosts_own = authority, hosts_own
            yield server
        assert LOGIN["password"] not in server.log + (hutch.state / "audit.jsonl").read_text()


@pytest.fixture
def server(site, point_sdk):
    return point_sdk(site)


def splice(near, far):
    """Until the far side ends. `near` may have TLS, so it cannot be closed one way."""
    open_ends = [near, far]
    while far in open_ends:
        for end in select.select(open_ends, [], [], 60)[0] or [far]:
            if data := end.recv(1 << 20):
                (far if end is near else near).sendall(data)
            else:
                open_ends.remove(end)
                far.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def socks(login=None, tls=None):
    """Leads every name to loopback, and adds each (name, port) to `requests`."""

    def serve(sock):
        def read(count):
            return b"".join(sock.recv(1) for _ in range(count))

        def counted():
            return read(int.from_bytes(read(1), "big"))

        if read(1) != b"\5" or (2 if login else 0) not in counted():
            sock.sendall(b"\5\xff")
            return
        sock.sendall(b"\5\2" if login else b"\5\0")
        if login:
            given = [read(1), counted().decode(), counted().decode()]
            sock.sendall(b"\1\0" if given == [b"\1", *login.values()] else b"\1\1")
        if read(4) != b"\5\1\0\3":
            return
        name, port = counted().decode(), int.from_bytes(read(2), "big")
        mock.requests.append((name, port))
        try:
            far = socket.create_connection(("127.0.0.1", port))
        except ConnectionRefusedError:
            sock.sendall(b"\5\5\0\1" + bytes(6))
            return
        with far:
            sock.sendall(b"\5\0\0\3\2me\0\0")
            try:
                splice(sock, far)
            except ConnectionResetError:
                reset(sock)

    with tcp_mock(serve, tls) as mock:
        mock.option = {"address": f"{PROXY}:{mock.port}", **(login or {})}
        yield mock


def reset(sock):
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.close()


def get(sandbox, url):
    return attempt(sandbox, f"curl -s -m 60 {url}").stdout


def test_connections_go_through_the_proxy_once_they_are_allowed(server):
    with socks(LOGIN) as proxy, http_mock() as mock:
        network = {"egress_proxy": proxy.option, "deny_out": [EVERYTHING], "allow_out": [HOST]}
        with Sandbox.create(network=network) as sandbox, Sandbox.create() as neighbour:
            assert get(sandbox, f"{HOST}:{mock.port}") == "ok"
            assert get(sandbox, f"{PROXY}:{mock.port}") != "ok"
            assert get(sandbox, f"other.test:{mock.port}") != "ok"
            assert get(sandbox, f"localhost:{server.hosts_own.port}") == "ok"
            assert get(neighbour, f"{HOST}:{mock.port}") == "ok"
            assert proxy.requests == [(HOST, mock.port)] and mock.connections == 2
            assert "the connection was refused" in get(sandbox, f"{HOST}:1")
            described = {"address": proxy.option["address"], "username": "me"}
            assert sandbox.get_info().network["egress_proxy"] == described
            for path in f"/sandboxes/{sandbox.sandbox_id}", "/v2/sandboxes":
                assert LOGIN["password"] not in str(server.request("GET", path))
            sandbox.update_network({})
            assert get(sandbox, f"{HOST}:{mock.port}") == "ok" and len(proxy.requests) == 2


def test_headers_are_set_inside_tls_inside_the_proxys_tls(server, tmp_path):
    private, body = Authority(tmp_path), os.urandom(2 << 20).hex()
    tls = {"server_name": "own.socks.test", "ca_cert": private.pem.read_text()}
    rules = {HOST: [{"transform": {"headers": {"X-Set": "yes"}}}]}
    with (
        socks(LOGIN, private.issue("own.socks.test")) as proxy,
        http_mock(lambda to, _: to.reply(body=body), server.authority.issue(HOST)) as mock,
        Sandbox.create(
            network={"egress_proxy": proxy.option | {"tls": tls}, "rules": rules}
        ) as sandbox,
    ):
        sandbox.files.write("body", body)
        url = f"https://{HOST}:{mock.port}"
        assert output(sandbox, f"curl -sS -T body {url} | cmp - body && echo same") == "same"
        assert (mock.requests[0].headers["X-Set"], mock.requests[0].body) == ("yes", body.encode())
        for wrong in (
            tls | {"server_name": "else.socks.test"},
            {"server_name": "own.socks.test"},
        ):
            sandbox.update_network({"egress_proxy": proxy.option | {"tls": wrong}})
            assert "TLS could not be verified" in get(sandbox, f"{HOST}:{mock.port}")
        assert len(proxy.requests) == 1


CLIENT = """python3 -c "
import socket
sock = socket.create_connection(('%s', %d))
print(sock.recv(99).decode(), flush=True)
%s
print(sock.makefile().read())"
"""


def test_any_protocol_passes_with_its_ends_and_its_resets(server):
    def greet_and_count(sock):
        sock.sendall(b"hello")
        heard = sock.recv(1)
        if heard == b"!":
            reset(sock)
        else:
            sock.sendall(b"%d" % len(heard + sock.makefile("rb").read()))

    with (
        socks() as proxy,
        tcp_mock(greet_and_count) as mock,
        Sandbox.create(network={"egress_proxy": proxy.option}) as sandbox,
    ):
        upload = "sock.sendall(bytes(3000000)); sock.shutdown(1)"
        assert output(sandbox, CLIENT % (ROAMING, mock.port, upload)) == "hello\n3000000"
        done = attempt(sandbox, CLIENT % (HOST, mock.port, "sock.send(b'!')"))
        assert "ConnectionResetError" in done.stderr
        sandbox.update_network({})
        direct = sandbox.commands.run(CLIENT % (HOST, mock.port, ""), background=True)
        assert next(iter(direct))[0].startswith("hello")
        sandbox.update_network({"egress_proxy": proxy.option})
        with pytest.raises(e2b.CommandExitException, match="ConnectionResetError"):
            direct.wait()


def test_nothing_goes_round_a_proxy_that_fails(server):
    with socks(LOGIN) as proxy, http_mock() as mock, Sandbox.create() as sandbox:
        for option, cause in [
            (proxy.option | {"password": "wrong"}, "it refused the login"),
            ({"address": proxy.option["address"]}, "it wants another kind of login"),
            ({"address": f"{PROXY}:1"}, "egress proxy: Connection refused"),
        ]:
            sandbox.update_network({"egress_proxy": option})
            assert cause in get(sandbox, f"{HOST}:{mock.port}")
        assert mock.connections == 0


def test_a_name_cannot_lead_to_an_address_that_is_not_public(caller, point_sdk):
    flags = [f"--allow={host}:*" for host in (HOST, PROXY, "inner.test")] + mapped(HOST, PROXY)
    with (
        resolver(caller, {"inner.test": ["127.0.0.1"]}),
        caller.serve(*flags) as server,
        socks() as proxy,
        http_mock() as mock,
        point_sdk(server) and Sandbox.create() as sandbox,
    ):
        sandbox.update_network({"egress_proxy": {"address": f"inner.test:{proxy.port}"}})
        assert "its address is loopback" in get(sandbox, f"{HOST}:{mock.port}")
        sandbox.update_network({"egress_proxy": proxy.option})
        assert "its address is loopback" in get(sandbox, f"inner.test:{mock.port}")
        assert proxy.connections == 0
        assert get(sandbox, f"{HOST}:{mock.port}") == "ok"


AT = {"address": f"{PROXY}:1080"}


def fronting(name):
    return {"egressProxy": AT | {"tls": {"enabled": True, "serverName": name}}}


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        ({"egressProxy": {"address": "other.test:1080"}}, "beyond what this server allows"),
        ({"egressProxy": {"address": "127.0.0.1:1080"}}, "beyond what this server allows"),
        ({"egressProxy": {"address": "narrow.test:1080"}}, "limits what may be sent there"),
        (fronting("other.test"), "other.test:1080 is beyond what this server allows"),
        (fronting("narrow.test"), "limits what may be sent there"),
        ({"egressProxy": {"address": PROXY}}, "must be HOST:PORT"),
        ({"egressProxy": AT | {"other": 1}}, "it has the form"),
        ({"egressProxy": AT | {"tls": True}}, "it has the form"),
        ({"egressProxy": AT | {"password": "p"}}, "needs a username"),
        ({"egressProxy": AT | {"username": "u" * 256}}, "255 bytes"),
        ({"egressProxy": AT | {"tls": {"enabled": False, "caCert": ""}}}, "only if it is enabled"),
        ({"egressProxy": AT | {"tls": {"enabled": True, "caCert": "x"}}}, "certificates in PEM"),
        ({"dnsServers": ["10.0.0.2"]}, "--resolve"),
        ({"dnsServers": ["dns.test"]}, "IPv4 address"),
        (
            {"rules": {HOST: [{"transform": {"headers": {"A": "${e2b.identity.tokens.a}"}}}]}},
            "no identity tokens",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_its_cause(server, network, cause):
    status, body = server.request("POST", "/sandboxes", {"templateID": "base", "network": network})
    assert status == 400 and cause in body["message"], body


def test_the_gateway_answers_for_a_public_resolver(server):
    network = {"allow_out": [HOST], "deny_out": [EVERYTHING], "dns_servers": ["11.0.0.53"]}
    with http_mock() as mock, Sandbox.create(network=network) as sandbox:
        assert sandbox.get_info().network["dns_servers"] == ["11.0.0.53"]
        sandbox.commands.run("echo nameserver 11.0.0.53 > /etc/resolv.conf", user="root")
        assert get(sandbox, f"{HOST}:{mock.port}") == "ok"
