"""Who may ask, and what the server makes of bytes that no SDK would send."""

import contextlib
import json
import time
from pathlib import Path

import pytest
import serving
from e2b_code_interpreter import Sandbox
from harness import wait_until
from serving import MIB, START, STREAM_TYPE, Wire, access, as_caller, encode_request, frame, output

sandbox = serving.sandbox

JSON_TYPE = {"Content-Type": "application/json"}
BINARY_TYPE = {"Content-Type": "application/octet-stream"}
FORM_TYPE = {"Content-Type": "multipart/form-data; boundary=edge"}
CHUNKED = {"Content-Length": None, "Transfer-Encoding": "chunked"}
GET = b"GET /v2/sandboxes HTTP/1.1\r\nHost: localhost\r\nX-API-Key: KEY\r\n"
POST = GET.replace(b"GET", b"POST") + b"Content-Type: application/json\r\n"
END = b"--edge--\r\n"


def part(filename, data=b"data", name="file"):
    disposition = f'Content-Disposition: form-data; name="{name}"; filename="{filename}"'
    return f"--edge\r\n{disposition}\r\n\r\n".encode() + data + b"\r\n"


def chunked(*pieces):
    return b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in (*pieces, b""))


def exchange(server, request):
    with Wire(server) as wire:
        wire.send(request)
        return wire.response()


def peak_memory(server):
    return int(serving.status_of(server.process.pid)["VmHWM"].split()[0]) * 1024


@pytest.fixture
def lone_server(caller, point_sdk):
    """One whose memory and descriptors no other test has touched."""
    # ASan would otherwise keep what is freed.
    caller.env["ASAN_OPTIONS"] = "quarantine_size_mb=0"
    with caller.serve() as server:
        yield point_sdk(server)


def listed(server):
    status, sandboxes = server.request("GET", "/v2/sandboxes")
    assert status == 200
    return sandboxes


@as_caller
@pytest.mark.parametrize(
    ("headers", "status", "cause"),
    [
        ({"X-API-Key": None}, 401, "API key"),
        ({"X-API-Key": ""}, 401, "API key"),
        ({"X-API-Key": "e2b_"}, 401, "API key"),
        ({"X-API-Key": "e2b_" + "0" * 40}, 401, "API key"),
        ({"Origin": "https://page.invalid"}, 403, "web pages"),
        ({"Origin": "null"}, 403, "web pages"),
        ({"Origin": "http://localhost", "Upgrade": "websocket"}, 403, "web pages"),
        ({"Host": "rebound.invalid"}, 403, "Host header"),
        ({"Host": "localhost.rebound.invalid"}, 403, "Host header"),
        ({"Host": "127.0.0.1.rebound.invalid:80"}, 403, "Host header"),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415, "Content-Type"),
        ({"Content-Type": "text/plain"}, 415, "Content-Type"),
    ],
)
def test_what_a_web_page_could_send_creates_nothing(server, headers, status, cause):
    answer = server.request("POST", "/sandboxes", {"templateID": "base"}, headers)
    assert (answer[0], answer[1]["code"]) == (status, status)
    assert cause in answer[1]["message"]
    assert listed(server) == []


@as_caller
@pytest.mark.parametrize("host", ["localhost", "127.0.0.1:80", "[::1]:80", "a.hutch.localhost"])
def test_every_name_for_loopback_is_accepted(server, host):
    status, created = server.request("POST", "/sandboxes", {"templateID": "base"}, {"Host": host})
    assert status == 201
    assert Sandbox.kill(created["sandboxID"])


