"""Importing from a real registry, and from mocks that ask for tokens, redirect and fail."""

import base64
import contextlib
import json
import os
import pty
import select
import shutil
import socket
import subprocess
import threading
import urllib.parse

import pytest
from conftest import require
from e2b import Template
from harness import wait_until
from images import (
    ARCHITECTURE,
    Blobs,
    contents,
    digest,
    file,
    imported,
    new_path,
    refused,
    stored,
    tar,
)
from mocks import Authority, http_mock, tcp_mock
from serving_builds import BareImage, built, failure, inside

NOISE = os.urandom(100_000).hex()
BASE, TOP = tar(file("a", NOISE), file("b")), tar(file(".wh.b"), file("c", "c"))
MERGED = {"a": NOISE, "c": "c"}
LOGIN = base64.b64encode(b"me:pass:word").decode()
# An address that is not loopback's, on the tests' own loopback device.
ELSEWHERE = "192.0.2.77"


def platform(architecture, **more):
    return {"platform": {"os": "linux", "architecture": architecture, **more}}


def is_listening(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """The HOST:PORT of a registry that has one image in three forms, and one with a shell."""
    require(shutil.which("docker-registry") and shutil.which("skopeo"), "docker-registry, skopeo")
    place = tmp_path_factory.mktemp("registry")
    with socket.create_server(("127.0.0.1", 0)) as sock:
        port = sock.getsockname()[1]
    host = f"127.0.0.1:{port}"
    storage = {"filesystem": {"rootdirectory": str(place / "data")}}
    (place / "config").write_text(
        json.dumps({"version": "0.1", "storage": storage, "http": {"addr": host}})
    )
    blobs = Blobs()
    index = blobs.index(
        blobs.image(tar(file("foreign")), architecture="s390x") | platform("s390x"),
        blobs.image(BASE, TOP, settings={"Env": ["A=1"]}) | platform(ARCHITECTURE),
    )
    source = blobs.write_layout(place / "layout", index)
    bare = BareImage()
    bare_source = bare.blobs.write_layout(place / "bare", bare.top)
    serve = ["docker-registry", "serve", place / "config"]
    with subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(port), "the registry listens")
            for name, flags in (
                ("team/zstd:1", ["--dest-compress-format=zstd"]),
                ("library/python:3.12", ["--all"]),
                ("team/docker:latest", ["--all", "--format=v2s2"]),
                ("library/bare:1", []),
            ):
                copy = ["skopeo", "--insecure-policy", "copy", "--dest-tls-verify=false", *flags]
                copy += [
                    f"oci:{bare_source if 'bare' in name else source}",
                    f"docker://{host}/{name}",
                ]
                subprocess.run(copy, check=True, capture_output=True)
            yield host
        finally:
            process.kill()


def test_a_short_name_is_docker_hubs(hutch, real):
    row = imported(hutch, "python:3.12", env={"HUTCH_REGISTRY_MIRROR": real})
    assert row["source"].startswith("docker.io/library/python:3.12@sha256:")
    assert (contents(hutch, row), row["env"]) == (MERGED, ["A=1"])


@pytest.mark.parametrize("name", ["team/zstd:1", "team/docker"])
def test_other_formats_and_a_digest(caller, real, name):
    row = imported(caller, f"{real}/{name}")
    assert contents(caller, row) == MERGED
    assert imported(caller, row["source"], name="pinned")["layers"] == row["layers"]


def test_a_servers_client_builds_from_the_operators_mirror(hutch, real, point_sdk):
    with hutch.serve("--allow=none", env={"HUTCH_REGISTRY_MIRROR": real}) as server:
        point_sdk(server)
        name = built(Template().from_image("bare:1").run_cmd("cat /marker > seen"))[0]
        assert inside(name, "cat /home/user/seen") == "bare"
        assert "may not connect" in failure(Template().from_image(f"{real}/library/bare:1"))
        assert "may not connect" in failure(Template().from_image("bare:1", "me", "for the hub"))


