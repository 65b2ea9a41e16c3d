"""The gateway as an HTTP proxy, for a level that cannot capture connections."""

import base64
import socket
import ssl

import pytest
from bare_gateway import PLACEHOLDER, PROXY_TOKEN, bare_gateway, network
from injecting import HOST, OTHER_HOST, VALUE, basic, received
from injecting import trusted as trusted
from mocks import http_mock, tcp_mock
from networking import echo, greet, targets

NAMES = HOST, OTHER_HOST
LOGIN = f"Proxy-Authorization: {basic('anyone', PROXY_TOKEN)}\r\n"
ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


def connect(gateway):
    return socket.create_connection(("127.0.0.1", gateway.port), 30)


def talk(gateway, text):
    with connect(gateway) as sock, sock.makefile("rb") as answer:
        sock.sendall(text.encode())
        return answer.read()


def asking_for(target, login=LOGIN):
    return f"CONNECT {target} HTTP/1.0\r\n{login}\r\n"


def tunnel(gateway, target):
    sock = connect(gateway)
    sock.sendall(asking_for(target).encode())
    assert sock.recv(len(ESTABLISHED)) == ESTABLISHED
    return sock


def test_a_secret_goes_in_through_a_tunnel(caller, trusted):
    authority, certificate = trusted
    with http_mock(lambda handler, _: handler.reply(body=VALUE), tls=certificate) as mock:
        host = f"{HOST}:{mock.port}"
        secret = {"name": "TOKEN", "placeholder": PLACEHOLDER, "value": VALUE, "hosts": [host]}
        fields = {"network": network(host, names=NAMES), "secrets": [secret]}
        with bare_gateway(caller, authority.pem.read_bytes(), **fields) as gateway:
            said = gateway.curl("--oauth2-bearer", PLACEHOLDER, f"https://{host}/")
            foreign = gateway.curl("--oauth2-bearer", "another", f"https://{host}/")
            gateway.finish()
    assert said == "*" * len(VALUE) and "not this sandbox's placeholder" in foreign
    assert received(mock) == [f"Bearer {VALUE}"]
    assert {line["event"] for line in gateway.audit} == {"injection", "request", "connection"}


def test_each_plain_request_is_judged_by_its_url(caller):
    with http_mock() as mock:
        host, other = f"{HOST}:{mock.port}", f"{OTHER_HOST}:{mock.port}"
        rule = {"host": host, "paths": ["/", "/open/*"]}
        with bare_gateway(caller, network=network(rule, names=NAMES)) as gateway:
            urls = f"http://{host}/open/a?b=%2f", f"http://{other}/open/c", f"http://{host}/shut"
            said = gateway.curl("-d", "body", *urls)
            fronted = gateway.curl("-H", f"Host: {other}", f"http://{host}/open/d")
            bare = talk(gateway, f"GET http://{host}?e HTTP/1.1\r\nHost: {host}\r\n{LOGIN}\r\n")
            gateway.finish()
    assert said.startswith(f"okhutch: blocked {other}: no rule allows it. The operator can allow")
    assert "allows POST /shut" in said and "names another server" in fronted
    assert bare.endswith(b"ok") and targets(mock) == ["/open/a?b=%2f", "/?e"]
    assert mock.requests[0].body == b"body" and not any(received(mock, "Proxy-Authorization"))
    assert gateway.blocked[0]["cure"] == f"--allow {other}"


def test_a_second_request_cannot_ride_on_the_first(caller):
    with http_mock() as mock:
        host = f"{HOST}:{mock.port}"
        rest = f"HTTP/1.1\r\nHost: {host}\r\n{LOGIN}\r\n"
        with bare_gateway(caller, network=network(host, names=NAMES)) as gateway:
            answer = talk(gateway, f"GET http://{host}/a {rest}GET http://{OTHER_HOST}/b {rest}")
    assert targets(mock) == ["/a"]
    assert answer.count(b"HTTP/1.1") == 1 and b"Connection: close" in answer


def test_the_name_in_tls_must_be_that_of_the_tunnel(caller, trusted):
    authority, certificate = trusted
    context = ssl.create_default_context(cafile=authority.pem)
    with tcp_mock(greet, tls=certificate) as mock:
        host = f"{HOST}:{mock.port}"
        # For a narrowed host, the gateway waits for the first words however slow they are.
        rules = network({"host": host, "methods": ["GET"]}, names=NAMES)
        with bare_gateway(caller, network=rules) as gateway:
            with pytest.raises(ssl.SSLError, match="ACCESS_DENIED"), tunnel(gateway, host) as sock:
                context.wrap_socket(sock, server_hostname=OTHER_HOST)
            assert mock.connections == 0
            gateway.configure(network=network(host, names=NAMES))
            with context.wrap_socket(tunnel(gateway, host), server_hostname=HOST) as sock:
                assert sock.recv(99) == b"hello\n"


