"""The gateway with no sandbox: the test takes hutch's place, and is its client as a proxy."""

import contextlib
import json
import os
import socket
import subprocess

PROXY_TOKEN = "made-up-token"
PLACEHOLDER = "hutch_" + "0" * 32
CONTROL_FD = 3


def memory_file(contents):
    fd = os.memfd_create("roots")
    os.write(fd, contents)
    os.lseek(fd, 0, os.SEEK_SET)
    return fd


def network(*rules, names=(), host_ports=()):
    """The operator's rules as the gateway gets them. The names lead to loopback."""
    return {
        "allow": [[rule if isinstance(rule, dict) else {"host": rule}, None] for rule in rules],
        "resolve": [f"{name}=127.0.0.1" for name in names],
        "host-port": [str(port) for port in host_ports],
    }


class Gateway:
    def __init__(self, process, control, folder):
        self.process = process
        self.control = control
        self.folder = folder
        self.authority = folder / "gateway.pem"
        self.link = self.port = None

    def receive_trust(self):
        reply, fds, _, _ = socket.recv_fds(self.control, 65536, 1)
        assert reply, self.process.stderr.read()
        self.keystore = os.read(fds[0], 1 << 23)
        os.close(fds[0])
        self.authority.write_text(json.loads(reply)["certificate"])

    def configure(self, **fields):
        self.link.send(json.dumps({"id": "box", "proxy_token": PROXY_TOKEN, **fields}).encode())

    def attach(self, listener=None, **fields):
        """Hands over a listener, by default a new one at `port`."""
        self.link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.link.settimeout(30)
        self.configure(**fields)
        with theirs, listener or socket.create_server(("127.0.0.1", 0), backlog=2048) as listening:
            listening.setblocking(False)
            self.port = listening.getsockname()[1]
            socket.send_fds(self.control, [b"P"], [theirs.fileno(), listening.fileno()])

    @property
    def url(self):
        return f"http://hutch:{PROXY_TOKEN}@127.0.0.1:{self.port}"

    def curl(self, *args, proxy=None):
        command = ["curl", "-sS", "-m30", "--cacert", self.authority, "-x", proxy or self.url]
        done = subprocess.run([*command, *args], capture_output=True, text=True, check=False)
        return done.stdout + done.stderr

    def finish(self):
        """Ends the sandbox, and keeps what was said about it in `audit` and `blocked`."""
        self.link.shutdown(socket.SHUT_WR)
        self.audit, self.blocked = [], []
        while report := self.link.recv(1 << 18):
            kept = self.audit if report.startswith(b"A") else self.blocked
            kept.extend(map(json.loads, report[1:].splitlines()))


@contextlib.contextmanager
def started(hutch, roots=b"", wrapper=()):
    """A gateway that has been given its settings, and has yet to answer."""
    control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    control.settimeout(30)
    files = [memory_file(roots), memory_file(roots)]
    socket.send_fds(control, [json.dumps({"audit": True, "wants_trust": True}).encode()], files)
    for fd in files:
        os.close(fd)
    program = next(hutch.prefix.rglob("hutch-gateway"))
    command = ["/bin/sh", "-c", f'exec "$@" {CONTROL_FD}<&0', "sh", *wrapper, program]
    with theirs:
        process = subprocess.Popen(
            hutch.identity.wrap(command), stdin=theirs, stderr=subprocess.PIPE, text=True, env={}
        )
    gateway = Gateway(process, control, hutch.folder)
    with process, control:
        try:
            yield gateway
        finally:
            if gateway.link:
                gateway.link.close()
        control.close()
        gateway.stderr = process.communicate(timeout=30)[1]
        assert "Sanitizer" not in gateway.stderr, gateway.stderr


@contextlib.contextmanager
def bare_gateway(hutch, roots=b"", **fields):
    with started(hutch, roots) as gateway:
        gateway.receive_trust()
        gateway.attach(**fields)
        yield gateway
