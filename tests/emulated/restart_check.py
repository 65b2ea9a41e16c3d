"""The stages of a service's life, each run inside the emulated host as `restart_check.py STAGE`.

Each is given on stdin what the one before printed.
"""

import json
import sys
from pathlib import Path

from harness import Server, processes_with
from serve_check import Sandbox

MARKER = "outlasts-restarts"


class Service(Server):
    def __init__(self):
        self.key = Path("/var/lib/hutch/api-key").read_text().strip()
        self.host, self.port = "127.0.0.1", 7480

    def post(self, path, body=None):
        status, answer = self.request("POST", path, body or {})
        assert status in (200, 201, 204), answer
        return answer


def connect(service, name):
    return Sandbox(service, info=service.post(f"/v2/sandboxes/{name}/connect"))


def succeed(sandbox, script):
    stdout, end = sandbox.command(script, shell="sh")
    assert end["exitCode"] == 0, end
    return stdout


def start(service, _):
    service.post("/volumes", {"name": "kept"})
    mounts = [{"name": "kept", "path": "/volume"}]
    running = Sandbox(service, timeout=3000)
    paused = Sandbox(service, timeout=3000, templateID="tiny", volumeMounts=mounts)
    running.command(f"(exec -a {MARKER} sleep 3000) &> /dev/null &")
    succeed(paused, "sleep 3000 > /dev/null 2>&1 & echo $! > /tmp/pid")
    service.post(f"/sandboxes/{paused.id}/pause")
    return {"running": running.id, "paused": paused.id, "pids": processes_with(MARKER)}


def restarted(service, known):
    running, paused = connect(service, known["running"]), connect(service, known["paused"])
    assert processes_with(MARKER) == known["pids"] != []
    assert running.info["hutch"]["limits"]["memory"]["means"] == "cgroup v2"
    hog = "dd if=/dev/zero of=/dev/null bs=200M count=1"
    assert "memory limit (128M)" in running.command(hog)[1]["error"]
    succeed(paused, "kill -0 $(cat /tmp/pid)")

    # Nothing here syncs but hutch.
    succeed(running, "echo snapshot > file")
    service.post(f"/sandboxes/{running.id}/snapshots", {"name": "taken"})
    pausing = Sandbox(service, timeout=3000, templateID="tiny", autoPause=True)
    succeed(pausing, "echo earlier > /tmp/file")
    service.post(f"/sandboxes/{pausing.id}/pause")
    connect(service, pausing.id)
    succeed(paused, "echo layer > /tmp/file; echo volume > /volume/file")
    service.post(f"/sandboxes/{paused.id}/pause")
    return {**known, "pausing": pausing.id}


def rebooted(service, known):
    assert service.request("GET", f"/sandboxes/{known['running']}")[0] == 404
    paused = connect(service, known["paused"])
    assert succeed(paused, "cat /tmp/file /volume/file") == "layer\nvolume\n"
    pausing = connect(service, known["pausing"])
    assert succeed(pausing, "cat /tmp/file") == "earlier\n"
    restored, fresh = Sandbox(service, templateID="taken"), Sandbox(service, templateID="tiny")
    assert succeed(restored, "cat file") + succeed(fresh, "echo tiny") == "snapshot\ntiny\n"
    for sandbox in paused, pausing, restored, fresh:
        assert service.request("DELETE", f"/sandboxes/{sandbox.id}")[0] == 204


if __name__ == "__main__":
    stage = {each.__name__: each for each in (start, restarted, rebooted)}[sys.argv[1]]
    json.dump(stage(Service(), json.load(sys.stdin)), sys.stdout)
