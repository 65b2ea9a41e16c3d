"""Processes under a kernel of their own, which the host's /proc does not show."""

import contextlib
import dataclasses
import shlex
from pathlib import Path

import harness
from envd_wire import ENVD_PORT, START, STREAM_TYPE, start_request, stdout_of, unframe


def hosts_processes(sandbox_id):
    """Those that run a sandbox, which all have its files mounted."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"/{sandbox_id}" in (entry / "mountinfo").read_text():
                found.append(int(entry.name))
    return found


def details_of(sandbox_id):
    status, details = harness.pointed.request("GET", f"/sandboxes/{sandbox_id}")
    return details if status == 200 else {"state": "gone"}


def ask(sandbox_id, script):
    """A script's output, or "" unless the sandbox runs. The SDK would prolong it, or resume it."""

    def answer():
        details = details_of(sandbox_id)
        if details["state"] != "running":
            return [{}]
        headers = STREAM_TYPE | {
            "E2b-Sandbox-Id": sandbox_id,
            "E2b-Sandbox-Port": str(ENVD_PORT),
            "X-Access-Token": details["envdAccessToken"],
        }
        request = start_request(script)
        status, body = harness.pointed.request("POST", START, request, headers)
        messages = unframe(body) if status == 200 else []
        return messages if messages[-1:] == [{}] else None

    return stdout_of(harness.wait_until(answer, f"it has run {script}")).decode()


@dataclasses.dataclass(order=True)
class GuestProcess:
    pid: int
    sandbox_id: str
    name: str
    last_ticks: int = dataclasses.field(default=0, compare=False)

    def stat(self):
        return ask(self.sandbox_id, f"cat /proc/{self.pid}/stat").rpartition(")")[2].split()

    def is_saved(self):
        details = details_of(self.sandbox_id)
        return (details["state"], details.get("pauseMode")) == ("paused", "full")

    def is_alive(self):
        if harness.pointed.process.poll() is not None:
            return bool(hosts_processes(self.sandbox_id))
        return self.is_saved() or self in named_in(self.sandbox_id, self.name)

    def is_frozen(self):
        if self.is_saved():
            return not hosts_processes(self.sandbox_id)
        return self.stat()[:1] == ["T"]

    def ticks(self):
        """While it is saved, the last that were seen."""
        self.last_ticks = sum(map(int, self.stat()[11:13])) or self.last_ticks
        return self.last_ticks

    def send_signal(self, number):
        assert ask(self.sandbox_id, f"kill -{int(number)} {self.pid} && echo sent") == "sent\n"


def named_in(sandbox_id, name):
    # With brackets, grep does not find itself.
    pattern = shlex.quote(f"[{name[0]}]{name[1:]}")
    paths = ask(sandbox_id, f"exec grep -lsazx {pattern} /proc/[0-9]*/cmdline").split()
    return [GuestProcess(int(path.split("/")[2]), sandbox_id, name) for path in paths]


def named(name):
    """In every running sandbox of the server that the SDKs point at."""
    _, running = harness.pointed.request("GET", "/sandboxes")
    return [found for each in running for found in named_in(each["sandboxID"], name)]
