"""MCP through `hutch serve`."""

import contextlib
import json
import select
import signal

import pytest
from e2b import Sandbox
from harness import wait_until
from levels import at_every_level
from mcp_clients import over_http, request, tool_call
from serving import Wire, as_caller, encode_request
from tenancy import SHARED, Tenant, call

NEWEST = "2026-07-28"


def ids(server):
    return {row["sandboxID"] for row in server.request("GET", "/v2/sandboxes")[1]}


@as_caller
@at_every_level
def test_a_session_has_a_sandbox_that_ends_with_it(server):
    with over_http(server) as session:
        own = session.says("run_command", command="echo $E2B_SANDBOX_ID | tee id").strip()
        assert session.says("run_code", code="open('/home/user/id').read().strip()") == own
        assert "All of it is in the sandbox" in session.says("run_command", command="seq 9999")
        assert f"//8000-{own}." in session.says("expose_port", port=8000)
    wait_until(lambda: own not in ids(server), "it has ended")


def test_sessions_names_and_tenants_share_nothing_and_a_name_outlasts_the_server(caller):
    def visits(*where, **options):
        with over_http(*where, **options) as session:
            return int(session.says("run_command", command="echo >>visits; wc -l <visits"))

    with caller.serve(*SHARED) as server:
        other = Tenant(caller)
        with over_http(server) as open_meanwhile:
            open_meanwhile.says("run_command", command="echo >visits")
            assert visits(server) == 1
        assert [visits(server, "/mcp/a", mode=mode) for mode in ("legacy", NEWEST)] == [1, 2]
        assert (visits(server, "/mcp/b"), visits(server, "/mcp/a", other.key)) == (1, 1)
        server.end(signal.SIGTERM)
    with caller.serve(*SHARED) as server:
        assert visits(server, "/mcp/a") == 3


@as_caller
def test_a_session_needs_a_key_and_an_id_that_is_live(server):
    def post(message, **headers):
        sent = {"Authorization": f"Bearer {server.key}"} | headers
        return call(server, "POST", "/mcp", message, sent)

    session = {"Mcp-Session-Id": post(request(1, "initialize"))[2]["Mcp-Session-Id"]}
    ping = request(2, "ping")
    assert post(ping, **session)[0] == 200
    assert post(ping, **session, Authorization="Bearer e2b_wrong")[0] == 401
    assert post(ping, **session, Origin="http://page.test")[0] == 403
    assert post(ping)[0] == 400
    assert post(ping, **{"Mcp-Session-Id": '"}'})[0] == 404
    assert post(tool_call(3, "list_files", path="/usr"), **session)[1]["result"]["isError"] is False
    assert server.request("DELETE", "/mcp", headers=session)[0] == 204
    assert post(ping, **session)[0] == 404


@as_caller
@pytest.mark.parametrize("wrong", [None, "MCP-Protocol-Version", "Mcp-Method", "Mcp-Name"])
def test_headers_must_say_what_the_body_does(server, wrong):
    message = tool_call(1, "reset")
    message["params"]["_meta"] = {"io.modelcontextprotocol/protocolVersion": NEWEST}
    headers = {"MCP-Protocol-Version": NEWEST, "Mcp-Method": "tools/call", "Mcp-Name": "reset"}
    status, answer = server.request(
        "POST", "/mcp/a", message, headers | ({wrong: "x"} if wrong else {})
    )
    assert (status, answer.get("error", {}).get("code")) == (
        (400, -32020) if wrong else (200, None)
    )


@as_caller
def test_a_fork_is_the_users_and_never_the_models(server):
    with over_http(server) as session:
        own = session.says("run_command", command="echo $E2B_SANDBOX_ID | tee id").strip()
        with Sandbox.connect(own).fork()[0] as fork:
            session.says("reset")
            session.refuses("read_file", path="id")
            assert fork.files.read("id").strip() == own


@as_caller
def test_a_tenants_calls_hold_only_so_much(server):
    def start(stack, number):
        message = tool_call(number, "run_command", command="sleep 99")
        message["params"]["_meta"] = {"padding": "x" * (15 << 20)}
        headers = {"X-API-Key": server.key, "Content-Type": "application/json"}
        wire = stack.enter_context(Wire(server))
        wire.send(
            encode_request("POST", f"/mcp/{number % 2}", headers, json.dumps(message).encode())
        )
        return wire

    with contextlib.ExitStack() as stack:
        wires = {wire.socket: wire for wire in (start(stack, number) for number in range(18))}
        [answered] = select.select(list(wires), [], [], 60)[0]
        assert b"hold 256M" in wires[answered].response()[1]
