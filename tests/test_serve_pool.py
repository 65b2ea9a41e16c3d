"""`hutch serve --pool`: a sandbox that was made ahead is as new as any, and as was asked for."""

import os
import re
import signal

import pytest
from e2b_code_interpreter import Sandbox
from harness import wait_until
from lasting import log_of
from levels import at_gvisor, on_one_host
from mocks import http_mock
from serving import attempt, descendants, layers, output, value
from tenancy import SHARED, Tenant
from tiny_images import amend_record, busybox, store, text

SIZE = 2
FLAG = f"--pool={SIZE}"


@pytest.fixture
def server(caller, point_sdk):
    with caller.serve(FLAG, "--allow=allowed.test:*", "--resolve=allowed.test=127.0.0.1") as served:
        yield point_sdk(served)


def spares(server, tenant="operator"):
    metrics = server.request("GET", "/metrics")[1].decode()
    return int(re.search(rf'^hutch_pool_sandboxes{{tenant="{tenant}"}} (\d+)', metrics, re.M)[1])


def stock(server, *arguments, code=None, **options):
    for _ in range(2):
        with Sandbox.create(*arguments, **options) as sandbox:
            if code:
                value(sandbox, code)
    wait_until(lambda: spares(server) == SIZE, "the pool is full")


def is_pooled(server, sandbox):
    return "out of the pool" in log_of(server, sandbox)


def take(server, *arguments, **options):
    wait_until(lambda: spares(server) == SIZE, "the pool is full")
    sandbox = Sandbox.create(*arguments, **options)
    assert is_pooled(server, sandbox)
    return sandbox


def pythons(sandbox):
    return output(sandbox, "cat /proc/[0-9]*/comm").split().count("python3")


@on_one_host
def test_spares_are_hidden_bounded_and_used_once(caller, server):
    stock(server, envs={"WORD": "kept"})
    assert server.request("GET", "/v2/sandboxes")[1] == []
    wait_until(lambda: len(layers(caller)) == SIZE, "only the spares have files")
    for spare in layers(caller):
        assert server.request("GET", f"/sandboxes/{spare.name}")[0] == 404

    ids = set()
    for turn in range(SIZE + 1):
        with take(server, envs={"WORD": "kept"}, metadata={"n": str(turn)}, timeout=900) as sandbox:
            info = sandbox.get_info()
            assert info.metadata == {"n": str(turn)}
            assert round((info.end_at - info.started_at).total_seconds()) == 900
            script = "echo $WORD $E2B_SANDBOX_ID; ls /tmp | grep used; touch /tmp/used"
            assert output(sandbox, script) == f"kept {sandbox.sandbox_id}"
            ids.add(sandbox.sandbox_id)
    assert len(ids) == SIZE + 1
    wait_until(lambda: spares(server) == len(layers(caller)) == SIZE, "the pool is as it was")


def test_without_the_flag_nothing_is_made_ahead(caller, point_sdk):
    with caller.serve() as server:
        point_sdk(server)
        made = [Sandbox.create() for _ in range(4)]
        assert not any(is_pooled(server, sandbox) for sandbox in made)
        assert len(layers(caller)) == len(made)


@pytest.mark.parametrize(
    "options",
    [
        {"envs": {"OWN": "1"}},
        {"metadata": {"hutch.memory": "128M"}},
        {"allow_internet_access": False},
        {"network": {"deny_out": ["192.0.2.0/24"]}},
        {"template": "host"},
    ],
    ids=str,
)
def test_a_create_that_differs_gets_no_spare(server, options):
    stock(server)
    assert not is_pooled(server, Sandbox.create(**options))
    assert is_pooled(server, Sandbox.create())


@at_gvisor
def test_a_stronger_level_gets_no_weaker_spare(caller, point_sdk):
    with caller.serve(FLAG, "--isolation=process") as server:
        stock(point_sdk(server))
        assert not is_pooled(server, Sandbox.create(metadata={"hutch.isolation": "gvisor"}))
        assert is_pooled(server, Sandbox.create())


def test_a_spare_has_its_clients_rules_and_limits(server):
    options = {"allow_internet_access": False, "metadata": {"hutch.memory": "128M"}}
    stock(server, **options)
    narrow = take(server, **options)
    with http_mock(lambda handler, request: handler.reply(body="up")) as mock:
        fetch = f"curl -fs http://allowed.test:{mock.port}/"
        assert (attempt(narrow, fetch).stdout, mock.connections) == ("", 0)
        assert output(Sandbox.create(), fetch) == "up"
    assert "memory limit (128M)" in attempt(narrow, "head -c 300M /dev/zero | tail").error


