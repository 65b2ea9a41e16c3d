"""For the network's tests: a resolver, a pretend internet, and a guest that can be steered."""

import ast
import contextlib
import ctypes
import json
import os
import shutil
import socket
import socketserver
import struct
import subprocess
from pathlib import Path

import harness
import mocks
import pytest
from conftest import require

# Public in form only: they are given to a namespace that has no uplink.
NEAR, FAR, FAR_TOO = "11.0.0.1", "11.0.0.2", "11.0.0.3"
NEAR_6, FAR_6, FAR_6_TOO = "2a00:1::1", "2a00:1::2", "2a00:1::4"
TYPE_A = 1
MIB = 1 << 20
OK = (200, "ok")
RESET = b"<reset>"
CLOSE = "Connection: close\r\n"

GUEST = r"""
import hashlib, os, socket, ssl, subprocess, sys, time

def connect(host, port):
    sock = socket.create_connection((host, port), 30)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock

def secure(sock, name):
    context = ssl.create_default_context()
    context.check_hostname = False
    return context.wrap_socket(sock, server_hostname=name)

def drain(sock):
    data = b""
    try:
        while piece := sock.recv(65536):
            data += piece
    except ConnectionError:
        data += b"<reset>"
    return data

def talk(host, port, data=b""):
    "All that comes back until the other side closes."
    try:
        with connect(host, port) as sock:
            sock.sendall(data)
            return drain(sock)
    except ConnectionError:
        return b"<reset>"

def ask(sock, request):
    "The status and body of one response."
    sock.sendall(request)
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        byte = sock.recv(1)
        if not byte:
            raise EOFError
        head += byte
    size = int((head.lower().partition(b"content-length:")[2] or b"0").split()[0])
    body = b""
    while len(body) < size and (piece := sock.recv(size - len(body))):
        body += piece
    return int(head.split()[1]), body.decode(errors="replace")

def curl(*args):
    done = subprocess.run(["curl", "-sS", "-m30", "-w", "\n%{http_code}", *args],
                          capture_output=True, text=True)
    body, _, status = done.stdout.rpartition("\n")
    return int(status), body + done.stderr

def get(host, port=80):
    with connect(host, port) as sock:
        return ask(sock, f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())

for line in sys.stdin:
    code = eval(line)
    try:
        try:
            compiled = compile(code, "<test>", "eval")
        except SyntaxError:
            compiled = compile(code, "<test>", "exec")
        value = eval(compiled)
    except Exception as error:
        value = f"{type(error).__name__}: {error}"
    print(ascii(value), flush=True)
"""


