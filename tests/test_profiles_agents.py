"""The real coding agents, each under its profile, against a stand-in for its model's API."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import require
from harness import SYSTEM_PATH
from model_api import FINAL_WORDS, HOSTS, model_api
from networking import certified, mapped, need_root

KEY = "made-up-key-5b1e0c77d2a94f3e"
# What it prints is not in its own text, so the model can have it only from a real run.
COMMAND = (
    "echo work >made && git add made && git commit -qm Work && printf result-%s 42; "
    "env; grep -rs -e key -e KEY ~/.claude.json ~/.codex/auth.json; true"
)
CLAUDE = ["claude", "--dangerously-skip-permissions", "-p", "Go"]
CODEX = ["codex", "exec", "Go"]
CASES = {
    "claude": ("ANTHROPIC_API_KEY", "X-Api-Key", CLAUDE),
    "claude-subscription": ("CLAUDE_CODE_OAUTH_TOKEN", "Authorization", CLAUDE),
    "codex": ("OPENAI_API_KEY", "Authorization", CODEX),
    "codex-subscription": (
        "CODEX_ACCESS_TOKEN",
        "Authorization",
        [*CODEX, "--disable", "enable_request_compression"],
    ),
    "gemini": (
        "GEMINI_API_KEY",
        "X-Goog-Api-Key",
        ["gemini", "--yolo", "-m", "gemini-2.5-pro", "-p", "Go"],
    ),
    "opencode": (
        "ANTHROPIC_API_KEY",
        "X-Api-Key",
        ["opencode", "run", "-m", "anthropic/claude-sonnet-4-5", "Go"],
    ),
}


@pytest.fixture
def path():
    """As after `npm install --global`, with a Node that is not the system's."""
    prefix = os.environ.get("HUTCH_TEST_AGENTS")
    node = shutil.which(os.environ.get("HUTCH_TEST_NODE", "node"))
    require(prefix and node, "the coding agents, in the npm prefix named by HUTCH_TEST_AGENTS")
    return f"{prefix}/bin:{Path(node).parent}:{SYSTEM_PATH}"


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_an_agent_commits_through_one_tool_call(caller, path, case):
    need_root()
    variable, header, argv = CASES[case]
    caller.write(caller.home / ".gitconfig", "[user]\nname = Ann Lee\nemail = ann@example.test\n")
    subprocess.run(["git", "init", "-q", caller.project], env=caller.env, check=True)
    # Inside hutch these would fail every command.
    inner = {"sandbox": {"enabled": True, "failIfUnavailable": True}}
    caller.write(caller.project / ".claude/settings.json", json.dumps(inner))
    caller.write(caller.project / ".gemini/settings.json", '{"tools": {"sandbox": "docker"}}')
    certificate, env = certified(caller, *HOSTS)
    env |= {"PATH": path, variable: KEY}
    flags = ["--profile", argv[0], *mapped(*HOSTS)]

    with model_api(certificate, COMMAND) as api:
        done, report = caller.reported(*flags, "--", *argv, env=env, timeout=300)

    assert done.returncode == 0 and FINAL_WORDS in done.stdout, done.stdout + done.stderr
    assert report["blocked_connections"] == []
    assert {turn.headers[header].removeprefix("Bearer ") for turn in api.turns} == {KEY}
    told = [json.dumps(json.loads(turn.body)) for turn in api.turns]
    assert any("result-42" in text for text in told)
    assert not any(KEY in text for text in [*told, done.stdout, done.stderr])
    log = ["git", "-C", caller.project, "log", "--format=%an <%ae> %s"]
    assert subprocess.check_output(log, env=caller.env) == b"Ann Lee <ann@example.test> Work\n"
