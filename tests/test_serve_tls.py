"""`hutch serve` on an operator's domain, with TLS."""

import contextlib
import json
import os
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from e2b import Sandbox
from harness import wait_until
from mocks import Authority
from networking import need_root, resolver
from test_serve_js import FOLDER, find_node
from visiting import NODE_CLIENT, NODE_SAYS, PORT, SITE, curl, start_site, visit

DOMAIN = "boxes.example.test"

PYTHON_APP = """
import sys, urllib.request
from e2b_code_interpreter import Sandbox
sandbox = Sandbox.create()
sandbox.files.write("/tmp/site.py", open(sys.argv[1]).read() + "#" * 3_000_000)
assert len(sandbox.files.read("/tmp/site.py")) > 3_000_000
assert sandbox.run_code("6 * 7").text == "42"
next(iter(sandbox.commands.run("python3 /tmp/site.py 0.0.0.0:8000", background=True)))
print(sandbox.get_host(8000), flush=True)
"""
NODE_APP = """
const sandbox = await (await import("e2b")).Sandbox.create();
await sandbox.files.write("a", "from node");
console.log((await sandbox.commands.run("cat a")).stdout);
process.exit();
"""


class Wildcard(dict):
    def get(self, name):
        return ["127.0.0.1"] if f".{name}".endswith(f".{DOMAIN}") else None


@pytest.fixture
def authority(caller):
    return Authority(caller.folder / "authority")


def flags(pair):
    return ["--tls-cert", pair[0], "--tls-key", pair[1]]


@contextlib.contextmanager
def connect(server, authority, protocols=("h2", "http/1.1")):
    context = ssl.create_default_context(cafile=authority.pem)
    context.set_alpn_protocols(protocols)
    plain = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    with plain, context.wrap_socket(plain, server_hostname=f"api.{DOMAIN}") as secured:
        yield secured


def ask(connection, server):
    head = f"Host: api.{DOMAIN}\r\nX-API-Key: {server.key}\r\n\r\n"
    connection.sendall(f"GET /v2/sandboxes HTTP/1.1\r\n{head}".encode())
    return connection.recv(65536).split()[1]


@pytest.mark.slow
def test_the_sdks_work_from_the_domain_alone(caller, authority):
    def run(*command):
        return subprocess.check_output(command, env=env, text=True, cwd=FOLDER, timeout=90)

    pair = authority.issue(f"*.{DOMAIN}", DOMAIN)
    with resolver(caller, Wildcard()), caller.serve("--domain", DOMAIN, *flags(pair)) as server:
        domain = f"{DOMAIN}:{server.port}"
        assert server.env["E2B_DOMAIN"] == domain
        assert server.env["E2B_API_URL"] == f"https://api.{domain}"
        env = {"E2B_DOMAIN": domain, "E2B_API_KEY": server.key}
        env |= dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], str(authority.pem))
        host = run(sys.executable, "-c", PYTHON_APP, SITE).strip()
        assert run(find_node(), "--input-type=module", "-e", NODE_APP) == "from node\n"
        assert run(find_node(), "-e", NODE_CLIENT, f"https://{host}") == NODE_SAYS
        trust = ["--cacert", authority.pem]
        seen = dict(json.loads(curl(*trust, f"https://{host}/").stdout)["headers"])
        assert (seen["Host"], seen["X-Forwarded-Proto"]) == (host, "https")
        flood = curl(*trust, "-o/dev/null", "-w%{size_download}", f"https://{host}/flood/32")
        assert (flood.returncode, flood.stdout) == (0, str(32 << 20))
        listed = curl(*trust, f"-HX-API-Key: {server.key}", f"https://{domain}/v2/sandboxes")
        assert len(json.loads(listed.stdout)) == 2
        assert "use https://" in curl(f"http://{domain}/").stdout


def test_a_command_gets_urls_that_the_certificate_is_for(caller, authority):
    pair = authority.issue(f"*.{DOMAIN}", "127.0.0.1")
    script = 'echo "${E2B_API_URL%:*} ${E2B_DOMAIN%:*} $no_proxy"'
    env = {"https_proxy": "http://127.0.0.1:1"}
    done = caller("serve", *flags(pair), "--", "sh", "-c", script, env=env)
    assert done.stdout == f"https://127.0.0.1 {DOMAIN} 127.0.0.1\n", done.stderr


