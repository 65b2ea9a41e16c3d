"""The landlock level as a user meets it: what runs, what is said, and what is refused."""

# ruff: noqa: F811
import json
import os
import shutil
import signal
import subprocess

import pytest
from conftest import require
from harness import processes_with, wait_until
from landlock import (  # noqa: F401
    ABI,
    LEVEL,
    NOTICE,
    boxed,
    contain,
    everywhere,
    needs_landlock,
    own_words,
    path_with,
    run_sh,
)
from terminal import Terminal
from walls import assert_refused, fields_of, only_root

pytestmark = needs_landlock


def test_it_runs_where_the_default_level_cannot_and_is_never_chosen_silently(everywhere):
    assert_refused(everywhere("run", "--", "echo", "ran"), "namespace")

    done, report = everywhere.reported(LEVEL, "--", "sh", "-c", "echo ran; exit 3")
    assert (done.returncode, done.stdout) == (3, "ran\n")
    assert done.stderr.startswith(NOTICE) and done.stderr.count("\n") == 1
    protections = report["protections"]
    assert (protections["isolation"], protections["namespaces"]) == ("landlock", [])
    unenforced = "\n".join(protections["unenforced"])
    assert "git hooks" in unenforced and "loopback" in unenforced
    assert ("root's id" in unenforced) == (everywhere.identity.uid == 0)
    assert list(everywhere.tmp.iterdir()) == []


