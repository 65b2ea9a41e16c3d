"""What the tests of `hutch serve` share."""

import contextlib
import http.client
import os
import socket
import uuid
from pathlib import Path

import guests
import harness
import pytest
from e2b import CommandExitException
from e2b_code_interpreter import Sandbox
from envd_wire import (  # noqa: F401
    ENVD_PORT,
    START,
    STREAM_TYPE,
    frame,
    start_request,
    stdout_of,
    unframe,
)
from guests import GuestProcess

MIB = 1 << 20
INTERPRETER_PORT = 49999

# For a test of the `server` fixture whose outcome does not depend on the user.
as_caller = pytest.mark.parametrize("shared_server", ["caller"], indirect=True, scope="module")


@pytest.fixture
def sandbox(server):
    with Sandbox.create() as created:
        yield created


def attempt(sandbox, command, **options):
    """The command's result, whatever its status."""
    try:
        return sandbox.commands.run(command, **options)
    except CommandExitException as failure:
        return failure


def output(sandbox, command, **options):
    return sandbox.commands.run(command, **options).stdout.strip()


def value(sandbox, code, **options):
    """The text of the last expression of a cell that must succeed."""
    execution = sandbox.run_code(code, **options)
    assert execution.error is None, execution.error
    return execution.text


def printed(sandbox, code, **options):
    execution = sandbox.run_code(code, **options)
    assert execution.error is None, execution.error
    return "".join(execution.logs.stdout)


def once_heard(ask, final=None):
    """About a killed sandbox. A replica that has yet to hear of that gives a 502 of its own."""

    def answer():
        given = ask()
        return None if harness.level.node and given[0] == 502 and given != final else given

    return harness.wait_until(answer, "every replica has heard of the kill")


def unique_name():
    return f"marker-{uuid.uuid4().hex}"


def command_lines():
    lines = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            lines[int(entry.name)] = os.fsdecode((entry / "cmdline").read_bytes()).split("\0")
    return lines


def named(name):
    """The live processes that were started with `exec -a NAME`: pids, or GuestProcesses."""
    if harness.level.has_kernel:
        return guests.named(name)
    return [pid for pid, argv in command_lines().items() if argv[0] == name]


def status_of(pid):
    return parse_status(Path(f"/proc/{pid}/status").read_text())


def parse_status(text):
    fields = (line.partition(":") for line in text.splitlines())
    return {name: " ".join(rest.split()) for name, _, rest in fields}


def is_alive(pid):
    if isinstance(pid, GuestProcess):
        return pid.is_alive()
    try:
        return status_of(pid)["State"][0] not in "ZX"
    except OSError:
        return False


def descendants(ancestor):
    """Maps pids to arguments, parents before their children."""
    lines, children = command_lines(), {}
    for pid in lines:
        with contextlib.suppress(OSError):
            children.setdefault(int(status_of(pid)["PPid"]), []).append(pid)
    found = list(children.get(ancestor, []))
    for pid in found:
        found += children.get(pid, [])
    return {pid: lines[pid] for pid in found}


def layers(hutch):
    """The folders that hold sandboxes' files, in every store."""
    found = hutch.state.glob("stores/*/sandboxes/*")
    return [path for path in found if not path.name.startswith("seed-")]


def access(server, sandbox, port=ENVD_PORT):
    """The headers that route a request to the sandbox, and let it in."""
    _, details = server.request("GET", f"/sandboxes/{sandbox.sandbox_id}")
    return {
        "E2b-Sandbox-Id": sandbox.sandbox_id,
        "E2b-Sandbox-Port": str(port),
        "X-Access-Token": details["envdAccessToken"],
    }


def protections(server, sandbox):
    return server.request("GET", f"/sandboxes/{sandbox.sandbox_id}")[1]["hutch"]


def encode_request(method, path, headers, body=b""):
    """Adds Host and Content-Length; a header set to None is left out."""
    headers = {"Host": "localhost", "Content-Length": len(body)} | headers
    lines = [f"{name}: {text}\r\n" for name, text in headers.items() if text is not None]
    return f"{method} {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body


class Wire:
    """A connection that sends whatever bytes it is given."""

    def __init__(self, server):
        self.socket = socket.create_connection((server.host, server.port), harness.patient(60))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.reader.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def head(self):
        status = int(self.reader.readline().split()[1])
        return status, http.client.parse_headers(self.reader)

    def chunks(self):
        while size := int(self.reader.readline(), 16):
            yield self.reader.read(size + 2)[:-2]
        self.reader.readline()

    def response(self):
        status, headers = self.head()
        if headers["Transfer-Encoding"] == "chunked":
            return status, b"".join(self.chunks())
        return status, self.reader.read(int(headers.get("Content-Length", 0)))
