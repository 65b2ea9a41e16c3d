"""The gateway as an E2B client meets it: network rules, stored secrets, and neighbours."""

import contextlib
import json
import sqlite3
import stat

import e2b
import injecting
import pytest
from e2b_code_interpreter import Sandbox, Secret
from harness import wait_until
from injecting import HOST, OTHER_HOST, VALUE, received
from levels import at_every_level
from mocks import http_mock, tcp_mock
from serving import attempt, output, value

trusted = injecting.trusted

NAMES = [f"--resolve={name}=127.0.0.1" for name in (HOST, OTHER_HOST)]
CEILING = ["--allow", f"{HOST}:*", "--allow", f"{OTHER_HOST}:*"]
EVERYTHING = "0.0.0.0/0"


def audit(hutch):
    return "".join(path.read_text() for path in hutch.state.glob("audit.jsonl*"))


def echo(handler, request):
    handler.reply(body=request.headers.get("Authorization", "none"))


@pytest.fixture
def mock(trusted):
    with http_mock(echo, tls=trusted[1]) as started:
        yield started


@pytest.fixture
def serve(trusted, point_sdk, request):
    @contextlib.contextmanager
    def start(hutch, *flags, ceiling=CEILING):
        if hutch.level.node:  # where a rule must name its port
            port = request.getfixturevalue("mock").port
            ceiling = [word.replace(":*", f":{port}") for word in ceiling]
        env = {"SSL_CERT_FILE": str(trusted[0].pem), "TOKEN": VALUE}
        with hutch.serve(*NAMES, *ceiling, *flags, env=env) as server:
            yield point_sdk(server)
        assert VALUE not in server.log
        assert VALUE not in audit(hutch)

    return start


def fetch(sandbox, mock, host=HOST, options=""):
    """The body of the response, or None."""
    done = attempt(sandbox, f"curl -fsS -m 30 {options} https://{host}:{mock.port}/")
    return None if done.exit_code else done.stdout


def bearer(text):
    return {"rules": {HOST: [{"transform": {"headers": {"Authorization": f"Bearer {text}"}}}]}}


@at_every_level
def test_the_operators_rules_decide_and_the_log_gives_the_cure(hutch, serve, mock):
    with serve(hutch, ceiling=CEILING[:2]) as server, Sandbox.create() as sandbox:
        assert fetch(sandbox, mock) == "none"
        assert fetch(sandbox, mock, OTHER_HOST) is None
        cure = f"--allow {OTHER_HOST}:{mock.port}"
        if hutch.level.node:  # where only a refusal on the web's ports gets as far as the gateway
            assert attempt(sandbox, f"curl -fsS https://{OTHER_HOST}/").exit_code
            cure = f"--allow {OTHER_HOST}"
        wait_until(lambda: cure in server.log, "it is logged")
    lines = map(json.loads, audit(hutch).splitlines())
    seen = {(line["sandbox"], line["host"], line["allowed"]) for line in lines}
    assert seen == {(sandbox.sandbox_id, HOST, True), (sandbox.sandbox_id, OTHER_HOST, False)}
    assert mock.connections == 1


def test_by_default_neither_the_api_nor_the_hosts_loopback_is_reached(caller, serve, mock):
    with serve(caller, ceiling=[]) as server, Sandbox.create() as sandbox:
        assert fetch(sandbox, mock) == "none"
        for host in "127.0.0.1", "localhost", "0.0.0.0", "[::ffff:127.0.0.1]":
            for port in server.port, mock.port:
                assert attempt(sandbox, f"curl -fsS http://{host}:{port}/health").exit_code
    assert mock.connections == 1


def test_a_name_for_the_host_does_not_lead_into_the_api_even_with_its_key(caller, serve):
    with serve(caller) as server, Sandbox.create() as sandbox:
        assert server.key not in output(sandbox, "env")
        request = f"curl -s -H 'X-API-Key: {server.key}' http://{HOST}:{server.port}/v2/sandboxes"
        for disguise in "", "-H 'Host: localhost'":
            assert output(sandbox, f"{request} {disguise} -o /dev/null -w %{{http_code}}") == "403"
        assert server.request("GET", "/v2/sandboxes")[0] == 200