@pytest.mark.parametrize(
    "login",
    [
        "",
        f"Proxy-Authorization: {basic('hutch', 'guessed')}\r\n",
        f"Proxy-Authorization: {basic(PROXY_TOKEN, '')}\r\n",
        f"Proxy-Authorization: Basic {base64.b64encode(PROXY_TOKEN.encode()).decode()}\r\n",
        f"Authorization: {basic('hutch', PROXY_TOKEN)}\r\n",
    ],
)
def test_a_stranger_gets_nowhere(caller, login):
    with tcp_mock(greet) as mock:
        host = f"{HOST}:{mock.port}"
        with bare_gateway(caller, network=network(host, names=NAMES)) as gateway:
            assert talk(gateway, asking_for(host, login)).startswith(b"HTTP/1.1 407")
            plain = f"GET http://{host}/ HTTP/1.1\r\nHost: {host}\r\n{login}\r\n"
            assert talk(gateway, plain).startswith(b"HTTP/1.1 407") and mock.connections == 0
            assert talk(gateway, asking_for(host)) == ESTABLISHED + b"hello\n"
            gateway.finish()
    assert gateway.blocked == [] and len(gateway.audit) == 1


def test_localhost_is_reached_only_on_a_host_port(caller):
    with http_mock() as opened, http_mock() as closed:
        rules = network("public:*", host_ports=[opened.port])
        with bare_gateway(caller, network=rules) as gateway:
            for host in "localhost", "127.0.0.1", "[::1]":
                for flags in [], ["--proxytunnel"]:
                    assert gateway.curl(*flags, f"http://{host}:{opened.port}/") == "ok"
                    assert gateway.curl(*flags, f"http://{host}:{closed.port}/") != "ok"
            assert b"no --host-port" in talk(gateway, asking_for(f"localhost:{closed.port}"))
    assert closed.connections == 0


def test_what_is_not_a_proxy_s_request_is_turned_away(caller):
    lines = ["GET /", f"GET https://{HOST}/", f"GET http://me@{HOST}/", f"CONNECT {HOST}"]
    lines += [f"CONNECT {HOST}:0", "CONNECT 0x7f.1:80", "nonsense"]
    with bare_gateway(caller, network=network(HOST, names=NAMES)) as gateway:
        for line in lines:
            answer = talk(gateway, f"{line} HTTP/1.1\r\nHost: {HOST}\r\n{LOGIN}\r\n")
            assert answer.startswith(b"HTTP/1.1 400"), line


def test_a_unix_socket_serves_too_and_early_bytes_are_kept(caller):
    path = str(caller.folder / "proxy")
    with tcp_mock(echo) as mock, socket.socket(socket.AF_UNIX) as sock:
        host = f"{HOST}:{mock.port}"
        listener = socket.create_server(path, family=socket.AF_UNIX)
        with bare_gateway(caller, listener=listener, network=network(host, names=NAMES)):
            sock.connect(path)
            for byte in asking_for(host).encode()[:-1]:
                sock.send(bytes([byte]))
            sock.sendall(b"\nearly")
            assert sock.recv(len(ESTABLISHED) + 5, socket.MSG_WAITALL) == ESTABLISHED + b"early"


def test_new_rules_apply_and_a_cap_is_not_reset(caller):
    with tcp_mock(echo) as mock:
        host, other = f"{HOST}:{mock.port}", f"{OTHER_HOST}:{mock.port}"
        capped = {"host": host, "max-sent": 6}
        with bare_gateway(caller, network=network(capped, names=NAMES)) as gateway:
            assert talk(gateway, asking_for(other)).startswith(b"HTTP/1.1 403")
            with tunnel(gateway, host) as first:
                first.sendall(b"four")
                assert first.recv(9) == b"four"
                gateway.configure(network=network(other, capped, names=NAMES))
                with tunnel(gateway, other) as second:
                    second.sendall(b"allowed")
                    assert second.recv(9) == b"allowed"
                first.sendall(b"ok")
                assert first.recv(9) == b"ok"
                first.sendall(b"!")
                with pytest.raises(ConnectionResetError):
                    first.recv(9)