def test_the_process_level_leaves_nothing_unenforced(caller):
    protections = caller.reported("--", "true")[1]["protections"]
    assert protections["unenforced"] == [] and "pid" in protections["namespaces"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [(444, "Landlock needs"), (445, "cannot"), (446, "Landlock domain")],
)
def test_a_missing_kernel_feature_stops_the_start(boxed, probes, call, cause):
    boxed.launcher = [probes / "without_call", call]
    assert_refused(boxed("run", LEVEL, "--", "echo", "ran"), cause)
    assert list(boxed.tmp.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--scratch"], "--scratch"),
        (["--review"], "review"),
        (["--setup", "true"], "--setup"),
        (["--publish", "8000"], "--publish"),
        (["--device", "/dev/zero"], "--device"),
        (["--ro", "sub:/data"], "another place needs a mount"),
        (["--rw", ".", "--ro", "sub"], "read-only within"),
        (["--out", "/out:results"], "--out '~/out:DIR'"),
        (["--file", "/etc/motd=hello"], "/etc/motd"),
        (["--secret", "DATABASE_URL"], "DATABASE_URL"),
        (["--strict"], "only hard limits"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_what_it_cannot_enforce_is_refused_by_name(boxed, flags, cause):
    boxed.mkdir(boxed.project / "sub")
    env = {"DATABASE_URL": "postgres://me:word@db.test/data"}
    done = boxed("run", LEVEL, *flags, "--", "echo", "ran", env=env)
    assert_refused(done, cause)


@only_root
def test_root_is_told_when_it_could_not_write(boxed):
    os.chown(boxed.project, 61001, 61001)
    assert_refused(boxed("run", LEVEL, "--rw", ".", "--", "echo", "ran"), "user 61001")
    boxed.project.chmod(0o777)
    run_sh(boxed, "touch made", "--rw", ".")


def test_a_build_and_a_commit(everywhere):
    require(all(map(shutil.which, ["gcc", "make", "git"])), "gcc, make and git")
    everywhere.write(everywhere.project / "main.c", "int main(void) { return 7; }\n")
    script = """set -e
        make -s main; ./main || echo $?
        git init -q; git add main.c; git -c user.name=A -c user.email=a@b.test commit -qm first
        git log --format=%s
        ln -s main link; tar cf $TMPDIR/all.tar main link; tar xpf $TMPDIR/all.tar -C ~
        cp -a main ~/copy; install -m 500 main ~/installed; stat -c %a ~/installed
        test ! main -nt ~/copy -a ! main -ot ~/copy; echo to-stdout > /dev/stdout"""
    assert run_sh(everywhere, script, "--rw", ".") == "7\nfirst\n500\nto-stdout\n"


def test_no_signal_is_ignored_or_blocked(boxed):
    status = fields_of(boxed("run", LEVEL, "--", "cat", "/proc/self/status").stdout)
    assert int(status["SigIgn"][0], 16) == int(status["SigBlk"][0], 16) == 0


def test_node_serves_itself(boxed):
    require(path_with("node"), "node")
    code = """const server = require("http").createServer((_, reply) => reply.end("served"));
        server.listen(0, async () => {
          console.log(await (await fetch(`http://localhost:${server.address().port}`)).text());
          console.log(String(require("child_process").execSync("echo child")).trim());
          process.exit(0);
        })"""
    done = boxed("run", LEVEL, "--", "node", "-e", code, env={"PATH": path_with("node")})
    assert (done.stdout, own_words(done.stderr)) == ("served\nchild\n", [])


def test_the_home_is_private_and_goes_unless_named(boxed):
    boxed.write(boxed.home / "diary", "private")
    script = "ls -A ~; mkdir -p ~/locked/in; touch ~/locked/in/file; chmod 0 ~/locked"
    for _ in range(2):
        assert run_sh(boxed, script) == ""
    assert list(boxed.tmp.iterdir()) == []

    flags = ["--name", "kept", "--file", "~/.app/notes=first"]
    for expected in "first", "second":
        assert run_sh(boxed, "cat ~/.app/notes; printf second > ~/.app/notes", *flags) == expected


def test_out_copies_from_the_home_even_after_a_timeout(everywhere):
    results = everywhere.folder / "results"
    flags = [LEVEL, "--out", f"~/out:{results}"]
    assert everywhere.sh("echo kept > ~/out/file; sleep 100 & exit 4", *flags).returncode == 4
    assert (results / "file").read_text() == "kept\n"
    assert everywhere.sh("sleep 100", "--timeout", "300ms", *flags).returncode == 124


def test_a_terminal(everywhere):
    script = """tty > /dev/stderr; stty size
        python3 -c 'import pty; pty.spawn(["echo", "nested"])' < /dev/null
        exec awk 'BEGIN { print "waiting" } { print }' """
    with Terminal() as terminal:
        before = terminal.modes
        with terminal.start(everywhere, "run", LEVEL, "--", "bash", "-c", script) as process:
            said = terminal.expect(b"waiting")
            assert b"/dev/pts/" in said and b"24 80" in said and b"nested" in said
            terminal.type(b"\x03")
            assert process.wait(30) == 128 + signal.SIGINT
        assert terminal.modes == before


STRAYS = 'setsid sleep "$0" & (nohup sleep "$0" > /dev/null 2>&1 &); echo up; read'


def start_with_strays(hutch):
    """The strays' marker is their time to live, so they end by themselves if all else fails."""
    marker = f"200.{os.getpid()}{hutch.folder.stat().st_ino}"
    command = ["run", LEVEL, "--", "bash", "-c", STRAYS, marker]
    return marker, hutch.start(*command, stdin=subprocess.PIPE)


def await_strays(process, marker):
    assert process.stdout.readline() == "up\n"
    wait_until(lambda: len(processes_with(f"sleep\0{marker}")) == 2, "both strays run")


@pytest.mark.parametrize("how", ["exit", "terminate", "kill"])
def test_every_process_ends_with_the_run_and_no_other(everywhere, how):
    marker, started = start_with_strays(everywhere)
    with subprocess.Popen(everywhere.identity.wrap(["cat"]), stdin=subprocess.PIPE) as bystander:
        with started as process:
            await_strays(process, marker)
            if how == "exit":
                process.stdin.close()
            else:
                getattr(process, how)()
            process.wait(30)
        if how == "kill":
            wait_until(lambda: not list(everywhere.tmp.iterdir()), "the warden has cleaned up")
        assert processes_with(marker) == [] and list(everywhere.tmp.iterdir()) == []
        assert bystander.poll() is None


def test_the_run_ends_with_its_warden(everywhere):
    marker, started = start_with_strays(everywhere)
    with started as process:
        await_strays(process, marker)
        (warden,) = processes_with(f"guest/hutch-agent\0{everywhere.tmp}")
        os.kill(warden, signal.SIGKILL)
        assert process.wait(30) == 125 and "ended unexpectedly" in process.stderr.read()
    assert processes_with(marker) == [] and list(everywhere.tmp.iterdir()) == []


def test_a_process_that_keeps_moving_is_caught(everywhere):
    code = """import os, time
until = time.time() + 100
if os.fork():
    time.sleep(0.2)
    os._exit(0)
while time.time() < until and not os.fork():
    os.setsid()
os._exit(0)"""
    # It holds our pipes, so this returns only once it has gone.
    assert everywhere.python(code, LEVEL, timeout=60).returncode == 0


def test_a_crashs_folder_is_swept_and_a_live_one_is_not(boxed):
    left = boxed.write(boxed.tmp / "hutch-run-v1-abcdefgh/home/file", "").parent.parent
    other = boxed.write(boxed.tmp / "hutch-run-notes/file", "")
    marker, started = start_with_strays(boxed)
    with started as process:
        await_strays(process, marker)
        run_sh(boxed, "true")
        assert not left.exists() and other.exists() and len(list(boxed.tmp.iterdir())) == 2
        process.communicate("\n", timeout=30)


def test_the_memory_limit_stops_a_guest_and_counts_no_other(hutch, probes):
    contain(hutch, probes)
    hog = "import time; data = b'x' * ({} << 20); time.sleep({})"
    command = [LEVEL, "--memory", "200M", "--", "python3", "-c"]
    holder = ["/usr/bin/python3", "-c", "data = b'x' * (250 << 20); print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(hutch.identity.wrap(holder), **pipes) as bystander:
        bystander.stdout.readline()
        assert hutch.reported(*command, hog.format(20, 0.3))[1]["limits_hit"] == []
        assert hutch.reported(*command, hog.format(300, 60))[1]["stopped_by"] == "memory"
        assert bystander.poll() is None
        bystander.communicate(b"\n")


def test_the_pids_limit(boxed):
    script = "for i in $(seq 40); do sleep 60 & done; wait"
    assert boxed.reported(LEVEL, "--pids", "10", "--", "sh", "-c", script)[1]["limits_hit"] == [
        "pids"
    ]


def test_the_disk_limit(boxed):
    fill = "for i in $(seq {}); do head -c 1M /dev/zero > $TMPDIR/$i; done; sleep {}"
    command = [LEVEL, "--disk", "4M", "--", "sh", "-c"]
    assert boxed.reported(*command, fill.format(2, 0.7))[1]["limits_hit"] == []
    assert boxed.reported(*command, fill.format(6, 60))[1]["stopped_by"] == "disk"
    report = json.loads((boxed.folder / "report.json").read_text())
    assert report["protections"]["limits"]["disk"]["enforcement"] == "soft"


def test_a_folder_that_cannot_be_listed_still_counts_for_the_disk_limit(everywhere):
    script = """mkdir -m 300 ~/closed
        for i in $(seq 6); do head -c 1M /dev/zero > ~/closed/$i; done; sleep 20"""
    report = everywhere.reported(LEVEL, "--disk", "4M", "--", "sh", "-c", script)[1]
    assert report["stopped_by"] == "disk"


def test_two_trees_too_deep_to_weigh_are_over_the_disk_limit(boxed):
    deep = "d/" * 520
    script = f"mkdir -p ~/{deep} $TMPDIR/{deep}; sleep 20"
    report = boxed.reported(LEVEL, "--disk", "64M", "--", "sh", "-c", script)[1]
    assert report["stopped_by"] == "disk"


def test_the_first_version_of_landlock_is_enough(boxed):
    boxed.env["HUTCH_LANDLOCK_ABI"] = "1"
    script = f"mkdir a; echo x > f; mv f a; cat a/f; ls {boxed.home} 2> /dev/null || echo denied"
    assert run_sh(boxed, script, "--rw", ".") == "x\ndenied\n"


def test_the_agent_refuses_to_share_outside_the_walls(boxed):
    agent = boxed.prefix / "libexec/hutch/guest/hutch-agent"
    done = subprocess.run([agent, "sharing", str(ABI), "/", "/"], capture_output=True, check=False)
    assert done.returncode == 125 and b"started by hutch" in done.stderr
