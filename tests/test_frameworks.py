"""Agent frameworks' own E2B integrations, with scripted models."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from conftest import REPOSITORY, require
from serving import as_caller

pytestmark = [pytest.mark.slow, pytest.mark.plain, as_caller]
EXAMPLES, SCRIPTS = REPOSITORY / "examples/frameworks", REPOSITORY / "tests/frameworks"
OPENAI, OTHERS = "openai-agents", "smolagents-deepagents"


def run(server, venv, *words):
    python = Path(os.environ.get("HUTCH_TEST_FRAMEWORKS", ""), venv, "bin/python")
    require(python.exists(), "the frameworks, which scripts/test installs")
    env = server.env | {"HOME": str(server.hutch.home)}
    done = subprocess.run([python, *words], env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_smolagents(server):
    answer = run(server, OTHERS, EXAMPLES / "with_smolagents.py")
    assert re.search(r"^900 cents, in \w{20}$", answer, re.MULTILINE)


def test_the_openai_agents_sdk(server):
    assert "Output:\n93\n" in run(server, OPENAI, EXAMPLES / "with_openai_agents.py")


def test_deep_agents(server):
    assert run(server, OTHERS, EXAMPLES / "with_deep_agents.py").startswith("42\n")


@pytest.mark.parametrize("how", [("e2b", "tar"), ("e2b_code_interpreter", "snapshot")])
def test_the_rest_of_openais_client(server, how):
    assert "all well" in run(server, OPENAI, SCRIPTS / "openai_agents_session.py", *how)


def test_the_rest_of_the_other_two(server):
    assert "all well" in run(server, OTHERS, SCRIPTS / "backends.py")
