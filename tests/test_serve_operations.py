"""What an operator needs: metrics, probes, logs, a gentle stop, a config file, and OpenAPI."""

import json
import re
import shutil
import signal
import subprocess

import e2b
import jsonschema
import openapi_spec_validator
import pytest
from conftest import REPOSITORY, require
from e2b_code_interpreter import Sandbox
from harness import wait_until
from mcp_clients import request
from serving import attempt, output, protections
from tenancy import SHARED, Tenant, call

SPEC = json.loads((REPOSITORY / "schema/openapi.json").read_text())


def scrape(server, key):
    status, text, _ = call(server, "GET", "/metrics", None, {"Authorization": f"Bearer {key}"})
    assert status == 200
    require(shutil.which("promtool"), "promtool")
    subprocess.run(["promtool", "check", "metrics"], input=text, check=True)
    lines = (line.rpartition(" ") for line in text.decode().splitlines() if line[0] != "#")
    return {name: float(value) for name, _, value in lines}


def test_metrics_count_what_happens_and_a_tenant_sees_its_own(caller, point_sdk):
    with caller.serve("--isolation=process", "--template=host", "--allow=a.test") as server:
        point_sdk(server)
        tenant = Tenant(caller, "other")
        Sandbox.create().pause()
        attempt(tenant.create(), "curl b.test")
        blocked = 'hutch_network_blocked_total{tenant="other"}'
        wait_until(lambda: scrape(server, server.key)[blocked] > 0, "it is counted")
        figures = scrape(server, server.key)
        assert figures['hutch_sandboxes{tenant="operator",isolation="process",state="paused"}'] == 1
        assert figures['hutch_sandboxes{tenant="other",isolation="process",state="running"}'] == 1
        assert figures['hutch_sandbox_create_seconds_bucket{tenant="operator",le="60"}'] == 1
        assert figures["process_resident_memory_bytes"] > 1 << 20
        own = scrape(server, tenant.key)
        assert blocked in own and not [
            name for name in own if re.search("operator|process_|http", name)
        ]


def test_a_stop_lets_requests_finish_and_takes_no_more(caller, point_sdk):
    def probes():
        return [call(server, "GET", path, None, {})[0] for path in ("/healthz", "/readyz")]

    with caller.serve("--drain=60s") as server:
        point_sdk(server)
        sandbox = Sandbox.create()
        assert probes() == [200, 200]
        command = sandbox.commands.run("sleep 2; seq 300000", background=True)
        server.process.terminate()
        wait_until(lambda: probes() == [200, 503], "it is not ready")
        assert server.request("POST", "/sandboxes", {"templateID": "host"})[0] == 503
        assert command.wait().stdout.endswith("\n300000\n")
        assert server.process.wait(30) == 0


@pytest.mark.parametrize("drain", ["0.3s", "60s"])
def test_a_stop_waits_no_longer_than_its_time_or_a_second_signal(caller, point_sdk, drain):
    with caller.serve(f"--drain={drain}") as server:
        point_sdk(server)
        command = Sandbox.create().commands.run("sleep 100", background=True, timeout=0)
        server.process.terminate()
        if drain == "60s":
            server.process.send_signal(signal.SIGHUP)
        assert server.process.wait(30) == 0
        with pytest.raises(e2b.SandboxException, match="stopping"):
            command.wait()


def test_every_line_of_a_json_log_is_json(caller, point_sdk):
    noisy = "--secret-command=TOKEN=echo '\"stray' >&2; echo made-up", "--secret=TOKEN=a.test"
    with caller.serve("--log-format=json", *noisy) as server:
        point_sdk(server)
        with Sandbox.create() as sandbox:
            pass
    entries = [json.loads(line) for line in server.log.splitlines()]
    own = [entry["message"] for entry in entries if entry.get("sandbox") == sandbox.sandbox_id]
    assert own == ["created from the template code-interpreter-v1", "ended"]
    assert '"stray' in [entry["message"] for entry in entries] and all("time" in e for e in entries)


