"""The company proxy in the host's HTTPS_PROXY."""

import base64
import contextlib
import socket
import threading

import pytest
from injecting import VALUE, received
from mocks import http_mock
from networking import (
    OK,
    allowed,
    certified,
    guest,
    is_blocked,
    mapped,
    resolver,
    targets,
    web,
)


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


def tunnelling_proxy():
    """Carries each CONNECT to that port of loopback, and keeps what the client sent in `heard`."""
    heard = []

    def copy(source, sink, log):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                log.append(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def carry(handler, seen):
        handler.close_connection = True
        with socket.create_connection(("127.0.0.1", seen.target.rpartition(":")[2])) as onward:
            handler.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            back = threading.Thread(target=copy, args=(onward, handler.connection, []))
            back.start()
            copy(handler.connection, onward, heard)
            back.join()

    return http_mock(carry), heard


def test_tls_goes_through_the_proxy_which_never_sees_a_secret(caller):
    tls, env = certified(caller, "wide.test", "api.test")
    tunnels, heard = tunnelling_proxy()
    with tunnels as proxy, http_mock(tls=tls) as mock:
        wide, api, wrong = (f"{name}.test:{mock.port}" for name in ("wide", "api", "wrong"))
        flags = [*allowed(wide), "--secret", f"TOKEN={api},{wrong}"]
        flags += mapped("api.test", "wrong.test")
        env |= {"HTTPS_PROXY": f"http://127.0.0.1:{proxy.port}", "TOKEN": VALUE}
        with guest(caller, *flags, env=env) as inside:
            bearer = "--oauth2-bearer", inside.eval("os.environ['TOKEN']")
            assert inside.curl(f"https://{wide}") == inside.curl(*bearer, f"https://{api}") == OK
            status, body = inside.curl(*bearer, f"https://{wrong}")
    assert status == 502 and "could not be verified" in body
    assert targets(proxy) == [wide, api, wrong]
    assert received(mock) == [None, f"Bearer {VALUE}"]
    assert heard and VALUE.encode() not in b"".join(heard)