@pytest.mark.parametrize(
    ("options", "reached"),
    [
        ({}, [HOST, OTHER_HOST]),
        ({"allow_internet_access": False}, []),
        ({"network": {"deny_out": [EVERYTHING]}}, []),
        ({"network": {"deny_out": ["127.0.0.0/8"]}}, []),
        ({"network": {"deny_out": ["192.0.2.0/24"]}}, [HOST, OTHER_HOST]),
        ({"network": {"deny_out": [EVERYTHING], "allow_out": [HOST]}}, [HOST]),
    ],
)
def test_a_client_narrows_its_own_sandbox_only(caller, serve, mock, options, reached):
    with serve(caller), Sandbox.create(**options) as sandbox, Sandbox.create() as neighbour:
        assert [host for host in (HOST, OTHER_HOST) if fetch(sandbox, mock, host)] == reached
        assert mock.connections == len(reached)
        assert fetch(neighbour, mock) == "none"


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        ({"allow_out": ["third.example.test"]}, "beyond what this server allows"),
        ({"allow_out": ["*.example.test"]}, "beyond what this server allows"),
        ({"allow_out": ["127.0.0.1"]}, "beyond what this server allows"),
        ({"deny_out": [HOST]}, "must be an address"),
        ({"rules": {HOST: [{"transform": {"headers": {"Host": "a"}}}]}}, "Host cannot be set"),
        (bearer("a\r\nHost: b"), "one line of text"),
        (bearer("${e2b.secrets.absent}"), "no stored secret 'absent'"),
    ],
)
def test_rules_that_cannot_be_honoured_change_nothing(caller, serve, mock, network, cause):
    with serve(caller), Sandbox.create() as sandbox:
        with pytest.raises(e2b.SandboxException, match=cause):
            Sandbox.create(network=network)
        with pytest.raises(e2b.SandboxException, match=cause):
            sandbox.update_network(network)
        assert fetch(sandbox, mock) == "none"


@pytest.mark.parametrize("internet", [False, True])
def test_an_unknown_field_is_refused_whatever_its_value(caller, serve, internet):
    with serve(caller) as server, Sandbox.create() as sandbox:
        known, unknown = {"allow_internet_access": internet}, {"allowAnything": internet}
        order = {"templateID": "base", "network": unknown, **known}
        status, body = server.request("POST", "/sandboxes", order)
        assert status == 400 and "allowAnything" in body["message"]
        path = f"/sandboxes/{sandbox.sandbox_id}/network"
        assert server.request("PUT", path, known | unknown)[0] == 400
        assert server.request("PUT", path, known)[0] == 204


def test_allowing_all_of_ipv6_allows_no_ipv4(caller, serve, mock):
    with serve(caller, ceiling=[]), Sandbox.create() as sandbox:
        for everything, answer in ("::/0", None), (EVERYTHING, "none"):
            sandbox.update_network({"deny_out": [EVERYTHING], "allow_out": [everything]})
            assert fetch(sandbox, mock) == answer


def test_a_secret_that_outgrows_its_rules_costs_only_its_header(caller, serve, mock):
    with serve(caller):
        Secret.create("token", VALUE)
        with Sandbox.create(network=bearer(Secret.fill("token") * 20)) as sandbox:
            assert fetch(sandbox, mock) == "Bearer " + "*" * len(VALUE) * 20
            Secret.update("token", "x" * 16000)
            assert fetch(sandbox, mock) == "none"
            with pytest.raises(e2b.SandboxException, match="more than 64K"):
                sandbox.update_network(bearer(Secret.fill("token") * 20))


def test_deleting_secrets_while_listing_them_skips_none(caller, serve):
    with serve(caller):
        names = [Secret.create(f"secret-{number}", VALUE).name for number in range(5)]
        pages, seen = Secret.list(limit=2), []
        while pages.has_next:
            seen += [each.name for each in pages.next_items() if Secret.destroy(each.name)]
        assert seen == names


def test_an_update_takes_effect_at_once_and_cuts_what_it_denies(caller, serve, mock):
    def repeat(connection):
        while data := connection.recv(1):
            connection.sendall(data)

    ask = """
import socket
def answers(peer):
    try:
        peer.sendall(b"\\0" * 64)
        return bool(peer.recv(64, socket.MSG_WAITALL))
    except ConnectionError:
        return False
"""
    with serve(caller), tcp_mock(repeat) as plain, Sandbox.create() as sandbox:
        value(sandbox, ask)
        names = HOST, OTHER_HOST
        value(sandbox, f"peers = [socket.create_connection((h, {plain.port})) for h in {names}]")
        assert value(sandbox, "list(map(answers, peers))") == "[True, True]"
        sandbox.update_network({"deny_out": [EVERYTHING], "allow_out": [HOST]})
        assert value(sandbox, "list(map(answers, peers))") == "[True, False]"
        assert fetch(sandbox, mock, OTHER_HOST) is None
        assert sandbox.get_info().network["allow_out"] == [HOST]
        sandbox.update_network({})
        assert fetch(sandbox, mock, OTHER_HOST) == "none"


@at_every_level
def test_the_operators_secret_reaches_its_host_and_never_the_sandbox(hutch, serve, mock):
    with serve(hutch, "--secret", f"TOKEN={HOST}:{mock.port}"), Sandbox.create() as sandbox:
        header = '-H "Authorization: Bearer $TOKEN"'
        assert fetch(sandbox, mock, options=header) == "Bearer " + "*" * len(VALUE)
        placeholder = output(sandbox, "echo $TOKEN")
        assert fetch(sandbox, mock, OTHER_HOST, header) == f"Bearer {placeholder}"
        assert value(sandbox, "import os; os.environ['TOKEN']") == placeholder
        everything = attempt(sandbox, "cat /proc/*/environ /proc/*/cmdline", user="root").stdout
        assert placeholder in everything
        assert VALUE not in everything
    assert received(mock) == [f"Bearer {VALUE}", f"Bearer {placeholder}"]


