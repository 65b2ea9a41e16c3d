"""MicroVMs on real KVM, without the SDKs. It is run inside the emulated host."""

import contextlib
import json
import os
import shutil
import time
from pathlib import Path

import harness
import pytest
from harness import cgroups_of, wait_until
from levels import SYSTEM_PATH, Level
from serve_check import Sandbox

VMM = os.environ["HUTCH_EXPECTED_VMM"]
# Firecracker is there only where it is expected, and nothing else says which to take.
PATH = SYSTEM_PATH + (":/opt/firecracker" if VMM == "firecracker" else "")
# It keeps what it is told in a variable. An interpreter would take minutes to start here.
DAEMON = """
    cd /tmp; mkfifo in out
    while read word < in; do all="$all $word"; echo $all > out; done > /dev/null 2>&1 &
"""
pytestmark = pytest.mark.timeout(1200)


@pytest.fixture
def user(caller, monkeypatch):
    monkeypatch.setattr(harness, "level", Level(patience=10))
    caller.env["HUTCH_GUEST_KERNEL"] = os.environ["HUTCH_GUEST_KERNEL"]
    caller.env["PATH"] = PATH
    return caller


def users_of_kvm():
    """The /proc folders of the processes that have a virtual CPU."""
    found = set()
    for link in Path("/proc").glob("[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if "kvm-vcpu" in os.readlink(link):
                found.add(link.parent.parent)
    return found


def assert_is_confined(vmm):
    status = dict(line.split(":", 1) for line in (vmm / "status").read_text().splitlines())
    assert (vmm / "exe").samefile(shutil.which(VMM, path=PATH))
    assert "0" not in status["Uid"].split()
    assert (int(status["CapEff"], 16), status["Seccomp"].strip()) == (0, "2")


def post(server, path):
    status, answer = server.request("POST", path, {})
    assert status in (200, 201, 204), (answer, server.log)
    return answer


def tell(sandbox, word):
    """Returns all that the sandbox's daemon has been told."""
    stdout, end = sandbox.command(f"echo {word} > /tmp/in; read all < /tmp/out; echo $all", "sh")
    assert end["exitCode"] == 0, end
    return stdout.split()


def test_memory_is_carried(user):
    """Through a boot, a seed, a fork of a restored guest, and a pause after that second save."""
    with user.serve("--isolation=microvm", "--memory=128M", "--cpus=1") as server:
        parent = Sandbox(server, timeout=3000)
        parent.command(DAEMON, "sh")
        assert tell(parent, "first") == ["first"]
        (vmm,) = users_of_kvm()
        assert_is_confined(vmm)

        (forked,) = post(server, f"/sandboxes/{parent.id}/fork")
        child = Sandbox(server, info=forked["sandbox"])
        assert tell(child, "child") == ["first", "child"]
        assert server.request("DELETE", f"/sandboxes/{child.id}")[0] == 204
        assert tell(parent, "parent") == ["first", "parent"]

        post(server, f"/sandboxes/{parent.id}/pause")
        wait_until(lambda: not users_of_kvm(), "the paused sandbox's VMM is gone")
        parent = Sandbox(server, info=post(server, f"/v2/sandboxes/{parent.id}/connect"))
        assert tell(parent, "resumed") == ["first", "parent", "resumed"]
        before = time.time()
        assert before - 5 < int(parent.command("date +%s", "sh")[0]) < time.time() + 5
    assert cgroups_of(server.process.pid) == []
    wait_until(lambda: not users_of_kvm(), "every VMM is gone")


def test_the_doctor_boots_a_guest(user):
    microvm = json.loads(user("doctor", "--json").stdout)["levels"]["microvm"]
    assert microvm["status"] == "available", microvm
    assert VMM in microvm["detail"]
