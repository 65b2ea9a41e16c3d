"""A tenant's quotas, and a host that is full."""

import contextlib
import resource
import select
import signal
from pathlib import Path

import pytest
from harness import wait_until
from serving import MIB, Wire, encode_request
from tenancy import SHARED, Tenant, post

BASE = {"templateID": "base"}


@pytest.fixture
def served(caller):
    with caller.serve(*SHARED, "--memory=256M", "--cpus=1") as server:
        yield server


def create(server, tenant, **fields):
    status, answer, _ = post(server, "/sandboxes", BASE | fields, tenant.key)
    assert status == 201, answer
    return f"/sandboxes/{answer['sandboxID']}"


def assert_refused(answer, status, cause):
    assert (answer[0], answer[1]["code"]) == (status, status), answer[1]
    assert cause in answer[1]["message"]
    (delay,) = answer[2].get_all("Retry-After")
    assert int(delay) > 0


def create_at_once(server, key, count):
    headers = {"X-API-Key": key, "Content-Type": "application/json"}
    request = encode_request("POST", "/sandboxes", headers, b'{"templateID": "base"}')
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(Wire(server)) for _ in range(count)]
        for wire in wires:
            wire.send(encode_request("GET", "/teams", headers))
            wire.response()
        # So that it finds them all waiting in one turn of its loop.
        server.process.send_signal(signal.SIGSTOP)
        for wire in wires:
            wire.send(request)
        server.process.send_signal(signal.SIGCONT)
        return sorted(wire.response()[0] for wire in wires)


@pytest.mark.parametrize("quota", ["--max-running=2", "--max-memory=600M", "--max-cpus=2.5"])
def test_a_quota_holds_against_a_burst_and_binds_one_tenant_alone(served, quota):
    tenant, other = Tenant(served.hutch, "acme", quota), Tenant(served.hutch)
    flag = quota.partition("=")[0]
    assert create_at_once(served, tenant.key, 6) == [201] * 2 + [429] * 4
    second_key = Tenant(served.hutch, "acme")
    assert_refused(post(served, "/sandboxes", BASE, second_key.key), 429, flag)
    create(served, other)
    tenant.request(served, "DELETE", f"/sandboxes/{tenant.listed(served)[0]}")
    create(served, tenant)
    served.hutch("key", "set", "acme", f"{flag}=none")
    create(served, tenant)


def test_a_sandbox_that_could_never_fit_is_not_told_to_retry(served):
    tenant = Tenant(served.hutch, "--max-memory=128M")
    status, answer, headers = post(served, "/sandboxes", BASE, tenant.key)
    assert (status, headers["Retry-After"]) == (400, None)
    assert "hutch.memory" in answer["message"]
    create(served, tenant, metadata={"hutch.memory": "128M"})


def test_pausing_resuming_and_forking_count(served):
    tenant = Tenant(served.hutch, "--max-running=1", "--max-paused=1")
    first = create(served, tenant)
    assert post(served, f"{first}/pause", {}, tenant.key)[0] == 204
    second = create(served, tenant)
    assert_refused(post(served, f"{second}/pause", {}, tenant.key), 429, "--max-paused")
    assert_refused(post(served, f"{first}/connect", {}, tenant.key), 429, "--max-running")
    assert "--max-running" in str(post(served, f"{second}/fork", {}, tenant.key)[1])
    assert len(tenant.listed(served)) == 2
    tenant.request(served, "DELETE", second)
    assert post(served, f"{first}/connect", {}, tenant.key)[0] == 201


def test_a_paused_sandbox_counts_for_the_memory_that_it_keeps(served):
    tenant = Tenant(served.hutch, "--max-memory=256M", "--max-cpus=1")
    assert post(served, f"{create(served, tenant)}/pause", {"memory": False}, tenant.key)[0] == 204
    frozen = create(served, tenant)
    assert post(served, f"{frozen}/pause", {}, tenant.key)[0] == 204
    assert_refused(post(served, "/sandboxes", BASE, tenant.key), 429, "--max-memory")
    assert post(served, f"{frozen}/connect", {}, tenant.key)[0] == 201


def test_resumes_at_once_cannot_overrun_a_quota(served):
    tenant, paths = Tenant(served.hutch, "--max-running=1"), []
    for memory in True, False, True, False:
        paths.append(create(served, tenant))
        assert post(served, f"{paths[-1]}/pause", {"memory": memory}, tenant.key)[0] == 204
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(Wire(served)) for _ in paths]
        for wire, path in zip(wires, reversed(paths), strict=True):
            wire.send(encode_request("POST", f"{path}/connect", {"X-API-Key": tenant.key}))
        assert sorted(wire.response()[0] for wire in wires) == [201, 429, 429, 429]