@at_every_level
def test_a_stored_secret_is_sent_rotated_and_withdrawn(hutch, serve, mock):
    with serve(hutch):
        Secret.create("token", VALUE)
        with Sandbox.create(network=bearer(Secret.fill("token"))) as sandbox:
            assert fetch(sandbox, mock) == "Bearer " + "*" * len(VALUE)
            assert fetch(sandbox, mock, OTHER_HOST) == "none"
            assert VALUE not in repr(sandbox.get_info())
            Secret.update("token", "made-up-successor")
            assert fetch(sandbox, mock) == "Bearer " + "*" * len("made-up-successor")
            assert Secret.destroy("token")
            assert fetch(sandbox, mock) == "none"
    assert received(mock) == [f"Bearer {VALUE}", None, "Bearer made-up-successor", None]


def test_secrets_are_listed_and_described_without_their_values(caller, serve):
    with serve(caller) as server:
        made = Secret.create("first", VALUE, {"team": "a"})
        Secret.create("second", VALUE, randomized_placeholder=True)
        assert Secret.update(made.secret_id, VALUE + "2").version == 2
        assert Secret.get_info("first").metadata == {"team": "a"}
        pages = Secret.list(limit=1)
        assert [pages.next_items()[0].name for _ in range(2)] in (
            ["first", "second"],
            ["second", "first"],
        )
        assert not pages.has_next
        assert VALUE not in json.dumps(server.request("GET", "/secrets"))
        assert server.request("GET", "/secrets", headers={"X-API-Key": None})[0] == 401
        for name, text, status in ("first", "x", 409), ("a b", "x", 400), ("ok", "a\nb", 400):
            assert server.request("POST", "/secrets", {"name": name, "value": text})[0] == status
        assert [Secret.destroy("first"), Secret.destroy("first")] == [True, False]
        assert [Secret.exists("first"), Secret.exists("second")] == [False, True]


def test_a_stored_secret_is_encrypted_and_opens_only_with_its_key(caller, serve, mock):
    with serve(caller):
        Secret.create("token", VALUE)
    files = [path for path in caller.state.rglob("*") if path.is_file()]
    assert not [path for path in files if VALUE.encode() in path.read_bytes()]
    key = caller.state / "secret-key"
    assert stat.S_IMODE(key.stat().st_mode) == 0o600

    kept = key.rename(caller.folder / "kept-key")
    done = caller("serve", "--listen=0")
    assert (done.returncode, "secret-key" in done.stderr) == (125, True)
    kept.replace(key)
    with serve(caller), Sandbox.create(network=bearer(Secret.fill("token"))) as sandbox:
        assert fetch(sandbox, mock)
    assert received(mock) == [f"Bearer {VALUE}"]


def test_a_database_of_the_first_version_gains_secrets(caller, serve):
    with serve(caller):
        pass
    (path,) = caller.state.glob("stores/*/store.db")
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(
            "DROP TABLE secrets; DROP TABLE snapshots; DROP TABLE settings; PRAGMA user_version = 1"
        )
    with serve(caller):
        Secret.create("token", VALUE)
    with serve(caller):
        assert Secret.exists("token")


def test_a_variable_like_a_credential_is_warned_of(caller, serve):
    envs = {"MY_API_KEY": VALUE, "COLOUR": "red"}
    with serve(caller) as server, Sandbox.create(envs=envs) as sandbox:
        assert output(sandbox, "echo $MY_API_KEY") == VALUE
        assert "MY_API_KEY looks like a credential" in server.log
        assert "COLOUR" not in server.log


def test_a_flood_leaves_a_neighbour_its_network(caller, serve, mock):
    flood = """
import resource, socket, subprocess
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
address = socket.gethostbyname({host!r})
held = [socket.create_connection((address, 443)) for _ in range(1200)]
lookups = subprocess.Popen(["timeout", "60", "python3", "-c", '''
import socket
out = socket.socket(type=socket.SOCK_DGRAM)
query = bytes.fromhex("0000 0000 0001 0000 0000 0000 0161 0474657374 00 0001 0001")
while True:
    out.sendto(query, ("127.0.0.1", 53))
'''])
"""
    with serve(caller), Sandbox.create() as noisy, Sandbox.create() as quiet:
        value(noisy, flood.format(host=HOST))
        wait_until(lambda: '"a.test"' in audit(caller), "the lookups arrive")
        assert [fetch(quiet, mock) for _ in range(5)] == ["none"] * 5
        assert value(noisy, "lookups.poll() is None") == "True"