def test_platforms_and_what_is_missing(caller, real):
    image = f"{real}/library/python:3.12"
    assert f"among: linux/s390x, linux/{ARCHITECTURE}" in refused(
        caller, image, "--platform=linux/mips"
    )
    assert "404 (manifest unknown); check" in refused(caller, f"{real}/library/python:2")
    for bad in "Python:3", "a//b", "a:b:c", "a b", "host?x.test/a", "me:word@host.test/a":
        assert real not in refused(caller, bad, env={"HUTCH_REGISTRY_MIRROR": real})
    assert contents(caller, imported(caller, image, "--platform=linux/s390x")) == {"foreign": ""}


class Image:
    """What a mock registry serves, under any name and tag."""

    def __init__(self):
        self.blobs = Blobs()
        self.top = self.blobs.image(BASE, TOP)
        self.first_layer = self.blobs.layers_of(self.top)[0]

    def body(self, request):
        name = request.target.rpartition("/")[2]
        return self.blobs.content.get(name) or self.blobs.content[self.top["digest"]]

    def serve(self, handler, request):
        handler.reply(200, self.body(request))

    def is_first_layer(self, request):
        return request.target.endswith(self.first_layer)


@pytest.fixture
def image():
    return Image()


@pytest.fixture(scope="module")
def authority(workspace):
    made = Authority(workspace / "registry-authority")
    made.pem.chmod(0o644)
    return made


@pytest.fixture
def elsewhere():
    if os.getuid() != 0:
        pytest.skip("only root can add an address")
    subprocess.run(["ip", "address", "replace", ELSEWHERE, "dev", "lo"], check=True)
    yield ELSEWHERE
    subprocess.run(["ip", "address", "delete", f"{ELSEWHERE}/32", "dev", "lo"], check=True)


def at(mock, host="127.0.0.1"):
    return f"{host}:{mock.port}/app:1"


def log_in(hutch, **config):
    hutch.write(hutch.home / ".docker/config.json", json.dumps(config))


def authorizations(mock):
    return {request.headers["Authorization"] for request in mock.requests}


def basic(then):
    def handle(handler, request):
        if request.headers["Authorization"] == f"Basic {LOGIN}":
            then(handler, request)
        else:
            handler.reply(401, "", {"WWW-Authenticate": 'Basic realm="registry"'})

    return handle


def test_basic_authentication(caller, image):
    with http_mock(basic(image.serve)) as registry:
        host = f"127.0.0.1:{registry.port}"
        log_in(caller, auths={"127.0.0.1": {"auth": LOGIN}, "docker.io": {"auth": LOGIN}})
        assert f"docker login {host}" in refused(caller, at(registry))
        refused(caller, "app:1", env={"HUTCH_REGISTRY_MIRROR": host})
        assert authorizations(registry) == {None}

        log_in(caller, auths={host: {"username": "me", "password": "wrong"}})
        message = refused(caller, at(registry))
        assert "the credentials in" in message
        assert "wrong" not in message
        log_in(caller, auths={f"https://{host}/v1/": {"auth": LOGIN}})
        assert contents(caller, imported(caller, at(registry))) == MERGED


def test_a_credential_helper(caller, image):
    with http_mock(basic(image.serve)) as registry:
        host = f"127.0.0.1:{registry.port}"
        answer = json.dumps({"Username": "me", "Secret": "pass:word"})
        script = f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {host}' ] && echo '{answer}'\n"
        helper = caller.write(caller.folder / "bin/docker-credential-mock", script, 0o755)
        log_in(caller, credsStore="absent", credHelpers={host: "mock"})
        assert "docker-credential-mock, which" in refused(caller, at(registry))
        imported(caller, at(registry), env={"PATH": f"{helper.parent}:{caller.env['PATH']}"})


