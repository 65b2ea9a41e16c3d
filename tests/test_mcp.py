"""`hutch mcp`, and its tools."""

import base64
import json
import re
import urllib.request
from pathlib import Path

import pytest
from conftest import fresh_hutch, require
from harness import wait_until
from mcp_clients import TOOLS, by_lines, over_stdio, request, text_of, tool_call
from mocks import http_mock
from serving import layers, named, unique_name
from test_serve_js import FOLDER, find_node


@pytest.fixture(scope="module")
def model(prefix, identities, workspace):
    with (
        fresh_hutch(prefix, identities, workspace, "caller") as hutch,
        over_stdio(hutch, "mcp", "--memory=400M") as session,
    ):
        yield session


@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
def test_a_client_of_either_era_gets_a_sandbox_that_ends_with_it(hutch, mode):
    name = unique_name()
    with over_stdio(hutch, "mcp", mode=mode) as session:
        assert [tool.name for tool in session.tools()] == TOOLS
        assert session.says("run_code", code="x = 6") == "[no output]"
        assert session.says("run_code", code="print('so', end=''); x * 7") == "so\n42"
        session.says("run_command", command=f"(exec -a {name} sleep 99) >log 2>&1 &")
        wait_until(lambda: named(name), "it sleeps")
    wait_until(lambda: not named(name) and not layers(hutch), "nothing is left")


def test_a_chart_comes_back_as_an_image(model):
    result = model.call("run_code", code="import matplotlib.pyplot as p; p.plot([1, 3]); p.show()")
    [image] = [part for part in result.content if part.type == "image"]
    assert (image.mime_type, base64.b64decode(image.data)[:4]) == ("image/png", b"\x89PNG")
    model.says("write_file", path="chart", content=image.data, encoding="base64")
    assert model.call("read_file", path="chart").content[0].data == image.data
    model.says("run_command", command="truncate -s -1 chart; echo GIF89a is a format >prose")
    assert "sound image" in model.refuses("read_file", path="chart")
    assert model.says("read_file", path="prose") == "GIF89a is a format\n"


def test_failures_say_what_went_wrong(model):
    assert "ZeroDivisionError: division by zero" in model.refuses("run_code", code="1 / 0")
    assert model.refuses("run_command", command="echo no >&2; exit 3") == "no\n\n[exit status 3]"
    assert "timeout of 1 s" in model.refuses("run_command", command="sleep 30", timeout=1)
    assert "timeout of 1 s" in model.refuses("run_code", code="while True: pass", timeout=1)
    assert model.says("run_code", code="1 + 1") == "2"
    assert "memory limit (400M)" in model.refuses("run_code", code="b'x' * (2 << 30)")
    assert "cobol" in model.refuses("run_code", code="", language="cobol")
    assert "absent" in model.refuses("read_file", path="absent")
    assert "`code` is required" in model.refuses("run_code")
    assert "from 1 to 65535" in model.refuses("expose_port", port=0)


@pytest.mark.parametrize("tool", ["run_command", "run_code"])
def test_long_output_is_cut_and_kept_in_a_file(model, tool):
    command = "seq 1000000"
    arguments = (
        {"command": command} if tool == "run_command" else {"code": command, "language": "bash"}
    )
    shown = model.says(tool, **arguments)
    assert shown.startswith("1\n2\n") and shown.endswith("\n1000000\n") and len(shown) < 17000
    [path] = re.findall(r"All of it is in the sandbox, as (\S+)", shown)
    assert model.says("run_command", command=f"{command} | cmp - {path} && echo same") == "same\n"
    assert len(model.says("run_command", command="head -c 16000 /dev/zero | tr '\\0' x")) == 16000


def test_files(model):
    content = "é" * 25000
    assert model.says("write_file", path="new/a b", content=content) == "Wrote /home/user/new/a b"
    first = model.call("read_file", path="new/a b").content
    assert "go on with `offset` 40000" in first[1].text
    assert first[0].text + model.says("read_file", path="new/a b", offset=40000) == content
    model.says("run_command", command="cd new; mkdir in; printf 'a\\0' >$'in/x\\ny'")
    assert model.says("list_files", path="new", depth=2).splitlines() == [
        "/home/user/new/a b\t50000",
        "/home/user/new/in/",
        "/home/user/new/in/x\\x0ay\t2",
    ]
    assert "not text" in model.refuses("read_file", path="new/in/x\ny")
    assert model.says("read_file", path="new/in/x\ny", encoding="base64") == "YQA="


def test_an_exposed_port_leads_inside_until_a_reset(model):
    model.says("run_command", command="echo hi >page; python3 -m http.server 8000 >log 2>&1 &")
    model.says("run_command", command="until curl -s localhost:8000; do sleep 0.1; done")
    url = model.says("expose_port", port=8000)
    assert url.startswith("http://127.0.0.1:") and model.says("expose_port", port=8000) == url
    assert urllib.request.urlopen(f"{url}page").read() == b"hi\n"
    model.says("reset")
    assert "No such file" in model.refuses("run_command", command="cat page")
    with pytest.raises(OSError):
        urllib.request.urlopen(f"{url}page")


