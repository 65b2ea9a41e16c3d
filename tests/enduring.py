"""What the endurance tests share. `scripts/test --endure` runs their long forms."""

import collections
import contextlib
import dataclasses
import os
import re
import socket
import subprocess
from pathlib import Path

from harness import cgroups_of
from serving import (
    START,
    STREAM_TYPE,
    descendants,
    layers,
    start_request,
    status_of,
    stdout_of,
    unframe,
)

IS_LONG = os.environ.get("HUTCH_TEST_ENDURE") == "1"
SEED = int(os.environ.get("HUTCH_TEST_SEED", "1"))


def size(short, long):
    return long if IS_LONG else short


@dataclasses.dataclass
class Box:
    """A sandbox, without the SDK, which would take most of the time."""

    server: object
    id: str
    token: str

    @classmethod
    def of(cls, server, made):
        return cls(server, made["sandboxID"], made["envdAccessToken"])

    @classmethod
    def create(cls, server, **fields):
        body = {"templateID": "host", "timeout": 3000} | fields
        status, made = server.request("POST", "/sandboxes", body)
        assert status == 201, made
        return cls.of(server, made)

    @property
    def route(self):
        return {"E2b-Sandbox-Id": self.id, "X-Access-Token": self.token}

    def ask(self, action, **body):
        return self.server.request("POST", f"/sandboxes/{self.id}/{action}", body)

    def must(self, action, **body):
        status, answer = self.ask(action, **body)
        assert status < 300, answer
        return answer

    def try_to_run(self, script):
        return self.server.request("POST", START, start_request(script), self.route | STREAM_TYPE)

    def run(self, script):
        status, data = self.try_to_run(script)
        assert status == 200, data
        assert unframe(data)[-1] == {}, data
        return stdout_of(unframe(data)).decode().strip()

    def kill(self):
        status, answer = self.server.request("DELETE", f"/sandboxes/{self.id}")
        assert status == 204, answer


def hang_up_after(server, data):
    """Sends the bytes, and leaves without an answer."""
    with socket.create_connection((server.host, server.port)) as sock:
        sock.sendall(data)


def counts(server):
    """What the server and its helpers hold, by kind."""
    found = collections.Counter(layers=len(layers(server.hutch)))
    found["cgroups"] = sum(len(list(os.walk(each))) for each in cgroups_of(server.process.pid))
    for pid in server.process.pid, *descendants(server.process.pid):
        with contextlib.suppress(OSError):
            found[name := status_of(pid)["Name"]] += 1
            found[f"{name}: mounts"] += Path(f"/proc/{pid}/mountinfo").read_text().count("\n")
            for fd in Path(f"/proc/{pid}/fd").iterdir():
                kind = re.sub(r"\d+", "", os.readlink(fd).rpartition("/")[2])
                found[f"{name}: {kind}"] += 1
    return found


def memory_kib(server):
    pids = [server.process.pid, *descendants(server.process.pid)]
    return sum(int(status_of(pid).get("RssAnon", "0").split()[0]) for pid in pids)


def disk_kib(server):
    """Of the stores. The audit trail is beside them, and is bounded by its rotation."""
    return int(subprocess.check_output(["du", "-sk", server.hutch.state / "stores"]).split()[0])
