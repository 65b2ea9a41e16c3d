"""What is peculiar to the `gvisor` level. The behaviour suite covers the rest."""

import os
import stat
import subprocess
from pathlib import Path

import pytest
from e2b_code_interpreter import Sandbox
from harness import wait_until
from levels import SYSTEM_PATH, at_gvisor
from mocks import http_mock
from serving import attempt, descendants, output, status_of

pytestmark = at_gvisor

HOST = "mock.test"
NETWORK = f"--resolve={HOST}=127.0.0.1", f"--allow={HOST}:*"
# It keeps a number that only its memory has, and says it at each line that it is sent.
REMEMBER = "mkfifo ask; n=$RANDOM$RANDOM; exec 3<>ask; while read -u 3 to; do echo $n > $to; done"


def remember(sandbox, before=":"):
    sandbox.commands.run(f"{before}; {REMEMBER}", background=True, timeout=0).disconnect()
    return recall(sandbox)


def recall(sandbox):
    wait = "until [ {} ]; do sleep 0.02; done"
    ask = f"rm -f said; {wait.format('-p ask')}; echo said > ask; {wait.format('-s said')}"
    return output(sandbox, f"{ask}; cat said", timeout=30)


def part_of_runsc(ancestor, name):
    for pid in descendants(ancestor):
        if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(name.encode()):
            return pid
    raise AssertionError(f"no {name}")


def test_a_run_has_another_kernel_and_the_callers_ids_and_files(hutch):
    script = (
        "cat /proc/version; id -u; echo a > made; ls -n made; ls /tmp >/dev/null; chmod u+s made"
    )
    done = hutch.sh(script, "--rw", hutch.project)
    kernel, uid, listing = done.stdout.splitlines()
    assert kernel.endswith("2016") and os.uname().release not in kernel
    assert int(uid) == int(listing.split()[2]) == hutch.identity.uid
    assert done.stderr.count("\n") == 1 and "not permitted" in done.stderr, done.stderr
    made = (hutch.project / "made").stat()
    assert (made.st_uid, made.st_mode & stat.S_ISUID) == (hutch.identity.uid, 0)


def test_runsc_keeps_its_own_walls_and_a_mask_that_is_put_back_reaches_the_guest(caller):
    secret = caller.write(caller.project / ".env", "first")
    shown = caller.write(caller.project / "shown", "first\n")
    script = "cat shown; while read; do cat .env 2>/dev/null; echo; cat shown; done"
    with caller.start("run", "--", "bash", "-c", script, stdin=subprocess.PIPE) as run:
        assert run.stdout.readline() == "first\n"
        kernel, gofer = (part_of_runsc(run.pid, f"runsc-{name}") for name in ("sandbox", "gofer"))
        assert not Path(f"/proc/{kernel}/root/usr").exists()
        assert int(status_of(kernel)["Seccomp_filters"]) > 1
        # The pilot's would show the file server its own memory.
        assert Path(f"/proc/{gofer}/root/usr/bin").exists()
        assert not list(Path(f"/proc/{gofer}/root/proc").iterdir())
        # It has no power over the files of the host's other users.
        assert Path(f"/proc/{gofer}/uid_map").read_text().split()[2] == "1"

        for path, text in (shown, "second\n"), (secret, "second"):
            caller.write(caller.project / "next", text).rename(path)

        def sees_only_what_is_shown():
            print(file=run.stdin, flush=True)
            return [run.stdout.readline(), run.stdout.readline()] == ["\n", "second\n"]

        wait_until(sees_only_what_is_shown, "the mask is back")


def test_what_is_not_runsc_itself_is_refused(caller):
    wrapper = caller.write(caller.folder / "bin/runsc", '#!/bin/sh\nexec runsc "$@"\n', 0o755)
    done = caller("run", "--", "true", env={"PATH": f"{wrapper.parent}:{SYSTEM_PATH}"})
    assert done.returncode == 125
    assert "only a wrapper" in done.stderr


def test_a_hog_is_killed_and_forks_are_refused_and_the_sandbox_lives(caller, point_sdk):
    with caller.serve("--memory=128M", "--pids=24") as server:
        point_sdk(server)
        sandbox = Sandbox.create()
        number = remember(sandbox)
        hog = "python3 -S -c 'held = [b\"x\" * (1 << 20) for _ in range({})]'"
        assert attempt(sandbox, hog.format(40)).exit_code == 0
        assert attempt(sandbox, hog.format(1000)).exit_code != 0
        # Each child is busy for as long as its parent lives, which costs an older runsc the most.
        child = "select(undef, undef, undef, 0.02) while kill(0, $top); exit"
        forks = f"$top = $$; for (1..60) {{ if (fork // last) {{ $n++ }} else {{ {child} }} }}"
        # gVisor counts by user, and the agent's place is free where that is not the agent's user.
        assert 12 < int(output(sandbox, f"perl -e '{forks} print $n'")) <= 24 + 1
        assert recall(sandbox) == number

        # A guest's user could have the agent start anything as root.
        sockets = output(sandbox, "cat /proc/net/unix")
        assert "agent" in sockets and "@" not in sockets


@pytest.mark.slow
def test_a_fork_and_its_source_go_on_with_their_memory_files_and_network(hutch, point_sdk):
    with (
        http_mock(lambda handler, _: handler.reply(body="ok")) as mock,
        hutch.serve(*NETWORK) as server,
    ):
        point_sdk(server)
        source = Sandbox.create()
        # It holds a file, and a connection that no restore could bring back.
        number = remember(source, f"exec 4>/tmp/held 5<>/dev/tcp/{HOST}/{mock.port}")
        output(source, "(true & exec sleep 120) &> /dev/null &")  # a zombie cannot be stopped
        fork = source.fork()[0]
        for sandbox in source, fork:
            assert recall(sandbox) == number
            assert output(sandbox, f"curl -sS {HOST}:{mock.port}") == "ok"
            assert output(sandbox, "stat -c %U /tmp/held; whoami") == "user\nuser"
        output(fork, "echo mine > /tmp/held")
        assert output(source, "cat /tmp/held") == ""


HOLDINGS = {
    "file": "exec 4>gone; rm gone",
    "folder": "mkdir gone; cd gone; { sleep 99 & }; cd; rmdir gone",
    "socket": "exec 4<>/dev/udp/11.0.0.1/9",
    "mount": "mv a b; ln -s /tmp a",
    "epoll": "read < <(python3 -Sc 'import select as e, socket as s; p, t = e.epoll(), s.socket();"
    "p.register(t); print(flush=True); e.select([], [], [], 99)')",
}


@pytest.mark.slow
def test_what_runsc_cannot_save_is_refused_and_the_source_lives(caller, point_sdk):
    """An older runsc would die of each, and any would of the socket and the mount."""
    with caller.serve(f"--ro={caller.project}:/home/user/a/bundle") as server:
        point_sdk(server)
        for name, holding in HOLDINGS.items():
            with Sandbox.create() as source:
                number = remember(source, holding)
                fork = source.fork()[0]
                if isinstance(fork, Sandbox):
                    assert name not in ("socket", "mount") and recall(fork) == number
                    fork.kill()
                else:
                    assert "cannot save" in str(fork)
                assert recall(source) == number, name