def test_snapshots_and_volumes_have_quotas(served):
    tenant = Tenant(served.hutch, "--max-snapshots=1", "--max-volumes=1")
    for path in f"{create(served, tenant)}/snapshots", "/volumes":
        assert post(served, path, {"name": "one"}, tenant.key)[0] == 201
        assert_refused(post(served, path, {"name": "two"}, tenant.key), 429, "quota")


def test_a_tenant_is_told_its_own_limits(served):
    tenant = Tenant(served.hutch, "acme", "--max-running=7", policy={"memory": "64M"})
    assert [team["teamID"] for team in tenant.request(served, "GET", "/teams")[1]] == ["acme"]
    limits = tenant.request(served, "GET", "/unstable/teams/acme/limits")[1]["limits"]
    assert (limits["concurrentSandboxes"], limits["maxRamMb"], limits["maxVcpu"]) == (7, 64, 1)


@pytest.mark.parametrize(("flag", "cause"), [("memory", "memory"), ("disk", "disk space")])
def test_a_full_host_refuses_to_create_or_resume_and_still_serves(caller, flag, cause):
    with caller.serve(f"--reserve-{flag}=1M") as server:
        path = f"/sandboxes/{post(server, '/sandboxes', BASE)[1]['sandboxID']}"
        assert post(server, f"{path}/pause", {})[0] == 204
    with caller.serve(f"--reserve-{flag}=100000T") as server:
        assert_refused(post(server, "/sandboxes", BASE), 503, f"short of {cause}")
        assert_refused(post(server, f"{path}/connect", {}), 503, f"short of {cause}")
        assert server.log.count("refusing sandboxes") == 1
        assert server.request("DELETE", path)[0] == 204


def test_creates_stop_before_the_descriptors_run_out(served):
    pid = served.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    highest = max(int(entry.name) for entry in Path(f"/proc/{pid}/fd").iterdir())
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (highest + 3, limits[1]))
    assert_refused(post(served, "/sandboxes", BASE), 503, "file descriptors")
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert post(served, "/sandboxes", BASE)[0] == 201


def begin_posting(server, wires, headers, length, path="/secrets"):
    """A request whose body has not come. Returns its connection, and the first status on it."""
    wire = wires.enter_context(Wire(server))
    waits = {"Content-Type": "application/json", "Content-Length": length, "Expect": "100-continue"}
    wire.send(encode_request("POST", path, headers | waits))
    return wire, wire.head()[0]


def test_a_tenant_leaves_connections_for_the_others(served):
    own = {"X-API-Key": served.key}
    resource.prlimit(served.process.pid, resource.RLIMIT_NOFILE, (600, 600))
    with contextlib.ExitStack() as wires:
        assert {begin_posting(served, wires, own, 2)[1] for _ in range(160)} == {100}
        other = Tenant(served.hutch)
        assert other.listed(served) == []
        assert_refused(post(served, "/sandboxes", BASE), 429, "requests under way")
    wait_until(lambda: served.request("GET", "/secrets")[0] == 200, "they have ended")


def test_the_bodies_that_a_tenant_has_on_their_way_have_a_cap(served):
    created = post(served, "/sandboxes", BASE)[1]
    routed = {"E2b-Sandbox-Id": created["sandboxID"], "X-Access-Token": created["envdAccessToken"]}
    path, other = "/process.Process/SendInput", Tenant(served.hutch)
    with contextlib.ExitStack() as wires:
        sockets = []
        for _ in range(18):
            wire, _ = begin_posting(served, wires, routed, 16 * MIB, path)
            wire.send(bytes(15 * MIB))
            sockets.append(wire.socket)
        (refused,) = select.select(sockets, [], [], 20)[0]
        assert b" 429 " in refused.recv(20)
        padded = b'{"name": "a", "value": "b"}'.ljust(MIB)
        sent = {"Content-Type": "application/json"}
        assert post(served, "/secrets", padded, other.key, sent)[0] == 201


def test_only_so_many_sandboxes_start_at_once(caller):
    with caller.serve("--max-starting=1") as server:
        statuses = create_at_once(server, server.key, 12)
        assert set(statuses) == {201, 429}
        assert post(server, "/sandboxes", BASE)[0] == 201
