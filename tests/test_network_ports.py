"""Ways between the host's loopback and the sandbox's: --publish and --host-port."""

import contextlib
import socket
import threading

import pytest
from mocks import http_mock, tcp_mock
from networking import allowed, echo, greet, guest, need_root

LISTENING = "0A"
SERVE = """
import threading

def answer(sock):
    with sock:
        sock.sendall(b"hello\\n")
        sock.sendall(b"".join(iter(lambda: sock.recv(65536), b"")).upper())

def serve(address, port):
    def accept():
        while True:
            threading.Thread(target=answer, args=listener.accept()[:1], daemon=True).start()

    listener = socket.create_server((address, port))
    threading.Thread(target=accept, daemon=True).start()
"""


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [sock.getsockname()[1] for sock in held]


def exchange(port, data=b"", address="127.0.0.1"):
    """What comes back after all of `data` is sent. Nothing, if the connection is turned away."""
    with (
        contextlib.suppress(ConnectionError),
        socket.create_connection((address, port), 30) as sock,
    ):
        greeting = sock.recv(6)
        if greeting:
            sock.sendall(data)
            sock.shutdown(socket.SHUT_WR)
            return greeting + b"".join(iter(lambda: sock.recv(65536), b""))
    return b""


def is_turned_away(inside, host, port):
    return inside.talk(host, port) == b"<reset>"


def test_only_a_published_port_is_reached_from_the_host(hutch):
    published, private = free_ports(2)
    with guest(hutch, f"--publish={published}") as inside:
        inside.do(SERVE)
        inside.do(f"serve('127.0.0.1', {published}); serve('0.0.0.0', {private})")
        assert exchange(published, b"in") == b"hello\nIN"
        assert exchange(private) == b""
        assert exchange(published, address="127.0.0.2") == b""
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", published))


@pytest.mark.parametrize("flags", [[], ["--allow=api.test"]])
def test_a_port_is_published_under_another_number(caller, flags):
    first, second = free_ports(2)
    data = b"abc" * 2_000_000
    with guest(caller, f"--publish={first}:8000", f"--publish={second}:8001", *flags) as inside:
        inside.do(SERVE)
        inside.do("serve('0.0.0.0', 8000)")
        assert exchange(first, data) == b"hello\n" + data.upper()
        assert exchange(8000) == exchange(second) == b""
        inside.do("serve('127.0.0.1', 8001)")
        assert exchange(second, b"now") == b"hello\nNOW"


def test_an_idle_visitor_does_not_hold_up_the_next(caller):
    (port,) = free_ports(1)
    with guest(caller, f"--publish={port}:8000") as inside:
        inside.do(SERVE)
        inside.do("serve('127.0.0.1', 8000)")
        idle = socket.create_connection(("127.0.0.1", port), 30)
        assert idle.recv(6) == b"hello\n"
        assert [exchange(port, b"x") for _ in range(20)] == [b"hello\nX"] * 20
    with idle, contextlib.suppress(ConnectionResetError):
        assert idle.recv(1) == b""


def test_publishing_opens_no_way_out(caller):
    (port,) = free_ports(1)
    with tcp_mock(greet) as mock, guest(caller, f"--publish={port}:8000") as inside:
        assert is_turned_away(inside, "127.0.0.1", mock.port)
        assert inside.get("api.test").startswith("gaierror")
    assert mock.connections == 0


def test_a_port_that_is_taken_stops_the_run_before_it_starts(caller):
    with tcp_mock(greet) as mock:
        done = caller.sh("echo ran", f"--publish={mock.port}:8000")
    assert (done.returncode, done.stdout) == (125, "")
    assert str(mock.port) in done.stderr and "in use" in done.stderr
    assert caller.sh("echo ran", f"--publish={mock.port}:8000").stdout == "ran\n"


def test_only_a_named_host_port_is_reached_from_inside(hutch):
    with (
        tcp_mock(greet) as named,
        tcp_mock(greet) as other,
        guest(hutch, f"--host-port={named.port}") as inside,
    ):
        assert inside.talk("localhost", named.port) == b"hello\n"
        assert inside.talk("127.0.0.1", named.port) == b"hello\n"
        assert is_turned_away(inside, "localhost", other.port)
        assert inside.get("api.test")[0] != 200
    assert (named.connections, other.connections) == (2, 0)


def test_curl_reaches_a_host_port_despite_a_company_proxy(caller):
    with http_mock() as mock, http_mock() as proxy:
        env = {"HTTPS_PROXY": f"http://127.0.0.1:{proxy.port}"}
        with guest(caller, f"--host-port={mock.port}", env=env) as inside:
            assert inside.curl(f"localhost:{mock.port}") == (200, "ok")
    assert proxy.connections == 0


def test_a_host_port_leaves_the_rest_of_loopback_to_the_sandbox(caller):
    with tcp_mock(echo) as named, tcp_mock(echo) as other:
        with guest(caller, f"--host-port={named.port}", *allowed("api.test")) as inside:
            inside.do(SERVE)
            inside.do(f"serve('127.0.0.1', {other.port})")
            assert inside.eval(f"connect('localhost', {other.port}).recv(6)") == b"hello\n"
        assert other.connections == 0


def test_a_host_port_passes_on_a_half_close(caller):
    ended = threading.Event()

    def count(sock):
        size = sum(map(len, iter(lambda: sock.recv(65536), b"")))
        ended.set()
        sock.sendall(b"%d" % size)

    with tcp_mock(count) as mock, guest(caller, f"--host-port={mock.port}") as inside:
        inside.do(f"sock = connect('localhost', {mock.port}); sock.sendall(bytes(3_000_000))")
        assert not ended.is_set()
        inside.do("sock.shutdown(socket.SHUT_WR)")
        assert inside.eval("drain(sock)") == b"3000000"


def test_a_host_port_with_no_listener_works_once_it_has_one(caller):
    (port,) = free_ports(1)
    with guest(caller, f"--host-port={port}") as inside:
        assert is_turned_away(inside, "localhost", port)
        with tcp_mock(greet, port=port):
            assert inside.talk("localhost", port) == b"hello\n"


def test_the_gateways_own_listener_leads_nowhere(caller):
    need_root()
    with guest(caller, "--allow=public:*") as inside:
        table = inside.eval("subprocess.getoutput('cat /proc/net/tcp*')")
        rows = [row.split() for row in table.splitlines()]
        ports = [int(row[1][-4:], 16) for row in rows if row[3] == LISTENING]
        assert ports
        for port in ports:
            with tcp_mock(greet, port=port) as twin:
                assert is_turned_away(inside, "127.0.0.1", port)
            assert twin.connections == 0


@pytest.mark.parametrize(
    "flag",
    ["--publish=0", "--publish=80:", "--publish=1:2:3", "--host-port=65536", "--host-port=a"],
)
def test_a_bad_port_is_explained(caller, flag):
    done = caller.sh("echo ran", flag)
    assert (done.returncode, done.stdout) == (125, "")
    assert flag.partition("=")[2] in done.stderr