def test_a_config_file_has_the_flags_names_and_flags_win(caller, point_sdk):
    settings = {
        "listen": 1,
        "domain": "a.localhost",
        "max-starting": 9,
        "memory": "200M",
        "pids": 77,
        "env": {"A": "b"},
    }
    path = caller.write(caller.folder / "serve.json", "// mine\n" + json.dumps(settings))
    with caller.serve(f"--config={path}", "--memory=100M") as server:
        point_sdk(server)
        sandbox = Sandbox.create()
        limits = protections(server, sandbox)["limits"]
        assert (limits["memory"]["value"], limits["pids"]["value"]) == (100 << 20, 77)
        assert (output(sandbox, "echo $A"), server.env["E2B_DOMAIN"]) == (
            "b",
            f"a.localhost:{server.port}",
        )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{\n"lisen": 1}', 'line 2: unknown key "lisen"; did you mean "listen"'),
        ('{"listen": 0,\n\n"memroy": 1}', 'line 3: unknown key "memroy"; did you mean "memory"'),
        ('{"listen": [1]}', "takes one value"),
        ('{"log-format": "xml"}', "text or json"),
    ],
)
def test_a_mistake_in_a_config_file_is_named(caller, text, words):
    done = caller(
        "serve", "--config", caller.write(caller.folder / "serve.json", text), "--", "true"
    )
    assert (done.returncode, words in done.stderr) == (125, True), done.stderr


def test_openapi_lists_our_routes_and_no_others(build):
    openapi_spec_validator.validate(SPEC)
    program = build / "tests/list-routes"
    require(program.exists(), "a build with -DHUTCH_TESTS=ON")
    table = subprocess.check_output([program], text=True).replace("*", "?")
    ours = set(re.findall(r"^control (\w+) (/(?:hutch|mcp|metrics)\S*)", table, re.MULTILINE))
    listed = {
        (method.upper(), re.sub(r"{\w+}", "?", path))
        for path, item in SPEC["paths"].items()
        for method in item
    }
    assert listed == ours | {("GET", "/healthz"), ("GET", "/readyz")}


def test_answers_have_the_forms_that_openapi_gives(caller, point_sdk):
    def check(wanted, method, pattern, body=None, query="", **parts):
        status, answer = server.request(method, pattern.format(**parts) + query, body)
        assert status == wanted, answer
        responses = SPEC["paths"][pattern][method.lower()]["responses"]
        described = (
            responses[str(status)] if status < 300 else SPEC["components"]["responses"]["Error"]
        )
        if answer:
            schema = described["content"]["application/json"]["schema"]
            jsonschema.validate(answer, schema | {"components": SPEC["components"]})
        return answer

    with caller.serve(*SHARED, "--allow=a.test", "--manage-keys") as server:
        point_sdk(server)
        sandbox = Sandbox.create(allow_internet_access=False)
        attempt(sandbox, "curl a.test")
        one, which = "/hutch/v1/sandboxes/{sandboxID}", {"sandboxID": sandbox.sandbox_id}
        wait_until(lambda: check(200, "GET", f"{one}/events", **which)["network"], "it is noted")
        check(204, "POST", f"{one}/allow", {"host": "a.test"}, **which)
        assert (
            "beyond what"
            in check(400, "POST", f"{one}/allow", {"host": "b.test"}, **which)["message"]
        )
        assert check(200, "GET", "/hutch/v1/sandboxes", query="?limit=9&points=9")["running"] == 1
        check(400, "GET", "/hutch/v1/sandboxes", query="?points=60")
        check(200, "GET", "/hutch/v1/server")
        check(201, "POST", "/hutch/v1/login")
        check(201, "POST", "/hutch/v1/keys", {"tenant": "a"})
        check(400, "POST", "/hutch/v1/keys", {"quotas": {"policy": 1}})
        check(200, "PATCH", "/hutch/v1/tenants/{name}", {"quotas": {"max-cpus": 2}}, name="a")
        check(200, "GET", "/hutch/v1/keys")
        check(200, "DELETE", "/hutch/v1/keys/{id}", id="a")
        check(200, "POST", "/mcp", request(1, "initialize"))
