"""run_code(language="isolate")."""

import os

import e2b
import injecting
import pytest
from conftest import fresh_hutch, require
from e2b_code_interpreter import Sandbox
from injecting import HOST, OTHER_HOST, VALUE
from mocks import http_mock
from serving import output, value

pytestmark = pytest.mark.plain
trusted = injecting.trusted

ADD = "0061736d0100000001070160027f7f017f030201000707010361646400000a09010700200020016a0b"


def workerd_flags():
    """Gives `host` the workerd that the tests' set-up has fetched."""
    require(os.environ.get("HUTCH_TEST_WORKERD"), "workerd")
    folder = os.environ["HUTCH_TEST_WORKERD"]
    return [f"--ro={folder}:/opt/workerd", "--env=PATH=/opt/workerd:/usr/local/bin:/usr/bin:/bin"]


@pytest.fixture(scope="module")
def shared_server(prefix, identities, workspace, trusted):
    flags = [f"--resolve={name}=127.0.0.1" for name in (HOST, OTHER_HOST)]
    flags += [f"--allow={HOST}:*", f"--secret=TOKEN={HOST}:*", "--memory=500M", *workerd_flags()]
    env = {"SSL_CERT_FILE": str(trusted[0].pem), "TOKEN": VALUE}
    with (
        fresh_hutch(prefix, identities, workspace, "caller") as hutch,
        hutch.serve(*flags, env=env) as served,
    ):
        yield served


@pytest.fixture
def sandbox(server):
    with Sandbox.create(envs={"OF_SANDBOX": "1"}) as created:
        yield created


def call(sandbox, code, **options):
    return value(sandbox, code, language="isolate", **options)


def error_of(sandbox, code):
    return sandbox.run_code(code, language="isolate").error


def test_it_runs_javascript_typescript_and_webassembly(sandbox):
    binary = f"new Uint8Array({list(bytes.fromhex(ADD))})"
    cases = {
        "const a = 1\na + 1 // two": "2",
        "await new Promise(go => setTimeout(() => go('later é🙂'), 5))": "later é🙂",
        "if (true) return 3; 4": "3",
        "type N = number; const n: N = 5; n": "5",
        "const same = (x) => x; same<number>(6)": "6",
        f"(await WebAssembly.instantiate({binary})).instance.exports.add(3, 4)": "7",
        f"new WebAssembly.Instance(await WebAssembly.compile({binary})).exports.add(4, 4)": "8",
        "let nothing": None,
    }
    assert {code: call(sandbox, code) for code in cases} == cases
    code = "console.log('a', { b: 1 }); console.error('c'); ({ given: [env.A] })"
    execution = sandbox.run_code(code, language="isolate", envs={"A": "1"})
    assert (execution.logs.stdout, execution.logs.stderr) == (['a {"b":1}\n'], ["c\n"])
    assert execution.results[0].json == {"given": ["1"]}
    names = {
        "null.x": "TypeError",
        "(": "SyntaxError",
        "throw 'text'": "Error",
        "await new Promise(() => {})": "Error",
    }
    assert {code: error_of(sandbox, code).name for code in names} == names


def test_what_fails_beside_the_call_is_told(sandbox):
    code = """
console.assert(true, 'held'); console.assert(false, 'asserted')
Promise.reject('rejected')
setTimeout(() => { throw 'thrown' }, 1)
await scheduler.wait(50)
"""
    told = "".join(sandbox.run_code(code, language="isolate").logs.stderr).splitlines()
    assert sorted(told) == ["Assertion failed: asserted", "Uncaught rejected", "Uncaught thrown"]


def test_a_call_has_no_files_no_processes_and_nothing_of_the_last(sandbox):
    call(sandbox, "globalThis.left = 1; Array.prototype.left = 1", envs={"LEFT": "1"})
    assert call(sandbox, "[typeof left, typeof [].left, env]") == '["undefined","undefined",{}]'
    assert error_of(sandbox, "require('fs')").name == "ReferenceError"
    for module in "node:fs", "node:child_process":
        assert "No such module" in error_of(sandbox, f"await import('{module}')").value
    assert "no modules" in error_of(sandbox, "import fs from 'fs'").value


def test_fetch_obeys_the_policy_and_cannot_reach_the_sandbox(sandbox, trusted):
    def answer(handler, request):
        handler.reply(body=str(request.headers.get("Authorization") == VALUE))

    with http_mock(answer, tls=trusted[1]) as mock:
        code = "await (await fetch(env.URL, { headers: { Authorization: env.TOKEN } })).text()"
        envs = {"TOKEN": output(sandbox, "echo $TOKEN"), "URL": f"https://{HOST}:{mock.port}/"}
        assert call(sandbox, code, envs=envs) == "True"
        assert error_of(sandbox, f"await fetch('https://{OTHER_HOST}:{mock.port}/')")
        assert mock.connections == 1

    sandbox.commands.run("python3 -m http.server 8000", background=True)
    output(sandbox, "curl -fs --retry 60 --retry-connrefused --retry-delay 1 localhost:8000")
    for host in "localhost", "127.0.0.1", "0.0.0.0", "[::ffff:127.0.0.1]":
        assert error_of(sandbox, f"(await fetch('http://{host}:8000/')).status"), host


def test_a_runaway_is_stopped_and_the_next_call_works(sandbox):
    assert call(sandbox, "1") == "1"
    for endless in "for (;;);", "await scheduler.wait(600000)":
        with pytest.raises(e2b.TimeoutException):
            call(sandbox, endless, timeout=0.5)
        assert call(sandbox, "2", timeout=60) == "2"

    lingering = """
const { waitUntil } = await import('cloudflare:workers')
waitUntil(scheduler.wait(50).then(() => { for (;;); }))
"""
    before = output(sandbox, "pgrep -x workerd")
    call(sandbox, lingering)
    assert call(sandbox, "await scheduler.wait(100); 3", timeout=60) == "3"
    assert output(sandbox, "pgrep -x workerd") != before


@pytest.mark.slow
def test_a_call_that_takes_all_the_memory_fails_alone(sandbox):
    code = "const all = []; while (all.length < 100) all.push(new Uint8Array(1e7).fill(1))"
    assert "memory limit" in error_of(sandbox, code).value
    assert call(sandbox, "1") == "1"