def test_a_domain_works_behind_another_proxy(caller, point_sdk):
    with caller.serve("--domain", f"{DOMAIN}:443") as server:
        with point_sdk(server) and Sandbox.create() as sandbox:
            assert start_site(sandbox).get_host(PORT) == f"{PORT}-{sandbox.sandbox_id}.{DOMAIN}"
            seen = visit(server, sandbox, "/", {"X-Forwarded-Proto": "https"})[1]
            assert dict(seen["headers"])["X-Forwarded-Proto"] == "https"
        for host, status in (f"api.{DOMAIN}", 200), (f"x{DOMAIN}", 403), (f"{DOMAIN}.x", 403):
            assert server.request("GET", "/v2/sandboxes", None, {"Host": host})[0] == status


def test_a_renewed_certificate_is_used_and_a_broken_one_is_not(caller, authority):
    def names():
        with connect(server, authority) as connection:
            return {name for _, name in connection.getpeercert()["subjectAltName"]}

    pair = authority.issue(f"*.{DOMAIN}", "127.0.0.1")
    renewed = authority.issue(f"*.{DOMAIN}", "127.0.0.1", "renewed.test")
    with caller.serve(*flags(pair)) as server, connect(server, authority) as old:
        assert old.selected_alpn_protocol() == "http/1.1"
        renewed[0].replace(pair[0])
        wait_until(lambda: names() and "keeping the certificate" in server.log, "it is noticed")
        assert "renewed.test" not in names()
        renewed[1].replace(pair[1])
        wait_until(lambda: "renewed.test" in names(), "the new pair is used")
        assert ask(old, server) == b"200"


def test_a_bad_pair_or_domain_stops_the_start_with_its_cause(caller, authority):
    chain, key = authority.issue(f"*.{DOMAIN}")
    locked = caller.folder / "locked.key"
    lock = ["openssl", "pkey", "-in", key, "-aes128", "-passout", "pass:word", "-out", locked]
    subprocess.run(lock, check=True)
    os.mkfifo(fifo := caller.folder / "fifo")
    cases = [
        (["--tls-cert", chain], "must be given together"),
        (flags((chain, "absent")), "--tls-key: cannot read absent"),
        (flags((fifo, key)), "not a regular file"),
        (flags((key, key)), "must hold certificates"),
        (flags((chain, chain)), "must hold a private key"),
        (flags((chain, locked)), "with no password"),
        (flags((chain, authority.issue(DOMAIN)[1])), "is not that of the first certificate"),
        (flags(authority.issue(DOMAIN)), "give its name with --domain"),
        ([*flags((chain, key)), "--domain=other.test"], "should name *.other.test"),
        (["--domain=https://a.test"], "--domain must be NAME[:PORT]"),
        (["--domain=*.a.test"], "--domain must be NAME[:PORT]"),
    ]
    for given, cause in cases:
        done = caller("serve", *given, "--", "true")
        assert done.returncode == 125 and cause in done.stderr, done.stderr


def test_no_sandbox_is_shown_the_key(caller, authority):
    chain, key = authority.issue(f"*.{DOMAIN}")
    (caller.home / "link").symlink_to(key)
    for path, shown in (key, key.parent), (key, key), (caller.home / "link", key.parent):
        done = caller("serve", *flags((chain, path)), "--ro", f"{shown}:/data", "--", "true")
        assert done.returncode == 125 and "would see the key" in done.stderr, done.stderr
    done = caller("serve", *flags((chain, key)), "--ro", f"{caller.project}:/data", "--", "true")
    assert done.returncode == 0, done.stderr


def test_nor_is_a_tenants(caller, authority):
    pair = authority.issue(f"*.{DOMAIN}", "127.0.0.1")
    keys = []
    for name, shown in ("near", authority.folder), ("far", caller.project):
        policy = caller.write(caller.home / name, json.dumps({"ro": [f"{shown}:/data"]}))
        keys.append(caller("key", "create", name, "--policy", policy).stdout.strip())
    shared = ["--isolation=process", "--allow=none", "--template=host"]
    with caller.serve(*shared, *flags(pair)) as server:
        create = ["--cacert", authority.pem, "-HContent-Type: application/json"]
        create += ['-d{"templateID": "host"}', server.env["E2B_API_URL"] + "/sandboxes"]
        near, far = (json.loads(curl(*create, f"-HX-API-Key: {key}").stdout) for key in keys)
        assert "sandboxID" in far and "sandboxID" not in near
        assert "would see the key" in server.log + near["message"]


@pytest.mark.parametrize("folder", ["/usr/local/share", "/etc/ssl/certs"])
def test_a_key_among_the_hosts_system_files_is_refused(caller, authority, folder):
    need_root()
    chain, key = authority.issue(f"*.{DOMAIN}")
    subprocess.run(["mount", "--bind", key.parent, folder], check=True)
    try:
        done = caller("serve", *flags((chain, Path(folder, key.name))), "--", "true")
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
    assert done.returncode == 125 and "would see the key" in done.stderr, done.stderr