class Guest:
    """A running sandbox. Once it has ended, it has `stderr` and `report`."""

    def __init__(self, process):
        self.process = process

    def eval(self, code):
        """The value of Python code inside, or its exception as text."""
        print(ascii(code), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return ast.literal_eval(line)

    def do(self, code):
        assert self.eval(code) is None

    def call(self, function, *args):
        return self.eval(f"{function}(*{args!r})")

    def get(self, *args):
        return self.call("get", *args)

    def reaches(self, host, port):
        """Away from the web's ports, a client that is slow to speak is refused without words."""
        answer = self.talk(host, port, request(host=host, headers="Connection: close\r\n"))
        assert answer.startswith((b"HTTP/1.1 200", b"HTTP/1.1 403", b"<reset>")), answer
        return answer.startswith(b"HTTP/1.1 200")

    def curl(self, *args):
        return self.call("curl", *args)

    def talk(self, *args):
        return self.call("talk", *args)

    @property
    def blocked(self):
        return self.report["blocked_connections"]

    def gateways(self):
        """The pids of this hutch's live gateways."""
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        children = {int(pid) for task in tasks for pid in (task / "children").read_text().split()}
        return sorted(children.intersection(harness.processes_with("hutch-gateway")))


@contextlib.contextmanager
def guest(hutch, *flags, env=None):
    report = hutch.folder / "report.json"
    command = ["run", "--report", report, *flags, "--", "/usr/bin/python3", "-IS", "-c", GUEST]
    with hutch.start(*command, env=env, stdin=subprocess.PIPE) as process:
        inside = Guest(process)
        assert inside.eval("1 + 1") == 2
        yield inside
        _, inside.stderr = process.communicate(timeout=60)
    assert process.returncode == 0 and "Sanitizer" not in inside.stderr, inside.stderr
    inside.report = json.loads(report.read_text())


def mapped(*names):
    """Flags that lead these names to the mocks on loopback, without allowing them."""
    return [f"--resolve={name}=127.0.0.1" for name in names]


def allowed(*hosts):
    """Flags that allow each NAME[:PORT], and lead it to the mocks on loopback."""
    names = (host.partition(":")[0] for host in hosts)
    return [f"--allow={host}" for host in hosts] + mapped(*names)


def rules(hutch, *allow):
    """Flags for a policy file with these rules."""
    path = hutch.write(hutch.folder / "policy.json", json.dumps({"allow": allow}))
    return ["--policy", path]


def request(target="/", host="api.test", method="GET", headers="", body=""):
    return f"{method} {target} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n{body}".encode("latin-1")


def is_blocked(answer, words="no rule allows it"):
    return answer[0] == 403 and words in answer[1]


def targets(mock):
    return [seen.target for seen in mock.requests]


def echo(sock):
    while data := sock.recv(65536):
        sock.sendall(data)


def greet(sock):
    sock.sendall(b"hello\n")


def need_root():
    if os.getuid() != 0:
        pytest.skip("only root has a mount namespace and devices of its own")


def need_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this kernel has no IPv6")


def web(*args, port=80, **options):
    """An HTTP mock on one of the web's own ports."""
    need_root()
    return mocks.http_mock(*args, port=port, **options)


class Question(socketserver.BaseRequestHandler):
    def handle(self):
        packet, sock = self.request
        labels, at = [], 12
        while size := packet[at]:
            labels.append(packet[at + 1 : at + 1 + size].decode())
            at += size + 1
        name, kind = ".".join(labels), int.from_bytes(packet[at + 1 : at + 3], "big")
        self.server.asked.add(name)
        known = self.server.names.get(name)
        addresses = known if known and kind == TYPE_A else []
        flags = 0x8180 if known else 0x8183
        reply = packet[:2] + struct.pack(">5H", flags, 1, len(addresses), 0, 0)
        reply += packet[12 : at + 5]
        for address in addresses:
            reply += struct.pack(">3HIH", 0xC00C, TYPE_A, 1, 0, 4) + socket.inet_aton(address)
        sock.sendto(reply, self.client_address)


@contextlib.contextmanager
def resolver(hutch, names):
    """The host's resolver. It answers from `names`, and adds each question to the set `asked`."""
    need_root()
    configuration = hutch.write(hutch.folder / "resolv.conf", "nameserver 127.0.0.1\nsearch .\n")
    with mocks.running(socketserver.UDPServer(("127.0.0.1", 53), Question)) as server:
        server.names, server.asked = names, set()
        subprocess.run(["mount", "--bind", configuration, "/etc/resolv.conf"], check=True)
        try:
            yield server
        finally:
            subprocess.run(["umount", "--lazy", "/etc/resolv.conf"], check=True)


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@contextlib.contextmanager
def in_new_namespace():
    """Moves this thread to a new network namespace for a while."""
    with open("/proc/thread-self/ns/net") as home:
        harness.unshare(harness.CLONE_NEWNET)
        try:
            yield
        finally:
            assert ctypes.CDLL(None).setns(home.fileno(), harness.CLONE_NEWNET) == 0


@contextlib.contextmanager
def internet(*ports, ipv6=False):
    """Another machine, at FAR and FAR_TOO, with an HTTP mock on each port. This one is NEAR.

    With `ipv6`, both have those addresses too.
    """
    need_root()
    require(shutil.which("ip"), "iproute2")

    def tell_address(handler, _):
        handler.reply(body=handler.connection.getsockname()[0])

    with contextlib.ExitStack() as stack, open("/proc/self/ns/net") as home:
        here = f"/proc/{os.getpid()}/fd/{home.fileno()}"
        with in_new_namespace():
            ip(
                f"link add far type veth peer name near netns {here}",
                f"address add {FAR}/29 dev far",
                f"address add {FAR_TOO}/29 dev far",
                "link set far up",
            )
            if ipv6:
                ip(*(f"address add {address}/64 dev far nodad" for address in (FAR_6, FAR_6_TOO)))
            anywhere = "::" if ipv6 else "0.0.0.0"
            servers = [
                stack.enter_context(mocks.http_mock(tell_address, address=anywhere, port=port))
                for port in ports
            ]
        stack.callback(ip, "link delete near")
        ip(f"address add {NEAR}/29 dev near", "link set near up")
        if ipv6:
            ip(f"address add {NEAR_6}/64 dev near nodad")
        yield servers


def certified(hutch, *names):
    """A certificate for these names, and the environment in which hutch trusts it."""
    authority = mocks.Authority(hutch.folder / "authority")
    return authority.issue(*names), {"SSL_CERT_FILE": str(authority.pem)}
