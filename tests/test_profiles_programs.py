"""What an agent is installed with, and what it starts: a browser and a database."""

import shutil
from pathlib import Path

import pytest
from conftest import fresh_hutch, require
from harness import SYSTEM_PATH
from injecting import output_of

# The folder on PATH, where the program really is, and a file beside it that must stay unseen.
INSTALLATIONS = {
    "npm prefix": (".npm-global/bin", ".npm-global/lib/node_modules/a/cli", ".npmrc"),
    "nvm": (".nvm/versions/node/v22/bin", ".nvm/versions/node/v22/lib/cli", ".nvm/.npmrc"),
    "yarn": (".yarn/bin", ".config/yarn/global/node_modules/a/cli", ".config/yarn/token"),
    "bun": (".bun/bin", ".bun/install/global/node_modules/a/cli", ".bun/bunfig.toml"),
    "Homebrew": (".linuxbrew/bin", ".linuxbrew/Caskroom/a/1/cli", ".linuxbrew/etc/npmrc"),
    "uv": (".local/bin", ".local/share/uv/tools/a/bin/cli", ".local/share/uv/credentials/a"),
    "pipx": (".local/bin", ".local/share/pipx/venvs/a/bin/cli", ".local/share/keyrings/a"),
    "Claude Code's": (
        ".local/bin",
        ".local/share/claude/versions/2.1",
        ".claude/.credentials.json",
    ),
    "Codex's": (".local/bin", ".codex/packages/standalone/current/codex", ".codex/auth.json"),
    "OpenCode's": (".opencode/bin", ".opencode/bin/cli", ".local/share/opencode/auth.json"),
}


@pytest.mark.parametrize("kind", INSTALLATIONS)
def test_an_agent_is_found_however_it_was_installed(caller, kind):
    folder, program, private = (caller.home / path for path in INSTALLATIONS[kind])
    caller.write(private, "canary")
    # Each keeps its state beside its programs.
    script = f"#!/bin/sh\nmkdir -p {private.parent} ~/.local/state && echo ran >>{private}\n"
    (caller.mkdir(folder) / "tool").symlink_to(caller.write(program, script, 0o755))
    env = {"PATH": f"{folder}:{SYSTEM_PATH}"}
    for runs in 1, 2:
        done = caller.sh(f"tool && cat {private}", "--profile=agent", env=env)
        assert output_of(done) == "ran\n" * runs
    assert private.read_text() == "canary"


@pytest.fixture
def user(prefix, identities, workspace):
    """Not root, which PostgreSQL refuses to be."""
    who = "single" if "single" in identities else "caller"
    with fresh_hutch(prefix, identities, workspace, who) as made:
        yield made


@pytest.mark.slow
def test_headless_chromium_renders_a_preview(user):
    if not Path("/etc/chromium.d").is_dir() and "ubuntu" in Path("/etc/os-release").read_text():
        pytest.skip("Ubuntu's Chromium is a snap")
    require(shutil.which("chromium", path=SYSTEM_PATH), "chromium")
    page = "<body><script>document.body.append('sum-' + 6 * 7)</script>"
    user.write(user.project / "index.html", page)
    script = """
        python3 -m http.server -b 127.0.0.1 8000 2>/dev/null >&2 &
        until curl -so /dev/null localhost:8000; do sleep 0.1; done
        chromium --headless --screenshot=page.png --dump-dom http://localhost:8000/
    """
    assert "sum-42" in output_of(user.sh(script, "--profile=agent", timeout=300))
    assert (user.project / "page.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_postgresql_server_keeps_its_data_between_runs(user):
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    require(found, "postgresql")
    env = {"PATH": f"{found[-1].parent}:{SYSTEM_PATH}"}

    def query(first, sql):
        script = f"""set -e; export PGDATA=~/data; {first}
            pg_ctl start -swl ~/log || cat ~/log >&2
            psql -qAt {sql} postgres; pg_ctl stop -s"""
        return output_of(user.sh(script, "--profile=agent", env=env, timeout=300))

    query("initdb --no-sync >/dev/null", "-c 'create table t as select 42'")
    assert query("", "-h localhost -c 'table t'") == "42\n"
