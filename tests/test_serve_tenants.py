"""What one tenant has, another can neither reach nor notice."""

import json

import e2b
import injecting
import pytest
from e2b_code_interpreter import Sandbox
from injecting import HOST, OTHER_HOST
from mocks import http_mock
from serving import attempt, output, unique_name, value
from tenancy import SHARED, Tenant, post

trusted = injecting.trusted


def test_a_tenant_has_its_own_policy_and_little_of_the_servers(hutch, trusted, point_sdk):
    for name in "operator", "acme":
        hutch.write(hutch.project / name / "file", name)
    own = {
        "ro": ["acme:/data"],
        "env": {"WHOSE": "acme"},
        "secret": [f"ACME_TOKEN={OTHER_HOST}:*"],
        "allow": [],
        "memory": "128M",
    }
    acme, plain = Tenant(hutch, "acme", policy=own), Tenant(hutch, "plain")
    env = {"SSL_CERT_FILE": str(trusted[0].pem), "TOKEN": "made-up-1", "ACME_TOKEN": "made-up-2"}
    with http_mock(tls=trusted[1]) as api, http_mock() as local:
        flags = [
            *("--isolation=process", "--template=host", "--memory=512M", "--ro=operator:/data"),
            *("--env=WHOSE=operator", f"--secret=TOKEN={HOST}:*", f"--host-port={local.port}"),
            f"--allow=open.example.test:{local.port}",
            *(f"--resolve={name}=127.0.0.1" for name in (HOST, OTHER_HOST, "open.example.test")),
        ]
        urls = [f"https://{name}:{api.port}" for name in (HOST, OTHER_HOST)]
        urls += [f"http://{name}:{local.port}" for name in ("localhost", "open.example.test")]

        def survey(key):
            with Sandbox.create(api_key=key) as sandbox:
                curl = 'curl -fsS -m 20 -H "Authorization: Bearer $TOKEN$ACME_TOKEN"'
                return (
                    output(sandbox, "echo $(cat /data/file) $WHOSE ${TOKEN:+1} ${ACME_TOKEN:+2}"),
                    sandbox.get_info().memory_mb,
                    [attempt(sandbox, f"{curl} {url}").exit_code == 0 for url in urls],
                )

        with hutch.serve(*flags, env=env) as server:
            point_sdk(server)
            assert survey(server.key) == ("operator operator 1", 512, [True, False, True, True])
            assert survey(acme.key) == ("acme acme 2", 128, [False, True, False, False])
            assert survey(plain.key) == ("", 512, [False, False, False, True])
            with pytest.raises(e2b.SandboxException, match="128M"):
                acme.create(metadata={"hutch.memory": "256M"})
    sent = [request.headers["Authorization"] for request in api.requests]
    assert sent == ["Bearer made-up-1", "Bearer made-up-2"]
    lines = map(json.loads, (hutch.state / "audit.jsonl").read_text().splitlines())
    allowed = {(line["tenant"], line["host"]) for line in lines if line.get("allowed")}
    assert allowed >= {("operator", HOST), ("acme", OTHER_HOST), ("plain", "open.example.test")}
    assert not allowed & {("acme", HOST), ("plain", HOST), ("operator", OTHER_HOST)}


def test_secrets_of_one_name_stay_apart_even_across_a_restart(caller, trusted, point_sdk):
    tenants = [Tenant(caller, name) for name in ("one", "two")]
    flags = [*SHARED, f"--allow={HOST}:*", f"--resolve={HOST}=127.0.0.1"]
    rules = {HOST: [{"transform": {"headers": {"Authorization": "${e2b.secrets.token}"}}}]}
    with caller.serve(*flags) as server:
        # Both are open before either has stored anything.
        assert [tenant.listed(server) for tenant in tenants] == [[], []]
        for tenant in tenants:
            secret = {"name": "token", "value": f"made-up-{tenant.name}"}
            assert post(server, "/secrets", secret, tenant.key)[0] == 201
    peers = []

    def note_peer(handler, request):
        peers.append(handler.connection.getpeername())
        handler.reply()

    env = {"SSL_CERT_FILE": str(trusted[0].pem)}
    with caller.serve(*flags, env=env) as server, http_mock(note_peer, trusted[1]) as mock:
        point_sdk(server)
        for tenant in (*tenants, tenants[0]):
            # Two requests on a connection that is then left open, as a pool would want it.
            value(
                tenant.create(network={"rules": rules}),
                f"import http.client\nkept = http.client.HTTPSConnection('{HOST}', {mock.port})\n"
                "for _ in 'ab': kept.request('GET', '/'); kept.getresponse().read()",
            )
    sent = [request.headers["Authorization"] for request in mock.requests]
    assert sent == [f"made-up-{name}" for name in ("one", "one", "two", "two", "one", "one")]
    assert peers[::2] == peers[1::2]
    assert len(set(peers)) == 3


LEAVE_MARKS = """
import ctypes, fcntl, os, socket
libc = ctypes.CDLL(None)
open("/dev/shm/{name}", "w").close()
libc.shmget(4242, 4096, 0o1666), libc.semget(4242, 1, 0o1666), libc.msgget(4242, 0o1666)
libc.mq_open(b"/{name}", os.O_CREAT | os.O_RDWR, 0o666, None)
held = open("/etc/passwd")
fcntl.flock(held, fcntl.LOCK_EX)
listener = socket.socket(socket.AF_UNIX)
listener.bind("\\0{name}")
"""
FIND_MARKS = """
import ctypes, fcntl, os
libc = ctypes.CDLL(None)
def is_locked(path):
    with open(path) as file:
        return libc.flock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB) < 0
marks = dict(
    file=os.path.exists("/dev/shm/{name}"),
    shm=libc.shmget(4242, 0, 0) >= 0,
    sem=libc.semget(4242, 0, 0) >= 0,
    msg=libc.msgget(4242, 0) >= 0,
    mq=libc.mq_open(b"/{name}", os.O_RDONLY) >= 0,
    lock=is_locked("/etc/passwd"),
    socket="{name}" in open("/proc/net/unix").read(),
)
print(*(kind for kind, is_there in marks.items() if is_there))
"""


def test_tenants_share_no_memory_queues_or_locks(hutch, point_sdk):
    name, one, two = unique_name(), Tenant(hutch), Tenant(hutch)

    def marks(sandbox):
        sandbox.files.write("/tmp/find.py", FIND_MARKS.format(name=name))
        return output(sandbox, "python3 /tmp/find.py")

    with hutch.serve(*SHARED) as server:
        point_sdk(server)
        marked = one.create()
        value(marked, LEAVE_MARKS.format(name=name))
        assert marks(marked) == "file shm sem msg mq lock socket"
        assert marks(two.create()) == marks(one.create()) == ""
