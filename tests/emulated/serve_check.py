"""A short life of one served sandbox, without the SDKs. It is run inside the emulated host."""

import base64
import json
import os
import struct
from pathlib import Path

from harness import cgroups_of, processes_with, wait_until


class Sandbox:
    def __init__(self, server, info=None, **fields):
        """Creates one with these fields, unless `info` is of one that exists."""
        if not info:
            status, info = server.request("POST", "/sandboxes", {"templateID": "host"} | fields)
            assert status == 201, info
        self.server, self.info, self.id = server, info, info["sandboxID"]

    def post(self, port, path, body, headers=None):
        address = {
            "E2b-Sandbox-Id": self.info["sandboxID"],
            "E2b-Sandbox-Port": str(port),
            "X-Access-Token": self.info["envdAccessToken"],
        }
        status, reply = self.server.request("POST", path, body, address | (headers or {}))
        assert status == 200, reply
        return reply

    def command(self, script, shell="bash"):
        """Returns its stdout, and the event that says how it ended."""
        message = json.dumps({"process": {"cmd": shell, "args": ["-c", script]}}).encode()
        body = struct.pack(">BI", 0, len(message)) + message
        kind = {"Content-Type": "application/connect+json"}
        reply = self.post(49983, "/process.Process/Start", body, kind)
        stdout, end = b"", None
        while reply:
            stop = 5 + struct.unpack_from(">BI", reply)[1]
            event, reply = json.loads(reply[5:stop]).get("event", {}), reply[stop:]
            stdout += base64.b64decode(event.get("data", {}).get("stdout", ""))
            end = event.get("end", end)
        return stdout.decode(), end

    def cell(self, code):
        events = list(map(json.loads, self.post(49999, "/execute", {"code": code}).splitlines()))
        results = [event["text"] for event in events if event["type"] == "result"]
        assert len(results) == 1, events
        return results[0]


def process_in(namespace, inner_pid):
    """The host's /proc folder for a process that a sandbox knows by this number."""
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(folder / "ns/pid") == namespace:
                numbers = (folder / "status").read_text().partition("NSpid:")[2].splitlines()[0]
                if numbers.split()[-1] == inner_pid:
                    return folder
        except OSError:
            continue
    raise AssertionError(f"no process {inner_pid} in {namespace}")


def test_a_served_sandbox_is_limited_and_leaves_nothing(caller):
    means = os.environ["HUTCH_EXPECTED_MEANS"]
    marker = f"marker-{caller.folder.name}"
    with caller.serve("--memory=128M") as server:
        sandbox = Sandbox(server)
        assert sandbox.info["hutch"]["limits"]["memory"]["means"] == means

        hog = """python3 -ISc 'held = b"x" * (256 << 20); import time; time.sleep(30)'"""
        assert "memory limit (128M)" in sandbox.command(hog)[1]["error"]

        script = f"(exec -a {marker} sleep 300) &> /dev/null & readlink /proc/self/ns/pid"
        namespace, end = sandbox.command(script)
        assert end["exitCode"] == 0
        sleeper = wait_until(lambda: processes_with(marker), "the child runs")[0]

        kernel = process_in(namespace.strip(), sandbox.cell("import os; os.getpid()"))
        assert (kernel / "cmdline").read_text().endswith("\0warm\0numpy\0pandas\0"), server.log
        membership = (kernel / "cgroup").read_text()
        assert membership == Path(f"/proc/{sleeper}/cgroup").read_text()
        cgroup = Path("/sys/fs/cgroup" + membership.strip().removeprefix("0::"))
        if means == "cgroup v2":
            assert (cgroup / "memory.max").read_text() == f"{128 << 20}\n"

        assert server.request("DELETE", f"/sandboxes/{sandbox.info['sandboxID']}")[0] == 204
        assert processes_with(marker) == []
        assert not kernel.exists()
        if means == "cgroup v2":
            wait_until(lambda: not cgroup.exists(), "the sandbox's cgroup is gone")
    assert cgroups_of(server.process.pid) == []
    for program in "hutch-keeper", "hutch-agent", "/kernels/python":
        wait_until(lambda program=program: not processes_with(program), f"{program} is gone")
