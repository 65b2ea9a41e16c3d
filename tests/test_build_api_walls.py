"""What a client's build can reach, and what it can learn of the operator's or another tenant's."""

import base64
import contextlib
import json
import re
import subprocess
import types

import pytest
from conftest import fresh_hutch, require
from e2b import Sandbox, SandboxException, Template, TemplateException
from images import file, tar
from mocks import http_mock
from serving import command_lines
from serving_builds import (
    HASH,
    BareImage,
    built,
    failure,
    fresh_name,
    inside,
    offer,
    outcome,
    running,
    start,
    store_base,
    upload,
)
from test_serve_js import FOLDER, find_node
from tiny_images import text

PASSWORD = "hunter2-of-the-client"
LOGIN = base64.b64encode(f"me:{PASSWORD}".encode()).decode()


@pytest.fixture(scope="module")
def world(prefix, identities, workspace):
    """A server that may reach `registry`, whose `handle` each test sets, but not `forbidden`."""
    made = types.SimpleNamespace()

    def delegate(handler, request):
        made.handle(handler, request)

    with contextlib.ExitStack() as stack:
        hutch = stack.enter_context(fresh_hutch(prefix, identities, workspace, "caller"))
        made.registry = stack.enter_context(http_mock(delegate))
        made.forbidden = stack.enter_context(http_mock(BareImage()))
        made.host = f"localhost:{made.registry.port}"
        store_base(hutch)
        auths = {"auths": {made.host: {"auth": LOGIN}}}
        hutch.write(hutch.home / ".docker/config.json", json.dumps(auths))
        shown = hutch.write(hutch.folder / "shown/file", "of the host").parent
        policy = {"host-port": [str(made.registry.port)], "allow": ["none"]}
        policy_file = hutch.write(hutch.folder / "tenant.json", json.dumps(policy))
        flags = [f"--host-port={made.registry.port}", f"--allow=public:{made.forbidden.port}"]
        flags += ["--isolation=process", f"--ro={shown}:/shown", "--secret=TOKEN=api.test"]
        made.server = stack.enter_context(hutch.serve(*flags, env={"TOKEN": "the-operators-token"}))
        for tenant, more in ("ann", []), ("bob", ["--max-builds=1", "--max-templates=3"]):
            done = hutch("key", "create", tenant, "--policy", policy_file, *more)
            assert done.returncode == 0, done.stderr
            setattr(made, tenant, re.search(r"e2b_\w+", done.stdout)[0])
        yield made


@pytest.fixture(autouse=True)
def server(world, point_sdk):
    world.registry.requests.clear()
    return point_sdk(world.server)


def test_a_bare_image_gets_what_e2b_adds(world):
    world.handle = BareImage()
    template = Template().from_image(f"{world.host}/app").run_cmd("id -un > who")
    name, log = built(template)
    assert "were not installed" in log
    script = "touch /code/a /usr/local/bin/b; echo $(cat who /marker) $PWD $FROM_IMAGE"
    assert inside(name, script) == "user bare /home/user yes"
    world.registry.requests.clear()
    assert "[step 1] RUN id -un > who (cached)" in built(template)[1]
    assert len(world.registry.requests) == 2  # the manifest and the configuration


def test_missing_tools_are_asked_of_the_images_package_manager(world):
    apt = text('#!/bin/sh\necho "$@" >> /asked\n', mode=0o755)
    world.handle = BareImage(more={"/bin/apt-get": apt, "/bin/git": apt})
    name, log = built(Template().from_image(f"{world.host}/app"))
    update, install, rule = inside(name, "cat /asked; ls /etc/sudoers.d").splitlines()
    assert update.endswith(" update") and rule == "user" and "were not installed" not in log
    assert {"sudo", "curl", "iproute2"} <= set(install.split()) and "git" not in install


