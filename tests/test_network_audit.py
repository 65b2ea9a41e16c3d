"""The audit trail of `hutch run`."""

import datetime
import json
import os
import stat

import pytest
from bare_gateway import bare_gateway, network
from harness import wait_until
from mocks import http_mock, tcp_mock
from networking import allowed, certified, echo, guest, mapped, request, rules, web

MIB = 1 << 20
OK = (200, "ok")


def read(path, event=None):
    lines = [json.loads(line) for line in path.read_text("ascii").splitlines()]
    return [line for line in lines if event in (None, line["event"])]


def fields(lines, *names):
    return [tuple(line.get(name) for name in names) for line in lines]


def test_lookups_connections_and_requests_each_get_a_line(hutch):
    path = hutch.folder / "audit.jsonl"
    with web(), guest(hutch, "--audit", path, "--allow=pypi", *mapped("pypi.org")) as inside:
        assert inside.curl("pypi.org/simple/?token=canary") == OK
        assert inside.curl("other.test")[0] == 403

    lines = read(path)
    assert len(set(fields(lines, "version", "sandbox"))) == 1
    assert lines[0]["version"] == 1 and lines[0]["sandbox"]
    when = datetime.datetime.fromisoformat(lines[0]["time"].replace("Z", "+00:00"))
    assert abs(datetime.datetime.now(datetime.timezone.utc) - when) < datetime.timedelta(minutes=10)

    lookups = fields(read(path, "lookup"), "host", "type", "allowed", "rule")
    assert {("pypi.org", 1, True, "pypi.org"), ("other.test", 1, False, None)} <= set(lookups)
    names = "host", "port", "allowed", "rule", "rule_from", "address", "reason"
    assert sorted(fields(read(path, "connection"), *names)) == [
        ("other.test", 80, False, None, None, None, "no rule allows it"),
        ("pypi.org", 80, True, "pypi.org", "preset pypi", "127.0.0.1", None),
    ]
    (line,) = read(path, "request")
    assert fields([line], "allowed", "method", "path", "status") == [(True, "GET", "/simple/", 200)]
    assert line["sent"] > 0 and line["received"] > 0
    assert "canary" not in path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_bytes_are_counted_exactly_also_if_the_sandbox_ends_first(caller):
    path = caller.folder / "audit.jsonl"

    def answer(sock):
        sock.makefile("rb").read(300_000)
        sock.sendall(bytes(700))
        echo(sock)

    with tcp_mock(answer) as mock:
        flags = ["--audit", path, *allowed(f"db.test:{mock.port}")]
        with guest(caller, *flags) as inside:
            inside.do(f"sock = connect('db.test', {mock.port}); sock.sendall(bytes(300_000))")
            assert inside.eval("len(sock.makefile('rb').read(700))") == 700
    (line,) = read(path, "connection")
    assert (line["sent"], line["received"]) == (300_000, 700) and line["ms"] >= 0


def test_requests_are_listed_only_where_tls_is_opened(caller):
    path = caller.folder / "audit.jsonl"
    tls, env = certified(caller, "api.test", "wide.test")
    flags = rules(caller, {"host": "api.test", "methods": ["GET"]}, "wide.test")
    flags += ["--audit", path, *mapped("api.test", "wide.test")]
    with web(tls=tls, port=443), guest(caller, *flags, env=env) as inside:
        assert inside.curl("https://wide.test/unread") == OK
        assert inside.curl("https://api.test/1", "https://api.test/2")[0] == 200
        assert inside.curl("-XDELETE", "https://api.test/3")[0] == 403
    lines = sorted(read(path, "request"), key=lambda line: line["path"])
    assert fields(lines, "method", "path", "allowed") == [
        ("GET", "/1", True),
        ("GET", "/2", True),
        ("DELETE", "/3", False),
    ]
    assert "DELETE /3" in lines[2]["reason"] and lines[2]["sent"] == 0
    assert len(read(path, "connection")) == 3


def test_limits_get_a_line(caller):
    path = caller.folder / "audit.jsonl"
    flags = ["--audit", path, *rules(caller, {"host": "api.test", "max-sent": 10})]
    with guest(caller, *flags, *mapped("api.test")) as inside:
        assert inside.get("api.test")[0] == 403
    assert fields(read(path, "limit"), "limit", "value") == [("max-sent", 10)]
    assert caller.sh("sleep 60", "--audit", path, "--timeout=1s").returncode == 124
    first, second = read(path, "limit")
    assert second["limit"] == "timeout" and second["sandbox"] != first["sandbox"]


