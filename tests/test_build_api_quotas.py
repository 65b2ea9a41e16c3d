"""What a tenant's builds may take: disk, memory, CPUs and tags."""

import contextlib

import pytest
from conftest import USERS, fresh_hutch
from e2b import BuildException, Sandbox, SandboxException, Template
from harness import wait_until
from mocks import http_mock
from serving import unique_name
from serving_builds import (
    BareImage,
    built,
    failure,
    offer,
    outcome,
    running,
    start,
    store_base,
    upload,
)
from tenancy import Tenant
from tiny_images import stored_layers, text

as_caller = pytest.mark.parametrize("shared_server", ["caller"], indirect=True, scope="module")


@pytest.fixture(scope="module", params=USERS)
def shared_server(request, prefix, identities, workspace):
    with fresh_hutch(prefix, identities, workspace, request.param) as made:
        store_base(made)
        with made.serve("--isolation=process", "--allow=none") as served:
            yield served


@pytest.fixture
def server(shared_server, point_sdk):
    return point_sdk(shared_server)


def filled(mebibytes):
    command = f"head -c {mebibytes << 20} /dev/urandom > /tmp/{unique_name()}"
    return Template().from_template("base").run_cmd(command)


@pytest.mark.slow
def test_layers_and_uploads_share_a_quota_of_disk(server):
    own = {"api_key": Tenant(server.hutch, "--max-template-disk=8M").key}
    other = {"api_key": Tenant(server.hutch, "--max-template-disk=8M").key}
    others, kept = filled(4), filled(1)
    Template.delete(built(others, **other)[0], **other)
    built(kept, **own)
    first = built(filled(3), **own)[0]
    layers = stored_layers(server.hutch)
    assert "raise --max-template-disk" in failure(filled(3), **own)
    assert stored_layers(server.hutch) == layers

    with Sandbox.create(first, **own):
        Template.delete(first, **own)
        assert "raise --max-template-disk" in failure(filled(3), **own)

    def fits():
        with contextlib.suppress(BuildException):
            return built(filled(3), **own)

    wait_until(fits, "the sandbox has let go of its template, whose cached step gives way", 60)
    assert "(cached)" in built(kept, **own)[1] and "(cached)" in built(others, **other)[1]

    path = offer(server, own["api_key"])[1]
    too_large = {"X-API-Key": None, "Content-Length": str((2 << 20) + 1)}
    assert server.request("PUT", path, None, too_large)[0] == 413
    assert upload(server, path, bytes(2 << 20)) == 200


@as_caller
def test_a_pulled_image_counts_too(server):
    with http_mock(BareImage(more={"/large": text("x" * (4 << 20))})) as registry:
        policy = {"host-port": [str(registry.port)]}
        key = Tenant(server.hutch, "--max-template-disk=4M", policy=policy).key
        layers = stored_layers(server.hutch)
        message = failure(Template().from_image(f"localhost:{registry.port}/app"), api_key=key)
    assert "raise --max-template-disk" in message
    assert stored_layers(server.hutch) <= layers


@as_caller
@pytest.mark.parametrize("quota", ["--max-memory=300M", "--max-cpus=1.5"])
def test_a_build_counts_as_a_sandbox_for_memory_and_cpus(server, quota):
    key, flag = Tenant(server.hutch, quota).key, quota.partition("=")[0]
    small = {"cpuCount": 1, "memoryMB": 200}
    sandbox = {"api_key": key, "metadata": {"hutch.cpus": "1", "hutch.memory": "200M"}}

    def ask(**amounts):
        return server.request("POST", "/v3/templates", {"name": "a"} | amounts, {"X-API-Key": key})

    assert ask()[0] == 400 and flag in ask()[1]["message"]
    assert outcome(server, start(server, "a", running(), key, **small), key)["status"] == "ready"
    with Sandbox.create("a", **sandbox):
        assert ask(**small)[0] == 429
    start(server, "a", running("sleep 100"), key, **small)
    assert ask(**small)[0] == 429
    with pytest.raises(SandboxException, match=flag):
        Sandbox.create("a", **sandbox)


@as_caller
def test_a_tag_that_exists_lets_no_others_past_the_limit(server):
    key = Tenant(server.hutch, "tagger").key
    built(Template().from_template("base"), "a", api_key=key)
    names = server.hutch.state / "templates/names/~tagger"
    for number in range(1998):
        (names / f"a:{number}").hardlink_to(names / "a:latest")

    def ask(*tags):
        body = {"name": "a:default", "tags": tags}
        return server.request("POST", "/v3/templates", body, {"X-API-Key": key})[0]

    assert (ask("x", "y"), ask("x", "1", "2")) == (429, 202)
    Template.assign_tags("a", ["x", "1"], api_key=key)
    body = {"target": "a", "tags": ["y"]}
    assert server.request("POST", "/templates/tags", body, {"X-API-Key": key})[0] == 429
