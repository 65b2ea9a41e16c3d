"""The landlock level shares the host's network, and must reach none of it but the gateway."""

# ruff: noqa: F811
import contextlib
import shutil
import socket
import subprocess

import mocks
import networking
import pytest
from conftest import require
from landlock import LEVEL, attempts, boxed, everywhere, needs_landlock, run_sh  # noqa: F401
from networking import FAR, NEAR, allowed, certified, mapped
from syscall_table import number_of
from walls import ATTEMPT, listening, was_reached

pytestmark = needs_landlock

CALL = """
def call(address, family=socket.AF_INET, kind=socket.SOCK_STREAM):
    socket.socket(family, kind).connect(address)
def serve(address, family=socket.AF_INET, backlog=8):
    sock = socket.socket(family)
    sock.bind(address)
    sock.listen(backlog)
    return sock
"""


@pytest.fixture
def curl():
    require(shutil.which("curl"), "curl")


@pytest.mark.usefixtures("curl")
def test_the_proxy_follows_the_policy(everywhere):
    with mocks.http_mock() as mock:
        port = mock.server_address[1]
        script = (
            f"for h in api other; do curl -so /dev/null -w '%{{http_code}} ' $h.test:{port}; done"
        )
        flags = [*allowed(f"api.test:{port}"), *mapped("other.test")]
        done, report = everywhere.reported(LEVEL, *flags, "--", "sh", "-c", script)
        assert done.stdout == "200 403 " and len(mock.requests) == 1
        assert [entry["host"] for entry in report["blocked_connections"]] == ["other.test"]
        # An empty list allows nothing.
        assert everywhere.sh(script, LEVEL, *mapped("api.test")).stdout == "403 403 "


@pytest.mark.usefixtures("curl")
def test_a_secret_is_injected_and_never_seen(boxed):
    certificate, trusting = certified(boxed, "api.test")
    with mocks.http_mock(tls=certificate) as mock:
        port = mock.server_address[1]
        script = f"""curl -sSf -H "Authorization: Bearer $TOKEN" https://api.test:{port}
            cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2> /dev/null | tr -cd '[:print:]'"""
        flags = ["--secret", f"TOKEN=api.test:{port}", *mapped("api.test")]
        said = run_sh(boxed, script, *flags, env=trusting | {"TOKEN": "canary-value"})
    assert said.startswith("ok") and "TOKEN=" in said and "canary-value" not in said
    assert mock.requests[0].headers["Authorization"] == "Bearer canary-value"


@pytest.mark.usefixtures("curl")
def test_the_proxy_is_closed_to_the_hosts_other_users(boxed):
    with mocks.http_mock() as mock:
        host = f"api.test:{mock.server_address[1]}"
        script = f"curl -so /dev/null -w %{{http_code}} -x ${{http_proxy#*@}} {host}"
        assert boxed.sh(script, LEVEL, *allowed(host)).stdout == "407"
        assert mock.requests == []


def test_the_hosts_ports_are_closed_unless_named(everywhere):
    with listening(("127.0.0.1", 0)) as closed, listening(("127.0.0.1", 0)) as opened:
        port, open_port = closed.getsockname()[1], opened.getsockname()[1]
        code = f"""{CALL}
for host in "127.0.0.1", "0.0.0.0":
    attempt(call, (host, {port}))
decoy = serve(("127.0.0.2", {port}))
attempt(call, ("127.0.0.1", {port}))
attempt(socket.socket().sendto, b"x", socket.MSG_FASTOPEN, ("127.0.0.1", {port}))
attempt(socket.socket().sendmsg, [b"x"], [], socket.MSG_FASTOPEN, ("127.0.0.1", {port}))
attempt(call, ("127.0.0.1", {open_port}))
"""
        flags = [LEVEL, "--host-port", open_port, "--", "python3", "-c"]
        done, report = everywhere.reported(*flags, ATTEMPT + code)
        assert done.stdout.split() == ["ECONNREFUSED"] * 3 + ["ENOTSUP"] * 2 + ["ok"]
        assert not was_reached(closed) and was_reached(opened)
    assert f"--host-port {port}" in done.stderr
    assert [entry["port"] for entry in report["blocked_connections"]] == [port]
    assert "--host-port" in report["protections"]["unenforced"][-1]