@contextlib.contextmanager
def with_tokens(image, key="token"):
    """A registry and its token service. A token is good for one request."""
    valid = set()

    def issue(handler, _):
        valid.add(f"Bearer {(token := os.urandom(8).hex())}")
        handler.reply(200, json.dumps({key: token}))

    def handle(handler, request):
        try:
            valid.remove(request.headers["Authorization"])
        except KeyError:
            realm = f"http://127.0.0.1:{service.port}/token?v=1"
            challenge = f'Bearer error="a, realm=\\"b\\"", service=reg,realm="{realm}"'
            handler.reply(401, "", {"WWW-Authenticate": challenge})
        else:
            image.serve(handler, request)

    with http_mock(issue) as service, http_mock(handle) as registry:
        yield registry, service


@pytest.mark.parametrize("login", [None, LOGIN])
def test_tokens_are_fetched_and_renewed(caller, image, login):
    with with_tokens(image) as (registry, service):
        log_in(caller, auths={f"127.0.0.1:{registry.port}": {"auth": login}})
        assert contents(caller, imported(caller, at(registry))) == MERGED
    assert service.requests[0].target == "/token?v=1&service=reg&scope=repository%3Aapp%3Apull"
    assert authorizations(service) == {login and f"Basic {login}"}
    assert f"Basic {LOGIN}" not in authorizations(registry)


def test_an_identity_token_is_exchanged(caller, image):
    with with_tokens(image, "access_token") as (registry, service):
        log_in(caller, auths={f"127.0.0.1:{registry.port}": {"identitytoken": "a&b"}})
        imported(caller, at(registry))
    form = urllib.parse.parse_qs(service.requests[0].body.decode())
    assert (form["grant_type"], form["refresh_token"]) == (["refresh_token"], ["a&b"])


def redirecting(image, base):
    def handle(handler, request):
        if request.target.startswith("/moved") or "/blobs/" not in request.target:
            image.serve(handler, request)
        else:
            handler.reply(307, "moved", {"Location": f"{base()}/moved{request.target}"})

    return handle


@pytest.mark.parametrize("change", ["nothing", "port", "host", "scheme"])
def test_credentials_follow_no_redirect_to_another_origin(caller, image, authority, change):
    def base():
        return {
            "nothing": "",
            "port": f"http://127.0.0.1:{other.port}",
            "host": f"http://127.0.0.2:{other.port}",
            "scheme": f"https://127.0.0.1:{other.port}",
        }[change]

    with http_mock(basic(redirecting(image, base))) as registry:
        place = {
            "host": {"address": "127.0.0.2", "port": registry.port},
            "scheme": {"tls": authority.issue("127.0.0.1")},
        }
        with http_mock(image.serve, **place.get(change, {})) as other:
            log_in(caller, auths={f"127.0.0.1:{registry.port}": {"auth": LOGIN}})
            row = imported(caller, at(registry), env={"SSL_CERT_FILE": str(authority.pem)})
    assert contents(caller, row) == MERGED
    assert authorizations(other) == (set() if change == "nothing" else {None})


def test_another_origin_cannot_ask_for_credentials(caller, image):
    def ask(handler, _):
        realm = f"http://127.0.0.1:{other.port}/token"
        handler.reply(401, "", {"WWW-Authenticate": f'Bearer realm="{realm}"'})

    handle = redirecting(image, lambda: f"http://127.0.0.1:{other.port}")
    with http_mock(ask) as other, http_mock(basic(handle)) as registry:
        log_in(caller, auths={f"127.0.0.1:{registry.port}": {"auth": LOGIN}})
        assert "401" in refused(caller, at(registry))
    assert authorizations(other) == {None}


def test_redirects_lead_neither_to_files_nor_round_for_ever(caller):
    for location, message in (f"file://{caller.home}", "not HTTP"), ("/again", "more than 10"):
        with http_mock(lambda h, _, to=location: h.reply(302, "", {"Location": to})) as registry:
            assert message in refused(caller, at(registry))


def test_plain_http_is_for_loopback_or_when_asked(caller, image, elsewhere):
    with http_mock(image.serve, address=elsewhere) as far:
        handle = redirecting(image, lambda: f"http://{elsewhere}:{far.port}")
        with http_mock(handle) as near:
            assert "--plain-http" in refused(caller, at(far, elsewhere))
            assert "--plain-http" in refused(caller, at(near))
            assert not [request for request in far.requests if request.method == "GET"]
            imported(caller, at(far, elsewhere), "--plain-http")
            imported(caller, at(near), "--plain-http")