def test_the_policy_is_the_operators_alone(caller):
    caller.write(caller.project / "given", "shown")
    names = [f"--resolve={name}.test=127.0.0.1" for name in ("yes", "no")]
    with http_mock() as mock:
        flags = *names, f"--secret=TOKEN=yes.test:{mock.port}", "--allow=none", "--ro=.:/given"
        with over_stdio(caller, "mcp", *flags, env={"TOKEN": "made-up-value"}) as session:
            told = session.client.instructions
            assert f"yes.test:{mock.port} only" in told and "/given" in told and "$TOKEN" in told
            assert session.says("read_file", path="/given/given") == "shown"
            assert "Read-only" in session.refuses("write_file", path="/given/given", content="")
            assert "made-up-value" not in told + session.says("run_command", command="env")
            fetch = f"curl -sf {{}}.test:{mock.port}"
            assert session.says("run_command", command=fetch.format("yes")) == "ok"
            session.refuses("run_command", command=fetch.format("no"))
            assert "no argument `allow`" in session.refuses("reset", allow="no.test")
        assert len(mock.requests) == 1


def test_the_operator_can_step_in_and_the_model_is_told(caller):
    with over_stdio(caller, "mcp") as session:
        session.says("write_file", path="note", content="from the model")
        [row] = json.loads(caller("ls", "--json").stdout)
        assert caller("exec", row["id"][:5], "--", "cat", "note").stdout == "from the model"
        caller("pause", row["id"])
        assert "has paused the sandbox" in session.refuses("list_files")
        caller("kill", row["id"])
        assert "earlier sandbox has ended" in session.says("list_files")


def test_a_cancelled_command_is_ended_and_not_answered(caller):
    name = unique_name()
    with by_lines(caller) as lines:
        lines.send(tool_call("slow", "run_command", command=f"exec -a {name} sleep 99"))
        wait_until(lambda: named(name), "it sleeps")
        lines.send(
            {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "slow"}}
        )
        wait_until(lambda: not named(name), "it has ended")
        assert lines.ask(request(2, "ping")) == {"jsonrpc": "2.0", "id": 2, "result": {}}


def test_bad_messages_are_answered_and_do_no_harm(caller):
    future = {"io.modelcontextprotocol/protocolVersion": "2999-01-01"}
    with by_lines(caller) as lines:
        for message, code in [
            ("{", -32700),
            ({"id": 1, "method": "ping"}, -32600),
            (request(1, "ping", padding="x" * (17 << 20)), -32600),
            (request(1, "resources/list"), -32601),
            (tool_call(1, "format_disk"), -32602),
            (request(1, "tools/list", _meta=future), -32022),
        ]:
            assert lines.ask(message)["error"]["code"] == code
        assert (
            lines.ask(request(1, "initialize", protocolVersion="1"))["result"]["protocolVersion"]
            == "2025-11-25"
        )
        assert not lines.ask(tool_call(1, "write_file", path="big", content="x" * (15 << 20)))[
            "result"
        ]["isError"]


def test_calls_are_answered_after_the_input_has_ended(caller):
    calls = [tool_call(n, "run_command", command=f"sleep 0.2; echo {n}") for n in range(20)]
    script = caller.write(
        caller.folder / "calls", "".join(json.dumps(call) + "\n" for call in calls)
    )
    with script.open() as stream:
        answers = list(map(json.loads, caller("mcp", stdin=stream).stdout.splitlines()))
    texts = {answer["id"]: answer["result"]["content"][0]["text"] for answer in answers}
    assert [texts[n] for n in range(16)] == [f"{n}\n" for n in range(16)]
    assert all("16 calls are under way" in texts[n] for n in range(16, 20))


def test_a_wall_that_cannot_be_built_is_told_to_the_model(caller):
    done = caller("mcp", "--template=absent", input=json.dumps(tool_call(1, "list_files")))
    result = json.loads(done.stdout)["result"]
    assert result["isError"] and "absent" in result["content"][0]["text"]


def test_the_typescript_clients(caller):
    with caller.serve() as server:
        script = [find_node(), FOLDER / "mcp.mjs", caller.program]
        caller.launcher, caller.program = script[:2], script[2]
        done = caller(env=server.env)
    assert (done.returncode, done.stdout.count("works")) == (0, 7), done.stdout + done.stderr


def test_someone_elses_server_is_confined_by_hutch_run(caller):
    modules, node = FOLDER / "node_modules", Path(find_node()).resolve()
    program = modules / "@modelcontextprotocol/server-filesystem/dist/index.js"
    require(program.exists(), "`npm ci` in tests/js")
    notes = caller.write(caller.folder / "notes/a.txt", "shown").parent
    private = caller.write(caller.home / "private.txt", "not shown")
    shown = f"--rw={notes}", f"--ro={modules}", f"--ro={node.parent.parent}"
    # It is told that it may touch all, so every refusal is hutch's.
    with over_stdio(caller, "run", *shown, "--", node, program, "/") as session:
        assert session.says("read_text_file", path=f"{notes}/a.txt") == "shown"
        session.says("write_file", path=f"{notes}/b.txt", content="new")
        assert "not shown" not in text_of(session.call("read_text_file", path=str(private)))
        session.refuses("write_file", path=f"{caller.project}/planted", content="")
    assert ((notes / "b.txt").read_text(), list(caller.project.iterdir())) == ("new", [])
