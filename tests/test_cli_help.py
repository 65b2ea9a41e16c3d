"""Help, man pages and completions."""

import re
import shutil
import subprocess

import pytest
from conftest import require
from e2b_code_interpreter import Sandbox
from terminal import Terminal


@pytest.mark.parametrize(
    ("words", "guess"),
    [("sevre", "'serve'"), ("lgos", "'logs'"), ("rm", "'kill'"), ("logs --folow x", "--follow")],
)
def test_a_slip_gets_a_guess(caller, words, guess):
    done = caller(*words.split())
    assert (done.returncode, f"did you mean {guess}?" in done.stderr) == (125, True)


def test_every_command_has_a_page_with_all_its_flags(caller):
    require(shutil.which("groff"), "groff-base")
    commands = re.findall(r"^  (\w+)  ", caller("--help").stdout, re.MULTILINE)
    assert len(commands) > 20
    for command in commands:
        page = caller.prefix / f"share/man/man1/hutch-{command}.1"
        shown = subprocess.run(
            ["groff", "-man", "-Tascii", "-P-cbou", "-ww", page],
            capture_output=True,
            text=True,
            check=True,
        )
        flags = re.findall(r"^  (--\S+)", caller("help", command).stdout, re.MULTILINE)
        assert (shown.stderr, [flag for flag in flags if flag not in shown.stdout]) == ("", [])


def test_candidates(caller, point_sdk):
    def offered(*words):
        return [line.partition("\t")[0] for line in caller("complete", *words).stdout.splitlines()]

    assert offered("se") == ["serve", "secret"]
    assert offered("policy", "") == ["check", "explain", "trust", "untrust"]
    assert "--build-arg" in offered("template", "build", "--b")
    assert offered("serve", "--log-format", "") == ["text", "json"]
    assert offered("run", "--profile", "c") == ["claude", "codex"]
    assert offered("run", "--template", "") == ["host"]
    assert (offered("run", "--ro", ""), offered("run", "--", "")) == ([":files"], [":commands"])
    with caller.serve() as server:
        point_sdk(server)
        assert [Sandbox.create().sandbox_id] == offered("kill", "")


SHELLS = {
    "bash": (["--norc"], "source {}/bash-completion/completions/hutch"),
    "zsh": (["-f"], "fpath+={}/zsh/site-functions; autoload compinit; compinit -uD"),
    "fish": (["--no-config"], "source {}/fish/vendor_completions.d/hutch.fish"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(caller, shell):
    require(shutil.which(shell), shell)
    flags, loading = SHELLS[shell]
    caller.write(caller.project / "tenants.json", "{}")
    env = {"PATH": f"{caller.prefix}/bin:{caller.env['PATH']}", "TERM": "xterm"}
    caller.program = shutil.which(shell)
    with Terminal() as terminal, terminal.start(caller, *flags, env=env):
        terminal.type(
            f"{loading.format(caller.prefix / 'share')}; printf 'load%s\\n' ed\r".encode()
        )
        terminal.expect(b"loaded")
        # Ctrl-A and a printf make the line say what it has become.
        terminal.type(b"hutch ser\t--iso\tmic\t--config ten\t\x01printf '[%s]' \r")
        terminal.expect(b"[hutch][serve][--isolation][microvm][--config][tenants.json]")