def test_a_certificate_must_be_trusted_and_for_the_host(caller, image, authority):
    trusting = {"SSL_CERT_FILE": str(authority.pem)}
    with http_mock(image.serve, tls=authority.issue("other.test")) as registry:
        assert "certificate" in refused(caller, at(registry), env=trusting)
    with http_mock(image.serve, tls=authority.issue("127.0.0.1")) as registry:
        assert "SSL_CERT_FILE" in refused(caller, at(registry))
        assert registry.requests == []
        imported(caller, at(registry), env=trusting)


def test_docker_hub_through_a_proxy(caller, image, authority):
    asked = set()

    def tunnel(client):
        asked.add(client.recv(65536).split()[1])
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(("127.0.0.1", hub.port)) as server:
            while True:
                for ready in select.select([client, server], [], [])[0]:
                    if not (data := ready.recv(65536)):
                        return
                    (server if ready is client else client).sendall(data)

    certificate = authority.issue("registry-1.docker.io")
    log_in(caller, auths={"https://index.docker.io/v1/": {"auth": LOGIN}})
    with http_mock(basic(image.serve), tls=certificate) as hub, tcp_mock(tunnel) as proxy:
        env = {"HTTPS_PROXY": f"http://127.0.0.1:{proxy.port}", "SSL_CERT_FILE": str(authority.pem)}
        assert contents(caller, imported(caller, "python", env=env)) == MERGED
    assert asked == {b"registry-1.docker.io:443"}
    assert hub.requests[0].target == "/v2/library/python/manifests/latest"


def test_a_malformed_proxy_is_not_quoted(caller):
    env = {"HTTPS_PROXY": "wrong://me:made-up-password@127.0.0.1:1"}
    done = caller("template", "import", "t", "registry.test/app", env=env)
    assert "HTTPS_PROXY" in done.stderr and "made-up-password" not in done.stderr


@pytest.mark.parametrize("honours_range", [True, False])
def test_a_download_survives_refusals_and_breaks(caller, image, honours_range):
    ranges = []

    def handle(handler, request):
        body = image.body(request)
        if not image.is_first_layer(request):
            return handler.reply(200, body)
        ranges.append(request.headers["Range"])
        if len(ranges) == 1:
            handler.close_connection = True
            head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n"
            return handler.wfile.write(head.encode() + body[:5000])
        if len(ranges) == 2:
            return handler.reply(503, "later")
        if not honours_range:
            return handler.reply(200, body)
        part = f"bytes 5000-{len(body) - 1}/{len(body)}"
        return handler.reply(206, body[5000:], {"Content-Range": part})

    with http_mock(handle) as registry:
        assert contents(caller, imported(caller, at(registry))) == MERGED
    assert ranges == [None, "bytes=5000-", "bytes=5000-"]


def test_retries_end(caller):
    error = json.dumps({"errors": [{"message": "slow \x1b[2Jdown"}]})
    for status, headers, count in (500, {}, 5), (429, {"Retry-After": "3600"}, 1), (403, {}, 1):
        with http_mock(lambda h, _, s=status, more=headers: h.reply(s, error, more)) as registry:
            assert f"{status} (slow \\x1b[2Jdown)" in refused(caller, at(registry))
        assert [request.method for request in registry.requests].count("GET") == count


def test_content_must_match_its_digest(caller, image):
    good = image.blobs.content[image.first_layer]
    # The first changes only gzip's timestamp, so that nothing but the digest can tell.
    for bad, message in (
        (good[:4] + b"time" + good[8:], "layer 1 of 2: it is corrupt: its digest"),
        (good[:-10], "layer 1 of 2: it is truncated"),
        (good + bytes(10), "layer 1 of 2: it is longer"),
    ):
        image.blobs.content[image.first_layer] = bad
        with http_mock(image.serve) as registry:
            assert message in refused(caller, at(registry))
    with http_mock(image.serve) as registry:
        assert "its manifest: it is corrupt" in refused(caller, f"{at(registry)}@{digest(b'')}")
        image.blobs.content[image.first_layer] = good
        imported(caller, f"{at(registry)}@{image.top['digest']}")