@as_caller
@pytest.mark.parametrize(
    ("method", "path", "body", "extra"),
    [
        ("GET", "/files?path=/etc/hostname", None, {}),
        ("POST", "/files?path=file", b"data", BINARY_TYPE),
        ("POST", START, serving.start_request("true"), STREAM_TYPE),
        ("POST", "/process.Process/List", {}, {}),
        ("POST", "/execute", {"code": "1"}, {"E2b-Sandbox-Port": "49999"}),
    ],
    ids=["download", "upload", "start", "list", "execute"],
)
def test_only_a_sandboxes_own_token_opens_it(server, sandbox, method, path, body, extra):
    headers = access(server, sandbox) | extra
    with Sandbox.create() as neighbour:
        others = access(server, neighbour)["X-Access-Token"]
        for token in None, "", others, server.key, headers["X-Access-Token"][:-1]:
            status, answer = server.request(method, path, body, headers | {"X-Access-Token": token})
            assert status == 401
            assert "access token" in answer["message"]
    page = headers | {"Origin": "null", "X-API-Key": None}
    assert server.request(method, path, body, page | {"X-Access-Token": None})[0] == 401
    assert server.request(method, path, body, page | {"Host": "rebound.invalid"})[0] == 403
    assert server.request(method, path, body, page)[0] == 200
    assert server.request(method, path, body, headers | {"X-API-Key": None})[0] == 200


@as_caller
def test_a_sandboxes_token_does_not_open_the_control_plane(server, sandbox):
    headers = access(server, sandbox) | {"X-API-Key": None}
    path, token = f"/sandboxes/{sandbox.sandbox_id}", headers["X-Access-Token"]
    assert server.request("DELETE", path, None, headers)[0] == 401
    keyed = headers | {"X-API-Key": server.key}
    assert server.request("GET", path, None, keyed)[0] == 200, "as older SDKs send it"
    assert server.request("GET", path, None, keyed | {"Host": sandbox.get_host(49983)})[0] == 501
    assert server.request("DELETE", path, None, {"X-API-Key": token})[0] == 401
    assert token not in json.dumps(listed(server))
    assert sandbox.is_running()


@as_caller
def test_an_unknown_route_or_port_is_named(server, sandbox):
    status, answer = server.request("PUT", "/v9/unheard-of")
    assert status == 501
    assert "PUT /v9/unheard-of" in answer["message"]
    assert server.request("GET", "/health", None, access(server, sandbox, 8000))[0] == 502
    assert server.request("GET", "/health", None, access(server, sandbox))[0] == 204


def head_of(server, method, path, headers):
    with Wire(server) as wire:
        wire.send(encode_request(method, path, headers))
        return wire.head()


@as_caller
def test_a_wrong_method_is_told_the_right_ones(server, sandbox):
    status, headers = head_of(server, "PUT", "/secrets/a", {"X-API-Key": server.key})
    assert (status, headers["Allow"]) == (405, "GET, POST, DELETE")
    status, answer = server.request("GET", START, None, access(server, sandbox))
    assert (status, answer["message"]) == (405, f"{START} takes POST, not GET")
    assert server.request("PUT", "/secrets/a", None, {"X-API-Key": None})[0] == 401
    assert server.request("GET", "/secrets/%zz")[0] == 400
    assert server.request("GET", "/secrets/%61")[1]["message"] == 'secret "a" does not exist'


@as_caller
def test_a_page_can_use_a_sandboxes_token_and_nothing_else(server, sandbox):
    page = {"Origin": "https://page.invalid"}
    asks = page | {"Access-Control-Request-Method": "POST"}
    for path in START, "/files", "/execute":
        status, headers = head_of(server, "OPTIONS", path, asks)
        assert (status, headers["Access-Control-Allow-Origin"]) == (204, "*")
        assert "Access-Control-Allow-Credentials" not in headers
        assert head_of(server, "OPTIONS", path, asks | {"Host": "rebound.invalid"})[0] == 403
    for method, path in ("OPTIONS", "/sandboxes"), ("OPTIONS", "/secrets"), ("GET", "/sandboxes"):
        status, headers = head_of(server, method, path, asks | {"X-API-Key": server.key})
        assert (status, headers["Access-Control-Allow-Origin"]) == (403, None)
    routed = access(server, sandbox)
    status, headers = head_of(server, "GET", "/health", routed | page)
    assert (status, headers["Access-Control-Allow-Origin"]) == (204, "*")
    assert head_of(server, "GET", "/health", routed | page | {"X-Access-Token": None})[0] == 401
    assert head_of(server, "GET", "/health", routed | {"X-Access-Token": None})[0] == 204


