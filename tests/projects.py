"""A git repository for a test to work in, from outside and from inside a sandbox."""

import subprocess

SECRET = "canary-7f3a91"
IDENTITY = "[user]\nname = Test\nemail = test@example.test\n"
# For scripts inside, where the home folder is empty.
PREAMBLE = (
    f"set -e; printf '{IDENTITY}' > ~/.gitconfig; git config --global protocol.file.allow always\n"
)


class Project:
    def __init__(self, hutch):
        self.hutch = hutch
        self.top = hutch.project
        hutch.write(hutch.home / ".gitconfig", IDENTITY + '[protocol "file"]\nallow = always\n')

    def outside(self, script, cwd=None):
        """Runs a script on the host, as the project's owner."""
        done = subprocess.run(
            self.hutch.identity.wrap(["/bin/bash", "-ec", script]),
            cwd=cwd or self.top,
            env=self.hutch.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def init(self, files=None, folder=None):
        folder = self.hutch.mkdir(folder or self.top)
        for name, text in ({"code.txt": "one\n"} | (files or {})).items():
            self.hutch.write(folder / name, text)
        self.outside("git init -qb main; git add -Af; git commit -qm first", folder)
        return self

    def write(self, name, text, mode=0o644):
        return self.hutch.write(self.top / name, text, mode)

    def inside(self, script, *flags, **options):
        """Runs a script that must succeed, with the current folder writable."""
        done = self.hutch.sh(PREAMBLE + script, "--rw", ".", *flags, **options)
        assert done.returncode == 0, done.stderr
        return done

    def live(self, *flags):
        """A sandbox with a shell that `ask` can give commands to."""
        return self.hutch.start("run", *flags, "--", "bash", stdin=subprocess.PIPE)


def ask(shell, command):
    """The output of a command in a live shell, errors included."""
    shell.stdin.write(f"{{ {command}\n}} 2>&1 </dev/null; echo; echo END\n")
    shell.stdin.flush()
    lines = []
    while (line := shell.stdout.readline()) != "END\n":
        assert line, shell.stderr.read()
        lines.append(line)
    return "".join(lines).strip()


def finish(shell):
    """Ends a live shell, and returns what hutch said."""
    said = shell.communicate("exit 0\n", timeout=60)[1]
    assert shell.returncode == 0, said
    return said
