"""`hutch key`, and how a running server follows it."""

import concurrent.futures
import json
import re
import signal
import stat

import e2b
import pytest
import serving
from e2b_code_interpreter import Sandbox
from harness import wait_until
from serving import START, STREAM_TYPE, Wire, encode_request, named, output, unique_name
from tenancy import SHARED, Tenant, write_policy

NO_KEY = {"X-API-Key": None}


def keys(hutch, *arguments):
    return json.loads(hutch("key", "ls", "--json", *arguments).stdout)


def status(server, key):
    return server.request("GET", "/v2/sandboxes", None, {"X-API-Key": key})[0]


def test_a_key_is_shown_once_and_stored_hashed(caller):
    done = caller("key", "create", "acme", "--label", "CI \x1b[2J", "--max-cpus=1.5")
    assert re.fullmatch(r"e2b_[0-9a-f]{40}\n", done.stdout)
    digits = done.stdout.strip().removeprefix("e2b_")
    (row,) = keys(caller)
    assert (row["tenant"], row["label"], row["readable"]) == ("acme", "CI \x1b[2J", False)
    assert (row["quotas"]["max-cpus"], row["quotas"]["max-memory"]) == (1.5, None)
    table = caller("key", "ls").stdout
    assert row["id"] in table
    assert "\x1b" not in table
    stored = caller.state / "keys/keys.json"
    assert stat.S_IMODE(stored.stat().st_mode) == 0o600
    assert digits not in done.stderr + table + json.dumps(row) + stored.read_text()


def test_keys_made_at_once_are_all_kept(caller):
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda _: Tenant(caller), range(8)))
    assert {row["id"] for row in keys(caller)} == {tenant.id for tenant in made}
    assert len({tenant.name for tenant in made}) == 8


def test_a_mistake_is_explained_and_changes_nothing(caller):
    tenant = Tenant(caller, "acme")
    caller.write(caller.project / "typo.json", '{\n"memry": "1G"}')
    caller.write(caller.project / "run.json", '{"scratch": true}')
    caller.write(caller.project / "gone.json", '{"ro": ["missing"]}')
    before = keys(caller)
    for arguments, cause in [
        ((), "create, set, ls or revoke"),
        (("create", "../up"), "not a tenant's name"),
        (("create", "a", "b"), "name one tenant"),
        (("create", "--memory=1G"), "unknown flag --memory"),
        (("create", "--label"), "needs a value"),
        (("create", "--max-running=-1"), "--max-running: '-1' is not a whole number"),
        (("create", "--max-memory=lots"), "--max-memory: 'lots' is not a size"),
        (("create", "--policy=absent.json"), "cannot read the policy file"),
        (("create", "--policy=typo.json"), 'line 2: unknown key "memry"'),
        (("create", "--policy=run.json"), "`hutch run` only"),
        (("set", "acme", "--max-running=1", "--policy=gone.json"), "cannot show"),
        (("create", "operator", "--policy=run.json"), "the server's own"),
        (("set", "acme"), "give --policy or a quota"),
        (("set", "nobody", "--max-running=1"), "no tenant 'nobody'"),
        (("revoke",), "name a key"),
        (("revoke", tenant.id, "key_00000000"), "nothing was revoked"),
    ]:
        done = caller("key", *arguments)
        assert (done.returncode, done.stdout) == (125, ""), arguments
        assert cause in done.stderr
    assert keys(caller) == before