@pytest.mark.parametrize("table", ["netlink", "proc"])
def test_a_port_is_told_to_be_the_hosts_by_either_table(boxed, probes, table):
    if table == "proc":
        boxed.launcher = [probes / "without_call", number_of("sendto")]
    with contextlib.ExitStack() as stack:
        hosts = [stack.enter_context(listening(("0.0.0.0", 0)))]
        if socket.has_dualstack_ipv6():
            both = socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True)
            hosts.append(stack.enter_context(both))
        ports = [host.getsockname()[1] for host in hosts]
        code = f"""{CALL}
own = serve(("0.0.0.0", 0))
for port in own.getsockname()[1], *{ports}:
    attempt(call, ("127.0.0.1", port))
"""
        done, report = boxed.reported(LEVEL, "--", "python3", "-c", ATTEMPT + code)
        assert done.stdout.split() == ["ok"] + ["ECONNREFUSED"] * len(hosts)
        assert [entry["port"] for entry in report["blocked_connections"]] == ports
        assert not any(map(was_reached, hosts))


def test_a_hosts_port_cannot_be_shared_nor_a_connection_put_off(boxed):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as host:
        code = f"""
for address in {host.getsockname()!r}, ("127.0.0.1", 0):
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    attempt(sock.bind, address)
FASTOPEN_CONNECT, NO_OPERATION = 30, b"\\1" * 4
attempt(socket.socket().setsockopt, socket.IPPROTO_TCP, FASTOPEN_CONNECT, 1)
attempt(socket.socket().setsockopt, socket.IPPROTO_IP, socket.IP_OPTIONS, NO_OPERATION)
attempt(socket.socket().setsockopt, socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
"""
        assert attempts(boxed, code) == ["EADDRINUSE", "ok", "ENOTSUP", "EPERM", "ok"]


def test_only_tcp_and_connected_unix_sockets_can_be_made(boxed):
    code = """
from socket import *
MPTCP, SCTP = 262, 132
for made in (
    (AF_INET, SOCK_DGRAM), (AF_INET, SOCK_RAW, IPPROTO_TCP), (AF_INET, SOCK_SEQPACKET),
    (AF_INET, SOCK_STREAM, MPTCP), (AF_INET, SOCK_STREAM, SCTP), (AF_INET6, SOCK_STREAM),
    (AF_UNIX, SOCK_DGRAM), (AF_UNIX, SOCK_RAW), (AF_PACKET, SOCK_RAW),
):
    attempt(socket, *made)
attempt(socketpair, AF_UNIX, SOCK_DGRAM)
attempt(socketpair)
attempt(socket)
attempt(socket, AF_UNIX, SOCK_SEQPACKET)
"""
    said = attempts(boxed, code)
    assert "ok" not in said[:10] and said[10:] == ["ok"] * 3


def test_no_other_machine_is_reached_or_served(boxed):
    code = f"""{CALL}
attempt(call, ({FAR!r}, 8000))
server = serve(("0.0.0.0", 8001))
attempt(server.setsockopt, socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"")
print("listening", flush=True)
input()
"""
    command = ["run", LEVEL, "--", "python3", "-c", ATTEMPT + code]
    with networking.internet(8000) as (far,), listening(("0.0.0.0", 8002)):
        with boxed.start(*command, stdin=subprocess.PIPE) as process:
            said = [process.stdout.readline().strip() for _ in range(3)]
            assert said == ["ENETUNREACH", "EPERM", "listening"]
            # To its own address a host's packets arrive as if by that interface.
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection((NEAR, 8001), 10)
            socket.create_connection((NEAR, 8002), 10).close()
            socket.create_connection(("127.0.0.1", 8001), 10).close()
            assert "$https_proxy" in process.communicate("\n", timeout=30)[1]
        assert far.requests == []