def test_odd_manifests(caller, image):
    blobs, manifest = image.blobs, image.top
    document = json.loads(blobs.content[manifest["digest"]])
    encrypted = [layer | {"mediaType": "tar+gzip+encrypted"} for layer in document["layers"]]
    with http_mock(image.serve) as registry:
        for odd, message in (
            (document | {"manifests": []}, "an index and an image at once"),
            (document | {"schemaVersion": 1}, "not of schema version 2"),
            (document | {"layers": encrypted}, "tar+gzip+encrypted"),
            (document | {"padding": "x" * (4 << 20)}, "larger than 4 MiB"),
        ):
            image.top = blobs.add("manifest.v1+json", odd)
            assert message in refused(caller, at(registry))
        wrong = blobs.image(tar(file("wrong")))
        image.top = blobs.index(
            wrong | platform(ARCHITECTURE, variant="v9"),
            wrong | {"mediaType": "application/unknown"},
            blobs.index(manifest | platform(ARCHITECTURE), wrong | platform(ARCHITECTURE)),
        )
        assert contents(caller, imported(caller, at(registry))) == MERGED


def test_a_stored_layer_is_neither_fetched_again_nor_collected_under_an_import(caller, image):
    has_asked, may_go_on = threading.Event(), threading.Event()

    def handle(handler, request):
        if request.target.endswith(image.blobs.layers_of(image.top)[1]):
            has_asked.set()
            may_go_on.wait(60)
        image.serve(handler, request)

    imported(caller, image.blobs.write_layout(new_path(caller), image.blobs.image(BASE)), name="a")
    terminal, its_end = pty.openpty()
    with (
        http_mock(handle) as registry,
        caller.start("template", "import", "t", at(registry), stderr=its_end) as process,
        open(terminal, "rb", buffering=0) as screen,
    ):
        os.close(its_end)
        assert has_asked.wait(60)
        assert b"\r\x1b[Khutch: importing 127.0.0.1" in screen.read(4096)
        assert caller("template", "rm", "a").returncode == 0
        assert len(stored(caller, "layers")) == 1
        may_go_on.set()
        assert process.wait(60) == 0
    assert not any(map(image.is_first_layer, registry.requests))
    assert len(stored(caller, "layers")) == 2


def test_documents_must_be_what_they_say(caller, image):
    manifest = json.loads(image.blobs.content[image.top["digest"]])
    index_type = "application/vnd.oci.image.index.v1+json"
    chart = manifest["config"] | {"mediaType": "application/vnd.cncf.helm.config.v1+json"}
    other_root = image.blobs.image(rootfs={"type": "other", "diff_ids": []})
    signature = other_root | {"artifactType": "application/vnd.example.signature"}
    index = {"schemaVersion": 2, "mediaType": index_type, "manifests": [signature, image.top]}

    def serving(document, media_type):
        def handle(handler, request):
            if request.target.endswith("/1"):
                handler.reply(200, json.dumps(document), {"Content-Type": f"{media_type}; a=b"})
            else:
                image.serve(handler, request)

        return http_mock(handle)

    for document, media_type, complaint in (
        (manifest, index_type, "and the registry that it is"),
        (manifest | {"mediaType": index_type}, "text/plain", "is not an image's"),
        (manifest | {"config": chart}, "text/plain", "not a container image"),
        (index | {"manifests": [other_root]}, index_type, "rootfs is not 'layers'"),
    ):
        with serving(document, media_type) as registry:
            assert complaint in refused(caller, at(registry))
    with serving(index, index_type) as registry:
        assert contents(caller, imported(caller, at(registry))) == MERGED