@as_caller
def test_a_stranger_does_not_keep_a_connection(server):
    for method, path, headers in [
        ("GET", "/sandboxes", {}),
        ("POST", START, STREAM_TYPE),
        ("GET", "/secrets/%zz", {}),
        ("OPTIONS", "/files", {"Origin": "null"}),
        ("GET", "/health", {"E2b-Sandbox-Id": "none"}),
        ("GET", "/", {"Host": "80-none.localhost"}),
    ]:
        assert head_of(server, method, path, headers)[1]["Connection"] == "close", (path, headers)
    status, headers = head_of(server, "GET", "/secrets/none", {"X-API-Key": server.key})
    assert (status, headers["Connection"]) == (404, None)


MALFORMED_HTTP = {
    "not-http": (b"\x16\x03\x01\x02\x00\x01\r\n\r\n", 400, "malformed HTTP request"),
    "bad-method": (b"FETCH / HTTP/1.1\r\nHost: localhost\r\n\r\n", 400, "method"),
    "old-version": (b"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n", 400, "HTTP/1.1"),
    "http2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400, "malformed HTTP request"),
    "proxy-target": (b"GET http://a/ HTTP/1.1\r\nHost: localhost\r\n\r\n", 400, "not a path"),
    "no-host": (b"GET / HTTP/1.1\r\n\r\n", 400, "no Host header"),
    "two-hosts": (GET + b"Host: localhost\r\n\r\n", 400, "Host header, or two"),
    "bare-lf": (GET + b"A: b\n\r\n", 400, "CR LF"),
    "folded": (GET + b"A: b\r\n c\r\n\r\n", 400, "folded"),
    "nul": (GET + b"A: \0\r\n\r\n", 400, "NUL"),
    "space-in-name": (GET + b"Content-Length : 0\r\n\r\n", 400, "header"),
    "many-headers": (GET + b"A: b\r\n" * 200 + b"\r\n", 400, "more than 100 headers"),
    "long-header": (GET + b"A: " + b"b" * MIB + b"\r\n\r\n", 431, "larger than 32K"),
    "negative-length": (POST + b"Content-Length: -1\r\n\r\n", 400, "Content-Length"),
    "huge-length": (POST + b"Content-Length: " + b"9" * 30 + b"\r\n\r\n", 400, "Content-Length"),
    "two-lengths": (POST + b"Content-Length: 2\r\nContent-Length: 2\r\n\r\n{}", 400, "Length"),
    "two-framings": (
        POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        400,
        "malformed HTTP request",
    ),
    "other-encoding": (POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n", 400, "encoding"),
    "bad-chunk": (POST + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400, "chunk size"),
    "endless-chunk": (POST + b"Transfer-Encoding: chunked\r\n\r\n" + b"0" * MIB, 400, "framing"),
}


@as_caller
@pytest.mark.parametrize("name", MALFORMED_HTTP)
def test_malformed_http_is_explained_and_ends_the_connection(server, name):
    request, status, cause = MALFORMED_HTTP[name]
    with Wire(server) as wire:
        wire.send(request.replace(b"KEY", server.key.encode()))
        answer = wire.response()
        assert wire.reader.read() == b""
    assert answer[0] == status
    assert cause in json.loads(answer[1])["message"]
    assert exchange(server, GET.replace(b"KEY", server.key.encode()) + b"\r\n") == (200, b"[]")


MALFORMED_JSON = {
    "cut-short": (b'{"templateID": "ba', "bad JSON at line 1"),
    "trailing": (b'{"templateID": "base"} x', "bad JSON"),
    "not-utf8": (b'{"templateID": "\xff"}', "bad JSON"),
    "repeated-key": (b'{"templateID": "base", "templateID": "base"}', "duplicate"),
    "deep": (b'{"a":' + b"[" * 3000, "depth"),
    "array": (b"[]", "must be an object"),
    "empty": (b"", "templateID is required"),
    "text-timeout": (b'{"templateID": "base", "timeout": "1"}', "timeout must be"),
    "negative-timeout": (b'{"templateID": "base", "timeout": -1}', "timeout must be"),
    "huge-timeout": (b'{"templateID": "base", "timeout": 9223372036854775807}', "timeout must be"),
    "negative-memory": (b'{"templateID": "base", "memoryMB": -1}', "memoryMB"),
    "no-memory": (b'{"templateID": "base", "memoryMB": 0}', "memoryMB"),
    "nul-variable": (b'{"templateID": "base", "envVars": {"A": "\\u0000"}}', "without NUL"),
    "list-metadata": (b'{"templateID": "base", "metadata": [1]}', "metadata"),
    "unknown-field": (b'{"templateID": "base", "privileged": true}', "`privileged`"),
}


@as_caller
@pytest.mark.parametrize("name", MALFORMED_JSON)
def test_malformed_json_is_explained_and_creates_nothing(server, name):
    body, cause = MALFORMED_JSON[name]
    status, answer = server.request("POST", "/sandboxes", body, JSON_TYPE)
    assert status == 400
    assert cause in answer["message"]
    assert listed(server) == []


@as_caller
@pytest.mark.parametrize("framing", [{}, CHUNKED], ids=["length", "chunked"])
def test_a_json_body_has_a_cap(server, sandbox, framing):
    def post(size):
        body = b'{"timeout": 300}'.ljust(size)
        path = f"/sandboxes/{sandbox.sandbox_id}/timeout"
        headers = {"X-API-Key": server.key} | JSON_TYPE | framing
        return exchange(
            server, encode_request("POST", path, headers, chunked(body) if framing else body)
        )

    assert post(MIB) == (204, b"")
    status, answer = post(MIB + 1)
    assert status == 413
    assert b"larger than 1M" in answer


@as_caller
def test_a_json_body_has_a_cap_on_its_values(server, sandbox):
    path = f"/sandboxes/{sandbox.sandbox_id}/timeout"
    status, answer = server.request("POST", path, {"timeout": 300, "extra": "0," * 200_000})
    assert (status, "extra" in answer["message"]) == (400, True)
    status, answer = server.request("POST", path, {"timeout": 300, "extra": [0] * 200_000})
    assert status == 413
    assert "values" in answer["message"]


TOUCH = serving.start_request("touch ran")
MALFORMED_FRAMES = {
    "short-head": (TOUCH[:3], "exactly one Connect frame"),
    "short-body": (TOUCH[:-1], "exactly one Connect frame"),
    "two-frames": (TOUCH * 2, "exactly one Connect frame"),
    "huge-length": (b"\0\xff\xff\xff\xff{}", "exactly one Connect frame"),
    "compressed": (b"\1" + TOUCH[1:], "compressed"),
    "oversized": (frame(b" " * 3 * MIB), "larger than 2M"),
    "not-json": (frame(b"\x0a\x04true"), "bad JSON"),
    "no-process": (frame({}), "process.cmd"),
    "text-args": (frame({"process": {"cmd": "touch", "args": "ran"}}), "process.args"),
    "nul-in-arg": (frame({"process": {"cmd": "touch", "args": ["ran\0"]}}), "NUL"),
    "long-arg": (frame({"process": {"cmd": "touch", "args": ["ran", "a" * MIB]}}), "too long"),
    "number-cwd": (frame({"process": {"cmd": "true", "cwd": 1}}), "cwd must be a string"),
}


@as_caller
def test_a_malformed_connect_frame_is_explained_and_runs_nothing(server, sandbox):
    headers = access(server, sandbox) | STREAM_TYPE
    for name, (body, cause) in MALFORMED_FRAMES.items():
        (end,) = serving.unframe(server.request("POST", START, body, headers)[1])
        assert end["error"]["code"] == "invalid_argument", name
        assert cause in end["error"]["message"], name
    assert output(sandbox, "ls") == ""
    server.request("POST", START, TOUCH, headers)
    assert output(sandbox, "ls") == "ran"


MALFORMED_UPLOADS = {
    "no-boundary": ("", {"Content-Type": "multipart/form-data"}, END, "needs a boundary"),
    "other-type": ("?path=a", {"Content-Type": "text/plain"}, b"", "Content-Type"),
    "no-path": ("", BINARY_TYPE, b"data", "needs a `path`"),
    "bad-escape": ("?path=%zz", BINARY_TYPE, b"data", "malformed"),
    "nul-in-path": ("?path=a%00b", BINARY_TYPE, b"data", "malformed"),
    "no-parts": ("", FORM_TYPE, b"x" * 100_000, "no boundary"),
    "cut-short": ("", FORM_TYPE, part("a"), "before its last boundary"),
    "endless-head": ("", FORM_TYPE, b"--edge\r\n" + b"x" * 100_000, "no proper head"),
    "other-field": ("", FORM_TYPE, part("a", name="other") + END, "named `file`"),
    "no-filename": ("", FORM_TYPE, part("") + END, "or a filename"),
    "two-for-one-path": ("?path=a", FORM_TYPE, part("a") + part("b") + END, "holds one file"),
}


@as_caller
def test_a_malformed_upload_is_explained(server, sandbox):
    headers = access(server, sandbox)
    for name, (query, media_type, body, cause) in MALFORMED_UPLOADS.items():
        status, answer = server.request("POST", f"/files{query}", body, headers | media_type)
        assert status == 400, name
        assert cause in answer["message"], name
    assert server.request("POST", "/files", part("a") + END, headers | FORM_TYPE)[0] == 200
    assert sandbox.files.read("a") == "data"


@as_caller
def test_pipelined_requests_are_answered_in_order(server, sandbox):
    headers = access(server, sandbox)
    requests = [
        encode_request("POST", "/files?path=a", headers | BINARY_TYPE, b"first"),
        encode_request("POST", START, headers | STREAM_TYPE, serving.start_request("tr f F <a >b")),
        encode_request("GET", "/files?path=absent", headers),
        encode_request("GET", "/files?path=b", headers),
    ]
    with Wire(server) as wire:
        wire.send(b"".join(requests))
        answers = [wire.response() for _ in requests]
    assert [status for status, _ in answers] == [200, 200, 404, 200]
    assert answers[-1][1] == b"First"


@as_caller
def test_the_body_of_a_refused_request_is_never_read_as_a_request(server, sandbox):
    key = {"X-API-Key": server.key}
    kill = encode_request("DELETE", f"/sandboxes/{sandbox.sandbox_id}", key)
    with Wire(server) as wire:
        wire.send(encode_request("POST", "/sandboxes", JSON_TYPE, kill))
        assert wire.response()[0] == 401
        assert wire.reader.read() == b""
    with Wire(server) as wire:
        wire.send(encode_request("POST", "/unheard-of", key, kill))
        assert wire.response()[0] == 501
        wire.send(encode_request("GET", f"/sandboxes/{sandbox.sandbox_id}", key))
        assert wire.response()[0] == 200
        wire.send(kill)
        assert wire.response()[0] == 204


@as_caller
def test_a_request_may_be_split_at_any_byte(server, sandbox):
    headers = access(server, sandbox)
    contents = {"a": b"one\r\n--edg", "b": b""}
    form = b"".join(part(name, data) for name, data in contents.items()) + END
    body = chunked(form[:70], form[70:])
    request = encode_request("POST", "/files", headers | FORM_TYPE | CHUNKED, body)
    splits = [(request[:at], request[at:]) for at in range(1, len(request))]
    with Wire(server) as wire:
        for pieces in *splits, [bytes([byte]) for byte in request]:
            for piece in pieces:
                wire.send(piece)
                time.sleep(0.0005)
            status, answer = wire.response()
            assert (status, [entry["name"] for entry in json.loads(answer)]) == (200, ["a", "b"])
            wire.send(encode_request("GET", "/files?path=a", headers))
            assert wire.response() == (200, contents["a"])


@as_caller
def test_a_client_that_expects_to_continue_is_told_whether_to(server, sandbox):
    headers = (
        access(server, sandbox) | BINARY_TYPE | {"Expect": "100-continue", "Content-Length": 4}
    )
    with Wire(server) as wire:
        wire.send(encode_request("POST", "/files?path=a", headers))
        assert wire.head()[0] == 100
        wire.send(b"data")
        assert wire.response()[0] == 200
        wire.send(encode_request("POST", "/files?path=a", headers | {"X-Access-Token": "wrong"}))
        assert wire.response()[0] == 401
    assert sandbox.files.read("a") == "data"


@as_caller
def test_a_sandbox_killed_during_an_upload_is_said_to_be_gone(server, sandbox):
    headers = access(server, sandbox) | BINARY_TYPE | {"Content-Length": MIB}
    with Wire(server) as wire:
        wire.send(encode_request("POST", "/files?path=a", headers, b"begun"))
        wait_until(lambda: serving.attempt(sandbox, "cat a").stdout == "begun", "it is under way")
        sandbox.kill()
        status, answer = wire.response()
    assert (status, json.loads(answer)["message"]) == (502, "The sandbox was not found")


def test_clients_that_stall_or_vanish_hold_up_nobody_and_leave_nothing(lone_server):
    def descriptors():
        return len(list(Path(f"/proc/{lone_server.process.pid}/fd").iterdir()))

    before = descriptors()
    headers = {"X-API-Key": lone_server.key} | JSON_TYPE
    request = encode_request("POST", "/sandboxes", headers, b'{"templateID": "base"}')
    with contextlib.ExitStack() as wires:
        for length in range(len(request)):
            wires.enter_context(Wire(lone_server)).send(request[:length])
        assert listed(lone_server) == []
        assert descriptors() > before
    wait_until(lambda: descriptors() <= before, "their descriptors are closed")


@pytest.mark.parametrize("source", ["command", "cell", "file"])
def test_a_stalled_reader_does_not_fill_the_servers_memory(lone_server, source):
    flood = "yes | head -c 48M"
    sandbox = Sandbox.create()
    sandbox.commands.run("truncate -s 48M large")
    envd = access(lone_server, sandbox)
    interpreter = access(lone_server, sandbox, serving.INTERPRETER_PORT) | JSON_TYPE
    cell = json.dumps({"code": f"import os; os.system('{flood}')"}).encode()
    requests = {
        "command": ("POST", START, envd | STREAM_TYPE, serving.start_request(flood)),
        "cell": ("POST", "/execute", interpreter, cell),
        "file": ("GET", "/files?path=large", envd),
    }
    before = peak_memory(lone_server)
    with Wire(lone_server) as wire:
        wire.send(encode_request(*requests[source]))
        assert wire.head()[0] == 200
        time.sleep(1)
        assert output(sandbox, "echo served") == "served"
        pieces = [wire.reader.read(48 * MIB)] if source == "file" else wire.chunks()
        assert sum(map(len, pieces)) >= 48 * MIB
    assert peak_memory(lone_server) - before < 16 * MIB


def test_an_upload_does_not_fill_the_servers_memory(lone_server):
    sandbox = Sandbox.create()
    before = peak_memory(lone_server)
    sandbox.files.write("large", bytes(64 * MIB))
    assert output(sandbox, "stat -c %s large") == str(64 * MIB)
    assert peak_memory(lone_server) - before < 16 * MIB


@as_caller
def test_a_secrets_fields_are_checked(server):
    secret = {"name": "Checked", "value": "made-up"}
    for more, cause in [
        ({"name": "sec_checked"}, "must not start with sec_"),
        ({"expires": 1}, "`expires`"),
        ({"randomizedPlaceholder": "yes"}, "true or false"),
    ]:
        status, answer = server.request("POST", "/secrets", secret | more)
        assert (status, cause in answer["message"]) == (400, True), answer
    assert server.request("POST", "/secrets", secret)[0] == 201
    assert server.request("POST", "/secrets/checked", secret)[0] == 400
    assert server.request("POST", "/secrets/CHECKED", {"value": "again"})[1]["currentVersion"] == 2
