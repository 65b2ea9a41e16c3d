"""A real tmux, on a socket of its own, with an interactive bash to type at."""

import contextlib
import os
import re
import shutil
import subprocess
import termios
from pathlib import Path

from conftest import require
from harness import wait_until

PROMPT = "outer$"


class Tmux:
    def __init__(self, hutch):
        self.hutch = hutch
        self.env = hutch.env | {
            "PATH": f"{Path(hutch.program).parent}:{hutch.env['PATH']}",
            "PS1": PROMPT + " ",
            "HISTFILE": "/dev/null",
        }

    def __call__(self, *args):
        argv = ["tmux", "-S", self.hutch.folder / "tmux.sock", "-f", "/dev/null", *args]
        done = subprocess.run(
            self.hutch.identity.wrap([str(word) for word in argv]),
            env=self.env,
            cwd=self.hutch.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=30,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    @property
    def screen(self):
        return self("capture-pane", "-p", "-J")

    def value(self, *names):
        """What tmux knows of the pane, such as `alternate_on`."""
        return self("display", "-p", " ".join(f"#{{{name}}}" for name in names)).strip()

    @contextlib.contextmanager
    def device(self):
        fd = os.open(self.value("pane_tty"), os.O_RDONLY | os.O_NOCTTY)
        try:
            yield fd
        finally:
            os.close(fd)

    @property
    def is_raw(self):
        """Has hutch taken the keyboard? Shells and pagers leave its signals on."""
        with self.device() as fd:
            return not termios.tcgetattr(fd)[3] & termios.ISIG

    @property
    def job(self):
        """The pid that leads the foreground job."""
        stat = Path(f"/proc/{self.value('pane_pid')}/stat").read_text()
        return int(stat.rpartition(")")[2].split()[5])

    def press(self, *keys):
        self("send-keys", *keys)

    def enter(self, line):
        self("send-keys", "-l", "--", line + " " * line.endswith(";"), ";", "send-keys", "Enter")

    def expect(self, pattern):
        """Waits until the screen has a match, in which ^ and $ stand for a line's ends."""
        try:
            return wait_until(lambda: re.search(pattern, self.screen, re.MULTILINE), pattern)
        except AssertionError as error:
            raise AssertionError(f"{error} is on the screen:\n{self.screen}") from None

    def expect_prompt(self):
        self.expect(re.escape(PROMPT) + r"\s*\Z")

    def start(self, line):
        """Enters a command at the prompt, on a screen that holds nothing else."""
        self.expect_prompt()
        self.press("C-l")
        self.expect(r"\A" + re.escape(PROMPT) + r"\s*\Z")
        self.enter(line)

    def status(self):
        """The exit code of the command before the prompt."""
        self.start("echo status=$?")
        return int(self.expect(r"^status=(\d+)")[1])


@contextlib.contextmanager
def session(hutch):
    require(shutil.which("tmux"), "tmux")
    tmux = Tmux(hutch)
    tmux("new-session", "-d", "-x100", "-y30", "bash", "--norc", "--noprofile")
    try:
        yield tmux
        assert "Sanitizer" not in tmux.screen, tmux.screen
    finally:
        tmux("kill-server")
