"""`hutch run` says what is in force, and never fails open."""

import json

import pytest
from syscall_table import number_of
from walls import assert_refused, attempts, listening, reach


def test_the_report_says_that_the_kernel_is_shared(caller):
    done, report = caller.reported("--isolation", "process", "--", "true")
    stated = {"isolation": "process", "kernel": "shared", "seccomp": True, "network": "none"}
    assert done.returncode == 0
    assert {name: report["protections"][name] for name in stated} == stated


@pytest.mark.parametrize(
    ("name", "value"),
    [("isolation", "jail"), ("isolation", ""), ("allow", "mock..test")],
)
def test_what_cannot_be_enforced_stops_the_start(caller, name, value):
    assert_refused(caller.sh("echo ran", f"--{name}={value}"), f"'{value}'")
    policy = caller.write(caller.project / "policy", json.dumps({name: value}))
    assert_refused(caller.sh("echo ran", "--policy", policy), f"'{value}'")


def test_empty_lists_in_a_policy_open_nothing(caller):
    policy = caller.write(caller.project / "policy", '{"allow": [], "rw": [], "env": []}')
    with listening(("127.0.0.1", 0)) as listener:
        code = reach(listener) + "attempt(open, 'new', 'w'); print('SECRET' in os.environ)"
        results = attempts(caller, code, "--policy", policy, env={"SECRET": "canary"})
    assert results == ["ECONNREFUSED", "EROFS", "False"]


@pytest.mark.parametrize("separator", [["--"], []])
def test_the_commands_words_are_never_read_as_flags(caller, separator):
    done = caller("run", *separator, "sh", "-c", 'echo "$@"; touch new', "sh", "--rw", ".", "--")
    assert done.stdout == "--rw . --\n"
    done = caller("run", "--", "--rw", ".", "touch", "new")
    assert (done.returncode, "--rw: command not found" in done.stderr) == (127, True)
    assert list(caller.project.iterdir()) == []
    assert caller("run", "--rw", ".", *separator, "touch", "new").returncode == 0


def run_without(hutch, probes, call, *args, **options):
    hutch.launcher = [probes / "without_call", number_of(call)]
    return hutch("run", *args, **options)


@pytest.mark.parametrize(
    "call",
    ["seccomp", "unshare", "open_tree", "mount_setattr", "pivot_root", "umount2", "capset"],
)
def test_a_missing_kernel_feature_stops_the_start(hutch, probes, call):
    assert_refused(run_without(hutch, probes, call, "--", "echo", "ran"), "not implemented")


@pytest.mark.parametrize("call", ["clone3", "close_range", "openat2"])
def test_a_call_that_has_a_substitute_may_be_missing(hutch, probes, call):
    with hutch.write(hutch.home / "stray", "").open() as stray:
        command = ["--", "sh", "-c", "ls /proc/$$/fd; true"]
        done = run_without(hutch, probes, call, *command, pass_fds=[stray.fileno()])
    assert (done.stdout.split(), done.stderr) == (["0", "1", "2"], "")


def test_without_landlock_the_report_does_not_claim_that_sockets_are_fenced(caller, probes):
    done = run_without(caller, probes, "landlock_create_ruleset", "--report=/dev/stdout", "true")
    assert done.returncode == 0
    assert json.loads(done.stdout)["protections"]["sockets_fenced"] is False
