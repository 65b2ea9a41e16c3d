"""What the tests of --review share."""

import contextlib
import os
import stat
import subprocess
from pathlib import Path

from harness import processes_with, wait_until

GIT = "git -c user.name=t -c user.email=t@example.com -c init.defaultBranch=main -c gc.auto=0"


def on_host(hutch, script, cwd=None, **options):
    """Runs a script outside the sandbox, as the same user."""
    done = subprocess.run(
        hutch.identity.wrap(["/bin/bash", "-ec", script]),
        cwd=cwd or hutch.project,
        env=hutch.env,
        umask=0o022,
        capture_output=True,
        timeout=120,
        check=False,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def reviewed(hutch, script, *flags):
    done = hutch.sh("set -e; umask 022; " + script, "--review", *flags)
    assert done.returncode == 0, done.stderr
    return done


@contextlib.contextmanager
def paused(hutch, before, after=":"):
    """A run that has done `before`, and does `after` when the block ends."""
    steps = ["set -e", "umask 022", f"({before}) > /dev/null", "echo ready", "read -r _", after]
    script = "; ".join(steps) + f" # {hutch.folder}"
    arguments = ["run", "--review", "--", "bash", "-c", script]
    with hutch.start(*arguments, stdin=subprocess.PIPE) as run:
        assert run.stdout.readline() == "ready\n", run.stderr.read()
        yield run
        if run.poll() is None:
            _, errors = run.communicate("\n", timeout=120)
            assert run.returncode == 0, errors


def crash(hutch, script):
    with paused(hutch, script) as run:
        run.kill()
        run.wait()
    wait_until(lambda: not processes_with(f"# {hutch.folder}"), "the sandbox is gone")


def snapshot(top):
    """Every path beneath a folder, with its kind, permissions, owner and contents."""
    found = {}
    for parent, folders, files in os.walk(top):
        for path in (Path(parent, name) for name in folders + files):
            info = path.lstat()
            if stat.S_ISLNK(info.st_mode):
                contents = os.readlink(path)
            else:
                contents = path.read_bytes() if stat.S_ISREG(info.st_mode) else None
            found[str(path.relative_to(top))] = (stat.filemode(info.st_mode), info.st_uid, contents)
    return found


def texts(top):
    """The regular files beneath a folder, with their text."""
    return {
        path: contents.decode()
        for path, (_, _, contents) in snapshot(top).items()
        if isinstance(contents, bytes)
    }


def stored(hutch):
    return sorted((hutch.state / "reviews").glob("*"))


def listed(hutch, *args):
    """The lines of `hutch diff --stat`, without counts and warnings."""
    done = hutch("diff", "--stat", *args)
    assert done.returncode == 0, done.stderr
    return [line.strip().split("  ")[0] for line in done.stdout.splitlines()]


def apply(hutch, *args, code=0):
    done = hutch("apply", *args)
    assert done.returncode == code, done.stderr
    return done.stderr