@pytest.mark.parametrize(
    ("limit", "value", "roomy", "code"),
    [
        ("memory", 64 * MIB, "512M", "held = b'x' * (160 << 20); time.sleep(nap)"),
        ("pids", 8, "64", "[subprocess.Popen(['sleep', str(nap)]) for _ in range(16)][0].wait()"),
        ("disk", MIB, "64M", "open('/tmp/fill', 'wb').write(bytes(4 << 20))"),
    ],
    ids=["memory", "pids", "disk"],
)
def test_a_sandboxs_own_limits_get_a_line(caller, limit, value, roomy, code):
    path = caller.folder / "audit.jsonl"

    def run(amount, nap):
        whole = f"import subprocess, time; nap = {nap}; {code}"
        return caller.python(whole, "--audit", path, f"--{limit}={amount}").returncode

    assert run(roomy, nap=0) == 0 and read(path) == []
    assert run(value, nap=30) != 0
    assert set(fields(read(path), "event", "limit", "value")) == {("limit", limit, value)}


def test_every_line_is_either_written_or_counted_as_lost(caller):
    count, target = 1500, "/" + "x" * 1000
    with http_mock() as mock:
        host = f"api.test:{mock.port}"
        with bare_gateway(caller, network=network(host, names=["api.test"])) as gateway:
            # Nothing is read meanwhile, as if hutch were stuck on its disk.
            said = gateway.curl("--proxytunnel", f"http://{host}{target}?[1-{count}]")
            gateway.finish()
    assert said == "ok" * count
    written = [line for line in gateway.audit if line["event"] != "gap"]
    lost = sum(line.get("lines_lost", 0) for line in gateway.audit)
    assert lost > 0 and len(written) + lost == count + 1


def test_a_closed_sandbox_is_audited_too(caller):
    path = caller.folder / "audit.jsonl"
    assert caller.sh("getent ahosts api.test", "--audit", path).returncode == 2
    assert ("api.test", False) in fields(read(path, "lookup"), "host", "allowed")


def test_setup_is_audited(caller):
    path = caller.folder / "audit.jsonl"
    flags = ["--setup=curl -s api.test/early", "--setup-allow=api.test", *mapped("api.test")]
    with web():
        assert caller.sh("true", "--audit", path, *flags).returncode == 0
    assert fields(read(path, "request"), "path", "status") == [("/early", 200)]


def test_a_guests_text_cannot_forge_or_break_a_line(caller):
    path = caller.folder / "audit.jsonl"
    forgery = '/"},{"event":"forged"}\\'
    hostile = [
        request(forgery),
        request("/" + "a" * 20_000),
        request("/\xc3\xa9\xe2\x80\xa8\xff"),
        request("/\x1b[2J"),
        request(host='"\t\xc2\x85\xff'),
    ]
    with web(), guest(caller, "--audit", path, *allowed("api.test")) as inside:
        for data in hostile:
            assert inside.eval(f"ask(connect('api.test', 80), {data!r})")[0] in (200, 403)
    lines = path.read_text("ascii").split("\n")
    assert all(line.isprintable() and len(line) < 4096 for line in lines)
    assert {line["event"] for line in read(path)} == {"lookup", "connection", "request"}
    assert len(read(path, "connection")) == len(hostile)
    assert (forgery,) in fields(read(path, "request"), "path")


def test_lines_appear_while_the_sandbox_runs(caller):
    path = caller.folder / "audit.jsonl"
    with web(), guest(caller, "--audit", path, *allowed("api.test")) as inside:
        assert inside.curl("api.test/now") == OK
        assert wait_until(lambda: '"/now"' in path.read_text(), "the line is written")


def test_a_full_file_replaces_the_last_one(caller):
    path, last = caller.folder / "audit.jsonl", caller.folder / "audit.jsonl.1"
    caller.write(path, "")
    caller.write(last, "oldest\n")
    lookup = ["getent ahosts api.test", "--audit", path, *allowed("api.test")]
    assert caller.sh(*lookup).returncode == 0
    assert read(path, "lookup") and last.read_text() == "oldest\n"

    earlier = path.read_bytes()
    os.truncate(path, 32 * MIB)
    assert caller.sh(*lookup).returncode == 0
    assert last.read_bytes().startswith(earlier)
    assert read(path, "lookup") and path.stat().st_size < MIB
    assert sorted(caller.folder.glob("audit*")) == [path, last]


def test_a_file_that_cannot_be_written_stops_the_run(caller):
    done = caller.sh("echo ran", "--audit", caller.folder / "missing/audit.jsonl")
    assert (done.returncode, done.stdout) == (125, "")
    assert "missing/audit.jsonl" in done.stderr


def test_a_link_that_a_guest_plants_is_not_followed(caller):
    canary = caller.write(caller.folder / "canary", "untouched")
    path = caller.project / "audit.jsonl"
    flags = ["--rw=.", "--audit", path, *allowed("api.test")]
    lookup = "getent ahosts api.test"
    assert caller.sh(f"ln -sf {canary} audit.jsonl && {lookup}", *flags).returncode == 0
    assert path.is_symlink()
    caller.sh(lookup, *flags)
    assert canary.read_text() == "untouched"
