"""E2B's clients, at the oldest version that hutch supports and at the newest."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tiny_images as images
from conftest import require
from e2b import Sandbox
from serving import access, as_caller
from test_serve_js import FOLDER, find_node

JOURNEY = Path(__file__).parent / "clients/journey.py"
BASICS = "commands terminals files pauses"
EVERYTHING = f"{BASICS} snapshots volumes secrets cells"


def travel(hutch, *command, env=None):
    done = hutch("serve", "--", *command, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("manner", ["sync", "async"])
def test_the_newest_python_sdk(caller, manner):
    assert travel(caller, sys.executable, JOURNEY, manner)[1:] == EVERYTHING.split()


@pytest.mark.parametrize("manner", ["sync", "async"])
@pytest.mark.parametrize(
    ("version", "legs"), [("2.7.0", BASICS), ("2.26.0", f"{BASICS} snapshots volumes cells")]
)
@pytest.mark.plain
def test_the_oldest_python_sdks(caller, version, legs, manner):
    """The second is the oldest that the oldest interpreter package takes."""
    folder = os.environ.get("HUTCH_TEST_OLD_SDKS")
    require(folder, "HUTCH_TEST_OLD_SDKS, which scripts/test sets")
    env = {"PYTHONPATH": f"{folder}/{version}"}
    taken = travel(caller, sys.executable, "-S", JOURNEY, manner, env=env)
    assert taken == [version, *legs.split()]


def js_package(name):
    require((FOLDER / "node_modules" / name).is_dir(), "`npm ci` in tests/js")
    return name


@pytest.mark.parametrize(
    ("packages", "legs"),
    [
        ("e2b @e2b/code-interpreter", EVERYTHING),
        ("e2b-oldest code-interpreter-oldest", f"{BASICS} snapshots cells"),
    ],
    ids=["newest", "oldest"],
)
def test_the_javascript_sdks(caller, packages, legs):
    names = map(js_package, packages.split())
    assert travel(caller, find_node(), FOLDER / "journey.mjs", *names) == legs.split()


def cli_of(server, package):
    program = find_node(), FOLDER / "node_modules" / js_package(package) / "dist/index.js"
    env = server.hutch.env | server.env | {"NO_UPDATE_NOTIFIER": "1", "NO_COLOR": "1"}

    def run(*arguments, text="", status=0):
        options = {"env": env, "input": text, "capture_output": True, "text": True, "timeout": 120}
        done = subprocess.run([*program, *arguments], check=False, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


@as_caller
@pytest.mark.slow
@pytest.mark.plain
@pytest.mark.parametrize("package", ["@e2b/cli", "cli-oldest"])
def test_the_command_line_client_manages_sandboxes(server, package):
    cli = cli_of(server, package)
    name = re.search(r"\b[a-z0-9]{20}\b", cli("sandbox", "create", "base", "--detach"))[0]
    assert cli("sandbox", "exec", name, "tee note; exit 3", text="piped", status=3) == "piped"
    cli("sandbox", "pause", name)
    listed = json.loads(cli("sandbox", "list", "--state=paused", "--format=json"))
    assert [each["sandboxId"] for each in listed] == [name]
    cli("sandbox", "resume", name)
    assert Sandbox.connect(name).files.read("note") == "piped"
    assert name in cli("sandbox", "info", name)
    assert "paused" in cli("sandbox", "logs", name)
    assert "Memory" in cli("sandbox", "metrics", name)
    cli("sandbox", "kill", name)
    assert Sandbox.list().next_items() == []


@as_caller
@pytest.mark.slow
@pytest.mark.plain
def test_the_command_line_client_manages_templates(server):
    cli, folder = cli_of(server, "@e2b/cli"), server.hutch.project
    images.store(server.hutch, "tiny", images.busybox(), images.accounts())
    (folder / "note").write_text("copied")
    (folder / "Dockerfile").write_text("FROM tiny\nCOPY note /note\n")
    cli("template", "create", "made", "--path", folder)
    assert "made" in cli("template", "list")
    with Sandbox.create("made") as sandbox:
        assert sandbox.files.read("/note") == "copied"
    cli("template", "delete", "made", "--yes")
    assert "made" not in cli("template", "list")


@as_caller
def test_a_token_alone_leads_to_its_own_sandbox_and_no_other(server):
    with Sandbox.create() as first, Sandbox.create() as second:
        tokens = [access(server, sandbox)["X-Access-Token"] for sandbox in (first, second)]
        first.files.write("note", "first")

        def read(token):
            headers = {"X-Access-Token": token, "X-API-Key": None}
            return server.request("GET", "/files?path=note", headers=headers)

        assert read(tokens[0]) == (200, b"first")
        assert [read(token)[0] for token in (tokens[1], tokens[0][:-1], "")] == [404, 502, 502]