def test_keys_work_and_stop_without_a_restart(caller, point_sdk):
    with caller.serve(*SHARED) as server:
        point_sdk(server)
        first, second, other = Tenant(caller, "acme"), Tenant(caller, "acme"), Tenant(caller)
        sandbox = first.create()
        assert second.listed(server) == [sandbox.sandbox_id]
        assert other.listed(server) == []
        assert caller("key", "revoke", first.id).returncode == 0
        assert (status(server, first.key), status(server, second.key)) == (401, 200)
        assert output(sandbox, "echo still") == "still"

        routed = {"E2b-Sandbox-Id": sandbox.sandbox_id, "X-Access-Token": token_of(server, second)}
        with Wire(server) as wire:
            body = serving.start_request("sleep 60")
            wire.send(encode_request("POST", START, routed | STREAM_TYPE, body))
            assert wire.head()[0] == 200
            assert caller("key", "revoke", second.key).returncode == 0
            last = serving.unframe(b"".join(wire.chunks()))[-1]
        assert "revoked" in last["error"]["message"]
        assert server.request("GET", "/files?path=/etc/hostname", None, routed | NO_KEY)[0] == 502
        assert (status(server, second.key), status(server, other.key)) == (401, 200)

        assert Tenant(caller, "acme").listed(server) == [sandbox.sandbox_id]
        assert server.request("GET", "/files?path=/etc/hostname", None, routed | NO_KEY)[0] == 200


def token_of(server, tenant):
    path = f"/sandboxes/{tenant.listed(server)[0]}"
    return tenant.request(server, "GET", path)[1]["envdAccessToken"]


def test_revoking_a_key_ends_its_request_that_is_under_way(caller):
    with caller.serve(*SHARED) as server, Wire(server) as wire:
        leaked, kept = Tenant(caller, "acme"), Tenant(caller, "acme")
        headers = {"X-API-Key": leaked.key, "Content-Type": "application/json"}
        request = encode_request("POST", "/sandboxes", headers, b'{"templateID": "base"}')
        wire.send(request[:-1])
        assert kept.listed(server) == []
        caller("key", "revoke", leaked.id)
        assert wire.response()[0] == 401
        wire.send(request[-1:])
        assert kept.listed(server) == []


def test_revoking_the_first_key_replaces_it(caller):
    with caller.serve() as server:
        (first,) = keys(caller)
        assert (first["tenant"], first["readable"]) == ("operator", True)
        spare = Tenant(caller, "operator")
        assert "hutch env" in caller("key", "revoke", first["id"]).stderr
        fresh = re.search(r"E2B_API_KEY='(\w+)'", caller("env").stdout)[1]
        assert [status(server, key) for key in (server.key, fresh, spare.key)] == [401, 200, 200]


def test_the_defaults_for_one_person_refuse_a_second_tenant(caller):
    with caller.serve() as server:
        done = caller("key", "create", "acme")
        assert (done.returncode, done.stdout) == (125, "")
        assert "--isolation and --allow" in done.stderr
        # As if the key had been made just as the server started.
        (caller.state / "stores/main/for-one").unlink()
        assert status(server, Tenant(caller, "acme").key) == 500
        assert "give the server --isolation and --allow" in server.log
    for flags in [], SHARED[:1], SHARED[1:]:
        done = caller("serve", "--listen=0", *flags)
        assert done.returncode == 125
        assert "second tenant, such as acme" in done.stderr
    assert caller("serve", "--", "true").returncode == 0
    caller("key", "revoke", "acme")
    with caller.serve() as server:
        assert status(server, server.key) == 200


def test_with_a_second_tenant_the_host_is_offered_only_if_named(caller, point_sdk):
    with caller.serve(*SHARED[:2]) as server:
        point_sdk(server)
        assert Sandbox.create().kill()
        plain, trusted = Tenant(caller), Tenant(caller, policy={"template": "host"})
        for key in server.key, plain.key:
            for template in "host", "base":
                with pytest.raises(e2b.SandboxException, match="--template host"):
                    Sandbox.create(template, api_key=key)
        assert trusted.create().kill()


def test_damaged_keys_let_no_tenant_in(caller):
    tenant, stored = Tenant(caller), caller.state / "keys/keys.json"
    whole = stored.read_text()
    with caller.serve(*SHARED) as server:
        assert status(server, tenant.key) == 200
        stored.write_text(whole[:-20])
        assert (status(server, tenant.key), status(server, server.key)) == (401, 200)
        assert "keys.json is damaged" in server.log
        stored.write_text(whole)
        assert status(server, tenant.key) == 200
    stored.write_text(whole.replace('"format":1', '"format":2'))
    for command in ("serve", "--listen=0", *SHARED), ("key", "create"):
        assert "newer hutch" in caller(*command).stderr