def test_the_hosts_unix_sockets_are_closed_unless_shown_by_name(everywhere):
    hutch = everywhere
    paths = [hutch.home / "outside", hutch.project / "within", hutch.home / "shown"]
    abstract = f"\0{hutch.folder.name}"
    with (
        listening(paths[0]) as outside,
        listening(paths[1]) as within,
        listening(paths[2]) as shown,
        listening(abstract) as nameless,
    ):
        code = f"""{CALL}
os.symlink({str(paths[0])!r}, "link")
for address in {str(paths[0])!r}, "link", "within", {abstract!r}:
    attempt(call, address, socket.AF_UNIX)
# The host's socket, under the name of one that the guest is about to listen on.
own = socket.socket(socket.AF_UNIX)
own.bind("own")
os.rename("within", "own")
own.listen()
attempt(call, "own", socket.AF_UNIX)
attempt(call, {str(paths[2])!r}, socket.AF_UNIX)
"""
        said = attempts(hutch, code, "--rw", ".", "--ro", paths[2])
        assert said == ["EACCES"] * 2 + ["ECONNREFUSED"] * 3 + ["ok"]
        assert not was_reached(outside) and not was_reached(nameless) and was_reached(shown)
        assert not was_reached(within) or within.accept()[0].recv(1) == b""


def test_its_own_listeners_are_reached(everywhere):
    code = f"""{CALL}
import select
os.chdir(os.environ["TMPDIR"])
def talk(server, client):
    client.connect(server.getsockname())
    client.send(b"hello")
    print(server.accept()[0].recv(9).decode())
for address in "relative", f"\\0own-{{os.getpid()}}":
    talk(serve(address, socket.AF_UNIX), socket.socket(socket.AF_UNIX))

# A port that was only tried is free again, and a client keeps its options and its watchers.
with socket.socket() as trial:
    trial.bind(("127.0.0.1", 0))
    address = trial.getsockname()
server, client, watcher = serve(address), socket.socket(), select.epoll()
client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
watcher.register(client, select.EPOLLOUT)
talk(server, client)
print(client.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE), len(watcher.poll(10)))
attempt(client.connect, address)
bound = socket.socket()
bound.bind(("127.0.0.1", 0))
talk(server, bound)
server.close()
attempt(call, address)
"""
    said = attempts(everywhere, code)
    assert said == ["hello"] * 3 + ["1", "1", "EISCONN", "hello", "ECONNREFUSED"]


def test_a_full_backlog_makes_a_client_wait_and_nobody_else(boxed):
    code = f"""{CALL}
import threading, time
abstract = f"\\0own-{{os.getpid()}}"
for address, family in (("127.0.0.1", 0), socket.AF_INET), (abstract, socket.AF_UNIX):
    server = serve(address, family, backlog=0)
    call(server.getsockname(), family)
    late = threading.Thread(target=attempt, args=(call, server.getsockname(), family))
    late.start()
    time.sleep(0.1)
    attempt(os.chmod, os.environ["HOME"], 0o700)
    print(late.is_alive(), flush=True)
    server.accept()
    late.join()
"""
    assert attempts(boxed, code) == ["ok", "True", "ok"] * 2


@pytest.mark.usefixtures("curl")
def test_a_named_run_takes_a_second_command_and_a_new_host(everywhere):
    with mocks.http_mock() as mock:
        host = f"api.test:{mock.server_address[1]}"
        flags = [LEVEL, "--name", "live", *mapped("api.test")]
        command = ["run", *flags, "--", "sh", "-c", "echo $HOME; read line"]
        script = f"echo $HOME; ls {everywhere.home} || curl -so /dev/null -w %{{http_code}} {host}"
        with everywhere.start(*command, stdin=subprocess.PIPE) as process:
            home = process.stdout.readline()
            assert everywhere("exec", "live", "--", "sh", "-c", script).stdout == f"{home}403"
            assert everywhere("allow", "live", host).returncode == 0
            assert everywhere("exec", "live", "--", "sh", "-c", script).stdout == f"{home}200"
            process.communicate("\n", timeout=30)