def test_a_download_goes_only_where_the_policy_allows(world, server):
    port = world.forbidden.port
    for host in f"127.0.0.1:{port}", f"localhost:{port}", f"127.1:{port}":
        assert "its address is loopback" in failure(Template().from_image(f"{host}/app"))
    message = failure(Template().from_image(f"localhost:{port}/app"), api_key=world.ann)
    assert "no rule allows it" in message

    elsewhere, image = f"http://127.0.0.1:{port}/v2/app/manifests/1", f"{world.host}/app"
    world.handle = lambda handler, _: handler.reply(307, "", {"Location": elsewhere})
    assert "its address is loopback" in failure(Template().from_image(image))
    challenge = {"WWW-Authenticate": f'Bearer realm="{elsewhere}"'}
    world.handle = lambda handler, _: handler.reply(401, "", challenge)
    assert "its address is loopback" in failure(Template().from_image(image))
    assert world.forbidden.requests == []

    archive = server.hutch.folder / "root.tar"
    archive.write_bytes(BareImage().layer)
    for path in str(archive), "../root.tar", "-":
        assert "cannot name a template" in failure(Template().from_image(path))
    assert "may not connect to registry-1.docker.io" in failure(
        Template().from_image("root.tar"), api_key=world.ann
    )


def test_credentials_are_the_clients_own_and_stay_unseen(world, server):
    seen, image = [], BareImage(login=LOGIN)

    def handle(*call):
        seen.extend(word for argv in command_lines().values() for word in argv)
        image(*call)

    world.handle = handle
    name = f"{world.host}/private"
    assert "401" in failure(Template().from_image(name), api_key=world.ann)
    assert {request.headers["Authorization"] for request in world.registry.requests} == {None}
    wrong = failure(Template().from_image(name, "me", f"{PASSWORD}x"), api_key=world.ann)
    log = built(Template().from_image(name, "me", PASSWORD), api_key=world.ann)[1]
    assert "401" in failure(Template().from_image(name), api_key=world.ann)
    built(Template().from_image(name))
    for shown in wrong, log, server.log, " ".join(seen):
        assert PASSWORD not in shown and LOGIN not in shown


def test_a_layer_is_not_handed_over_for_its_digest(world):
    world.handle = image = BareImage("of the operator")
    template = Template().from_image(f"{world.host}/app")
    built(template)
    del image.blobs.content[image.blobs.layers_of(image.top)[0]]
    built(template)
    assert "blob unknown" in failure(template, api_key=world.ann)


def test_a_step_gets_its_tenants_network_and_secrets_and_no_host_path(world):
    world.handle = lambda handler, _: handler.reply(200, "reached\n")
    fetch = "wget -qO- http://127.0.0.1:{} || echo refused"
    template = (
        Template()
        .from_template("base")
        .run_cmd(f"{fetch.format(world.registry.port)}; {fetch.format(world.forbidden.port)}")
        .run_cmd('echo "token=${TOKEN:+set} $TOKEN"; cat /shown/file || true')
        .run_cmd("cat /proc/*/environ /proc/*/cmdline | tr '\\0' '\\n'", user="root")
    )
    log = built(template)[1]
    assert re.search(r"(?s)\nreached\n.*\nrefused\n", log) and "token=set " in log
    assert "the-operators-token" not in log and "of the host" not in log
    log = built(template, api_key=world.ann)[1]
    assert "\ntoken= \n" in log and "(cached)" not in log
    assert built(template, api_key=world.ann)[1].count("(cached)") == 3


def test_a_step_reads_its_tenants_secret_file_and_is_audited_under_its_name(world, server):
    hutch = server.hutch
    hutch.write(hutch.project / "token", "The operator's.\nAs a secret, it would be refused.")
    folder = hutch.write(hutch.project / "cat/token", "made-up").parent
    policy = {"secret": [{"name": "TOKEN", "hosts": ["api.test"], "file": "token"}], "allow": []}
    hutch.write(folder / "policy.json", json.dumps(policy))
    key = hutch("key", "create", "cat", "--policy=policy.json", cwd=folder).stdout.strip()
    assert key
    built(Template().from_template("base").run_cmd("! wget -q http://of-cat.test"), api_key=key)
    lines = map(json.loads, (hutch.state / "audit.jsonl").read_text().splitlines())
    assert {line.get("tenant") for line in lines if line.get("host") == "of-cat.test"} == {"cat"}