def test_a_kind_that_is_in_demand_takes_the_place_of_another(server):
    stock(server)
    stock(server, envs={"OWN": "1"})
    take(server, envs={"OWN": "1"})
    take(server)


def test_tenants_have_their_own_and_are_held_to_their_quotas(caller, point_sdk):
    with caller.serve(FLAG, *SHARED) as server:
        stock(point_sdk(server))
        tenant = Tenant(caller, "other", "--max-running=3")
        made = [tenant.create() for _ in range(2)]
        assert spares(server) == SIZE
        wait_until(lambda: spares(server, "other") == SIZE, "it has its own")
        made.append(tenant.create())
        assert "out of the pool" in str(
            tenant.request(server, "GET", f"/sandboxes/{made[-1].sandbox_id}/logs")
        )
        assert tenant.request(server, "POST", "/sandboxes", {"templateID": "base"})[0] == 429


def test_a_rebuilt_template_gets_no_spare_of_the_old(caller, server):
    store(caller, "t", busybox(), {"/version": text("old")})
    stock(server, "t")
    assert output(take(server, "t"), "cat /version") == "old"
    store(caller, "t", busybox(), {"/version": text("new")})
    assert output(Sandbox.create("t"), "cat /version") == "new"


def test_a_start_command_never_runs_ahead(caller, server):
    store(caller, "t", busybox())
    amend_record(caller, "t", start_command="true")
    made = [Sandbox.create("t") for _ in range(4)]
    assert (spares(server), len(layers(caller))) == (0, len(made))


def test_spares_have_a_python_once_their_kind_has_run_a_cell(server):
    stock(server)
    assert pythons(take(server)) == 0
    for _ in range(SIZE + 1):
        value(take(server), "1")
    draws = set()
    for _ in range(SIZE):
        sandbox = take(server)
        assert pythons(sandbox) == 1
        first = sandbox.run_code("import os, random, sys; 'pandas' in sys.modules")
        assert (first.text, first.execution_count) == ("True", 1)
        assert value(sandbox, "os.environ['E2B_SANDBOX_ID']") == sandbox.sandbox_id
        draws.add(value(sandbox, "random.random()"))
    assert len(draws) == SIZE


def test_a_python_that_was_started_ahead_gives_way_to_what_is_installed_since(server):
    stock(server, code="1")
    sandbox = take(server)
    assert pythons(sandbox) == 1
    sandbox.files.write("pandas.py", "ORIGIN = 'own'")
    execution = sandbox.run_code("import pandas; pandas.ORIGIN")
    assert (execution.text, execution.logs.stderr) == ("own", [])


def test_no_python_is_started_cold_ahead(server):
    options = {"envs": {"PYTHONHASHSEED": "0"}}
    stock(server, code="1", **options)
    sandbox = take(server, **options)
    wait_until(lambda: pythons(sandbox) == 0, "the fork that did not fit has gone")
    assert value(sandbox, "import sys; sys.flags.hash_randomization") == "0"


def test_a_spare_that_has_died_is_not_given_out(server):
    stock(server)
    for pid, argv in descendants(server.process.pid).items():
        if "hutch-agent" in argv[0]:
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: spares(server) == 0, "they are missed")
    assert output(Sandbox.create(), "echo up") == "up"
    take(server)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_taken_spare_outlives_the_server_and_the_others_do_not(caller, point_sdk, stop):
    with caller.serve(FLAG) as server:
        stock(point_sdk(server), code="1")
        sandbox = take(server)
        value(sandbox, "x = 7")
        server.process.send_signal(stop)
        server.process.wait()
    with caller.serve() as server:
        point_sdk(server)
        assert value(Sandbox.connect(sandbox.sandbox_id), "x") == "7"
        wait_until(lambda: len(layers(caller)) == 1, "the spares have gone")


@pytest.mark.parametrize("size", ["65", "-1", "some"])
def test_a_size_out_of_range_is_refused(caller, size):
    done = caller("serve", f"--pool={size}", "--", "true")
    assert (done.returncode, "up to 64" in done.stderr) == (125, True)
    assert caller("serve", "--pool=64", "--", "true").returncode == 0