def test_a_tenant_that_cannot_be_served_harms_no_other_and_learns_no_cause(caller):
    policy = {"secret": ["UNSET_TOKEN=api.example.test"]}
    broken, sound = Tenant(caller, "broken", policy=policy), Tenant(caller)
    with caller.serve(*SHARED) as server:
        code, answer = broken.request(server, "GET", "/v2/sandboxes")
        assert (code, "UNSET_TOKEN" in answer["message"]) == (500, False)
        assert "the tenant broken: the secret UNSET_TOKEN" in server.log
        assert status(server, sound.key) == 200
        caller(
            "key", "set", "broken", "--policy", write_policy(caller, {"host-port": [server.port]})
        )
        assert status(server, broken.key) == 500
        assert "own API" in server.log
        caller("key", "set", "broken", "--policy=none")
        assert status(server, broken.key) == 200


def test_a_tenant_that_is_slow_to_open_holds_up_no_other_nor_a_revocation(caller):
    began, go = caller.project / "began", caller.project / "go"
    command = f"touch {began}; until [ -e {go} ]; do sleep 0.05; done; echo made-up"
    secret = {"name": "TOKEN", "hosts": ["api.example.test"], "command": command, "timeout": "90s"}
    slow = Tenant(caller, policy={"secret": [secret]})
    leaked = Tenant(caller, "operator")
    headers = {"X-API-Key": leaked.key, "Content-Type": "application/json"}
    with caller.serve(*SHARED) as server, Wire(server) as wire, Wire(server) as stolen:
        stolen.socket.settimeout(20)
        stolen.send(encode_request("POST", "/sandboxes", headers, b"{}")[:-1])
        wire.send(encode_request("GET", "/v2/sandboxes", {"X-API-Key": slow.key}))
        wait_until(began.exists, "its command runs")
        assert server.request("POST", "/sandboxes", {"templateID": "base"})[0] == 201
        caller("key", "revoke", leaked.id)
        try:
            assert stolen.response()[0] == 401
        finally:
            go.touch()
        assert wire.response() == (200, b"[]")


def test_a_new_policy_reaches_a_running_server(hutch, point_sdk):
    hutch.write(hutch.project / "data/file", "shown")
    tenant, name = Tenant(hutch, "acme", policy={"env": {"WHICH": "old"}}), unique_name()
    survey = "echo $WHICH $(cat /data/file)"
    with hutch.serve(*SHARED) as server:
        point_sdk(server)
        first, bystander = tenant.create(), Sandbox.create()
        first.commands.run(f"exec -a {name} sleep 60", background=True)
        pids = wait_until(lambda: named(name), "it starts")
        waiting = bystander.commands.run("read line; echo $line", background=True, stdin=True)
        path = write_policy(hutch, {"env": {"WHICH": "new"}, "ro": ["data:/data"]})
        assert output(tenant.create(), survey) == "old"
        assert hutch("key", "set", "acme", "--policy", path).returncode == 0
        second = tenant.create()
        assert output(second, survey) == "new shown"
        assert (first.is_running(), named(name)) == (True, pids)

        assert hutch("key", "set", "acme", "--policy=none").returncode == 0
        assert second.get_info().state == e2b.SandboxState.PAUSED
        assert output(second.connect(), survey) == ""
        assert (first.is_running(), named(name)) == (True, pids)
        bystander.commands.send_stdin(waiting.pid, "unbroken\n")
        assert waiting.wait().stdout == "unbroken\n"


def test_a_locked_out_tenants_sandboxes_are_still_adopted_and_expire(caller, point_sdk):
    tenant, name = Tenant(caller), unique_name()
    with caller.serve(*SHARED) as server:
        point_sdk(server)
        sandbox = tenant.create()
        sandbox.commands.run(f"exec -a {name} sleep 60", background=True)
        wait_until(lambda: named(name), "it starts")
        sandbox.set_timeout(2)
        server.end(signal.SIGKILL)
    caller("key", "revoke", tenant.name)
    with caller.serve(*SHARED):
        wait_until(lambda: not named(name) and not serving.layers(caller), "it has expired")