def test_tenants_see_their_own_templates_and_the_operators_public_ones(world, server):
    ann, bob = {"api_key": world.ann}, {"api_key": world.bob}
    anns = built(Template().from_template("base").set_envs({"WHO": "ann"}), **ann)[0]
    operators = built(Template().from_template("base"))[0]
    assert inside(anns, "echo $WHO", **ann) == "ann"
    for name, who in (anns, bob), (anns, {}), (operators, bob):
        assert not Template.exists(name, **who) and not Template.delete(name, **who)
        assert name not in [each.template_id for each in Template.list(**who).next_items()]
        assert "no template" in failure(Template().from_template(name), **who)
        with pytest.raises(SandboxException, match="not found"):
            Sandbox.create(name, **who)

    assert server.request("PATCH", f"/v2/templates/{operators}", {"public": True})[0] == 200
    assert inside(operators, "echo in", **bob) == "in"
    for name in operators, anns:
        headers = {"X-API-Key": world.ann}
        assert server.request("PATCH", f"/v2/templates/{name}", {"public": True}, headers)[0] == 403
    with pytest.raises(TemplateException, match="is the operator's"):
        Template.delete("base", **bob)
    with pytest.raises(TemplateException, match="is the operator's"):
        Template.assign_tags("base", "mine", **bob)
    built(Template().from_template("base").set_envs({"WHO": "bob"}), operators, **bob)
    assert inside(operators, "echo $WHO", **bob) == "bob"
    assert inside(operators, "echo $WHO", **ann) == ""
    assert server.hutch("template", "rm", "--cache").returncode == 0
    assert inside(anns, "echo $WHO", **ann) == "ann"
    assert anns in server.hutch("template", "ls", "--tenant", "ann").stdout
    assert server.hutch("template", "rm", "--tenant", "ann", anns).returncode == 0
    assert not Template.exists(anns, **ann)


def test_uploads_and_builds_are_each_tenants_own(world, server):
    assert upload(server, offer(server, world.ann)[1], tar(file("a", "secret"))) == 200
    assert offer(server, world.ann)[0] and not offer(server, world.bob)[0]
    recipe = running() | {"steps": [{"type": "COPY", "args": ["a", "/a"], "filesHash": HASH}]}
    path = start(server, "copied", recipe, world.ann)
    assert outcome(server, path, world.ann)["status"] == "ready"
    assert server.request("GET", path, None, {"X-API-Key": world.bob})[0] == 404
    state = outcome(server, start(server, "copied", recipe, world.bob), world.bob)
    assert "not uploaded" in state["reason"]["message"]


def test_quotas_of_builds_and_templates(world, server):
    def ask(name):
        return server.request("POST", "/v3/templates", {"name": name}, {"X-API-Key": world.bob})

    world.handle = lambda handler, _: handler.reply(503)
    waiting = running(f"until wget -qO- 127.0.0.1:{world.registry.port}; do sleep 0.1; done")
    path = start(server, "waits", waiting, world.bob)
    assert "--max-builds" in ask("next")[1]["message"]
    world.handle = lambda handler, _: handler.reply(200)
    assert outcome(server, path, world.bob)["status"] == "ready"
    while ask(name := fresh_name())[0] == 202:
        outcome(server, start(server, name, running(), world.bob), world.bob)
    assert "--max-templates" in ask(name)[1]["message"] and ask("waits:v2")[0] == 202


def test_the_javascript_sdk_builds_templates(world, server):
    require((FOLDER / "node_modules/e2b").is_dir(), "`npm ci` in tests/js")
    world.handle = BareImage(login=LOGIN)
    command = [find_node(), "--test", "--test-force-exit", "--test-reporter=tap"]
    env = server.env | {"IMAGE": f"{world.host}/app:1", "PASSWORD": PASSWORD}
    done = subprocess.run(
        [*command, FOLDER / "templates.test.mjs"],
        env=env | {"E2B_API_KEY": world.ann},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^# pass [1-9]", done.stdout, re.MULTILINE), done.stdout
