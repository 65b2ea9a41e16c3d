"""The command line of `hutch run`: exit codes, signals, variables, policy files, the report."""

import datetime
import json
import os
import signal
import subprocess
import time

import pytest
from harness import SYSTEM_PATH, processes_with


def guest_env(hutch, *flags, **options):
    done = hutch("run", *flags, "--", "/usr/bin/env", "-0", **options)
    assert (done.returncode, done.stderr) == (0, "")
    return dict(entry.split("=", 1) for entry in done.stdout.split("\0")[:-1])


def write_policy(hutch, policy, name="policy.json"):
    text = policy if isinstance(policy, str) else json.dumps(policy)
    return hutch.write(hutch.project / name, text).name


def limit_values(report):
    return {
        name: limit and limit["value"] for name, limit in report["protections"]["limits"].items()
    }


def assert_refused(done, *causes):
    """The command, had it run, would have written to stdout."""
    assert (done.returncode, done.stdout) == (125, "")
    assert done.stderr.startswith("hutch: ")
    assert done.stderr.count("\n") == 1
    for cause in causes:
        assert cause in done.stderr


def test_success_is_silent_and_writes_no_state(hutch):
    done = hutch("run", "--", "true")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert sorted(hutch.folder.rglob("*")) == [hutch.home, hutch.project]


@pytest.mark.parametrize("status", [1, 2, 42, 124, 125, 126, 127, 137, 255])
def test_the_exit_status_is_the_commands(caller, status):
    done, report = caller.reported("--", "sh", "-c", f"exit {status}")
    assert (done.returncode, done.stderr) == (status, "")
    assert report["exit_code"] == status
    assert report["signal"] is report["stopped_by"] is report["error"] is None


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL", "SIGSEGV", "SIGABRT", "SIGPIPE"])
def test_death_by_a_signal_is_128_plus_its_number(caller, name):
    number = signal.Signals[name]
    done, report = caller.reported("--", "sh", "-c", f"kill -{number:d} $$")
    assert done.returncode == 128 + number
    assert (report["signal"], report["stopped_by"]) == (number, None)


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("no-such-program", 127, "command not found"),
        ("./absent", 127, "No such file"),
        ("", 127, "not found"),
        ("./plain", 126, "Permission denied"),
        ("/usr", 126, "Permission denied"),
    ],
)
def test_a_command_that_cannot_start_fails_as_in_a_shell(caller, command, status, cause):
    caller.write(caller.project / "plain", "echo ran\n")
    done, report = caller.reported("--", command)
    assert (done.returncode, done.stdout, report["exit_code"]) == (status, "", status)
    assert command in done.stderr
    assert cause in done.stderr
    assert cause in report["error"]


@pytest.mark.parametrize("first_line", ["#!/bin/sh", "#!/usr/bin/env bash", ""])
def test_scripts_run_with_or_without_an_interpreter_line(caller, first_line):
    caller.write(caller.project / "script", f'{first_line}\necho "$1"\n', 0o755)
    assert caller("run", "--", "./script", "two words").stdout == "two words\n"


def test_arguments_arrive_unchanged(caller):
    words = ["", " a  b ", "$HOME", "*", "'\"\\", "line\nbreak", "é", "\udcff", "x" * 100_000]
    words += map(str, range(5000))
    done = caller("run", "--", "printf", r"%s\0", *words, errors="surrogateescape")
    assert done.stdout.split("\0")[:-1] == words


def test_a_timeout_that_is_not_reached_changes_nothing(caller):
    done = caller.sh("exit 3", "--timeout", "1h")
    assert (done.returncode, done.stderr) == (3, "")


def test_a_timeout_keeps_earlier_output_and_accounts_for_processor_time(caller):
    script = "echo before; while ((SECONDS < 60)); do :; done"
    done, report = caller.reported("--timeout", "2s", "--", "bash", "-c", script)
    assert (done.returncode, done.stdout, report["stopped_by"]) == (124, "before\n", "timeout")
    assert report["cpu_seconds"] > 0.02


def test_ctrl_z_does_not_suspend_the_timeout(caller):
    command = ["run", "--timeout", "2s", "--", "sh", "-c", "echo up; exec sleep 60"]
    with caller.start(*command, preexec_fn=os.setpgrp) as process:
        assert process.stdout.readline() == "up\n"
        process.send_signal(signal.SIGTSTP)
        assert process.wait(30) == 124


def test_a_timeout_shorter_than_the_start_is_still_a_timeout(caller):
    done, report = caller.reported("--timeout", "1ms", "--", "sleep", "30")
    assert (done.returncode, report["stopped_by"]) == (124, "timeout")


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT", "USR1", "USR2"])
def test_signals_are_forwarded(caller, name):
    # Not a shell's trap: bash can hang on a SIGINT that arrives while it starts a command.
    code = f"""import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print("up", flush=True)
if signal.sigwait(signal.valid_signals()) == signal.SIG{name}:
    print("caught")
    sys.exit(7)"""
    with caller.start("run", "--", "/usr/bin/python3", "-c", code) as process:
        assert process.stdout.readline() == "up\n"
        process.send_signal(signal.Signals[f"SIG{name}"])
        assert process.communicate(timeout=30)[0] == "caught\n"
    assert process.returncode == 7


def test_a_forwarded_signal_ends_a_command_that_does_not_catch_it(hutch):
    marker = f"marker-{hutch.folder.name}"
    script = f"setsid bash -c 'exec -a {marker} sleep 60' & echo up; exec sleep 60"
    with hutch.start("run", "--", "bash", "-c", script) as process:
        assert process.stdout.readline() == "up\n"
        process.terminate()
        assert process.wait(30) == 143
    assert processes_with(marker) == []


def test_a_repeated_signal_ends_a_command_that_ignores_it(caller):
    with caller.start("run", "--", "sh", "-c", "trap '' TERM; echo up; sleep 60") as process:
        assert process.stdout.readline() == "up\n"
        process.terminate()
        time.sleep(0.3)
        assert process.poll() is None
        for _ in range(100):
            process.terminate()
            time.sleep(0.2)
            if process.poll() is not None:
                break
        assert process.poll() == 137


def test_signals_that_the_caller_ignores_or_blocks_are_reset(caller):
    def spoil():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGALRM])
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)

    done = caller("run", "--", "grep", "-E", "Sig(Blk|Ign)", "/proc/self/status", preexec_fn=spoil)
    assert (done.returncode, done.stdout.split()[1::2]) == (0, ["0" * 16] * 2)


def test_only_path_terminal_locale_and_time_zone_are_inherited(hutch):
    passed = {"TERM": "vt100", "TZ": "Asia/Tokyo", "LANG": "C.UTF-8", "LC_TIME": "C"}
    secrets = ["API_TOKEN", "SSH_AUTH_SOCK", "PYTHONPATH", "LC_SECRET", "PATHS", "http_proxy"]
    env = guest_env(hutch, env=passed | dict.fromkeys(secrets, "canary"))
    assert env.pop("USER") == env.pop("LOGNAME")
    assert env == passed | {"PATH": SYSTEM_PATH, "HOME": str(hutch.home)}


def test_a_caller_without_any_variables_can_run_commands(caller):
    caller.env.clear()
    done = caller("run", "--", "sh", "-c", "touch ~/file && echo ok")
    assert (done.returncode, done.stdout, done.stderr) == (0, "ok\n", "")


def test_env_passes_and_sets_variables(caller):
    flags = ["--env", "KEPT", "--env", "SET=a=b c", "--env=EMPTY=", "--env=TZ=UTC"]
    flags += ["--env=TWICE=1", "--env=TWICE=2"]
    env = guest_env(caller, *flags, env={"KEPT": "two\nlines", "TZ": "Asia/Tokyo", "OTHER": "x"})
    wanted = {"KEPT": "two\nlines", "SET": "a=b c", "EMPTY": "", "TZ": "UTC", "TWICE": "2"}
    assert {name: env[name] for name in wanted} == wanted
    assert "OTHER" not in env


def test_the_command_is_looked_up_on_the_guests_path(caller):
    tools = caller.write(caller.project / "tools/greet", "#!/bin/sh\necho hello\n", 0o755).parent
    assert caller("run", "--", "greet").returncode == 127
    assert caller("run", "--env", f"PATH={tools}", "--", "greet").stdout == "hello\n"


def test_a_policy_file_has_the_fields_of_the_flags(caller):
    data = caller.write(caller.folder / "data/file", "shown\n").parent
    policy = {
        "isolation": "process",
        "template": "host",
        "allow": [],
        "ro": [f"{data}:/data"],
        "out": ["/out:results"],
        "env": {"NAME": "value"},
        "memory": "256M",
        "pids": 50,
        "timeout": "2m",
    }
    command = ["sh", "-c", "cat /data/file; echo $NAME > /out/name"]
    done, report = caller.reported("--policy", write_policy(caller, policy), "--", *command)
    assert (done.returncode, done.stdout, done.stderr) == (0, "shown\n", "")
    assert (caller.project / "results/name").read_text() == "value\n"
    assert limit_values(report).items() >= {"memory": 256 << 20, "pids": 50, "timeout": 120}.items()


@pytest.mark.parametrize("file_first", [True, False])
def test_flags_win_over_the_policy_file_wherever_they_stand(caller, file_first):
    policy = {"pids": 50, "disk": "32M", "env": ["A=file", "B=file"], "rw": ["."]}
    file = ["--policy", write_policy(caller, policy)]
    flags = ["--pids", "60", "--env", "A=flag", "--ro", "."]
    command = ["--", "sh", "-c", "echo $A $B; touch made"]
    done, report = caller.reported(*(file + flags if file_first else flags + file), *command)
    assert done.stdout == "flag file\n"
    assert "Read-only" in done.stderr
    assert limit_values(report).items() >= {"pids": 60, "disk": 32 << 20}.items()


def test_a_policy_can_come_from_a_pipe(caller):
    policy = json.dumps({"env": ["A=piped"]})
    assert guest_env(caller, "--policy", "/dev/stdin", input=policy)["A"] == "piped"


def test_the_report_gives_times_and_memory(caller):
    code = "import time\nheld = b'x' * (32 << 20)\nwhile time.process_time() < 0.2: pass"
    started = time.time()
    done, report = caller.reported("--", "/usr/bin/python3", "-c", code)
    elapsed = time.time() - started
    assert (done.returncode, done.stderr) == (0, "")
    assert 0.19 <= report["cpu_seconds"] <= report["wall_seconds"] <= elapsed
    assert 32 << 20 <= report["peak_memory_bytes"] < 256 << 20
    stamp = datetime.datetime.fromisoformat(report["started_at"].replace("Z", "+00:00")).timestamp()
    assert started - 1 <= stamp <= started + elapsed
    assert report["blocked_connections"] == []


def test_the_report_of_a_failed_start_claims_no_protections(caller):
    done, report = caller.reported("--ro", "/no/such/path", "--", "echo", "ran")
    assert_refused(done, "/no/such/path")
    assert (report["exit_code"], report["protections"]) == (125, None)
    assert "/no/such/path" in report["error"]


def test_the_report_can_follow_the_output_on_stdout(caller):
    done = caller("run", "--report", "/dev/stdout", "--", "echo", "first")
    first, rest = done.stdout.split("\n", 1)
    assert (first, json.loads(rest)["exit_code"]) == ("first", 0)


def test_the_report_replaces_what_the_guest_wrote_into_it(caller):
    done = caller.sh("yes | head -c 100000 > report; exit 3", "--rw", ".", "--report", "report")
    assert done.returncode == 3
    assert json.loads((caller.project / "report").read_text())["exit_code"] == 3


@pytest.mark.parametrize(
    ("flags", "causes"),
    [
        ("--memroy 1G", ["--memroy", "did you mean --memory"]),
        ("--repotr r", ["did you mean --report"]),
        ("--frobnicate", ["unknown flag --frobnicate"]),
        ("-memory 1G", ["unknown flag -memory"]),
        ("--memory", ["--memory needs a value"]),
        ("--memory --pids 5", ["--memory needs a value"]),
        ("--memory lots", ["--memory", "'lots'"]),
        ("--memory=", ["--memory", "''"]),
        ("--memory 512", ["--memory", "'512'", "8M"]),
        ("--memory=-1G", ["--memory", "'-1G'"]),
        ("--memory 99999999999999999999G", ["--memory", "not between"]),
        ("--disk 1X", ["--disk", "'1X'"]),
        ("--disk 0", ["--disk", "'0'"]),
        ("--cpus 0", ["--cpus", "'0'"]),
        ("--cpus nan", ["--cpus", "'nan'"]),
        ("--pids 1.5", ["--pids", "'1.5'"]),
        ("--pids 0", ["--pids", "'0'"]),
        ("--timeout 0", ["--timeout", "'0'"]),
        ("--timeout 5x", ["--timeout", "'5x'"]),
        ("--ro /no/such/path", ["/no/such/path", "No such file"]),
        ("--rw absent", ["absent", "No such file"]),
        ("--ro=", ["--ro", "PATH"]),
        ("--ro .:relative", ["--ro", "must start with /"]),
        ("--ro /", ["--ro", "root"]),
        ("--ro /dev/null:/null", ["/dev/null", "device"]),
        ("--out /out", ["--out", "PATH:HOSTDIR"]),
        ("--out inside:results", ["--out", "read-only"]),
        ("--out /out:/dev/null/results", ["--out", "/dev/null/results"]),
        ("--env =value", ["--env", "name"]),
        ("--env NOT_SET", ["NOT_SET", "not set"]),
        ("--template ./nonesuch", ["--template", "nonesuch"]),
        ("--policy absent.json", ["absent.json", "No such file"]),
        ("--policy .", ["policy file", "directory"]),
        ("--policy /dev/zero", ["larger than"]),
        ("--report /no/such/report", ["/no/such/report", "No such file"]),
    ],
)
def test_a_bad_flag_is_named_and_nothing_runs(caller, flags, causes):
    assert_refused(caller("run", *flags.split(), "--", "echo", "ran"), *causes)
    assert list(caller.project.iterdir()) == []


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ('{"memroy": "1G"}', 'did you mean "memory"'),
        ('{"frobnicate": true}', 'unknown key "frobnicate"'),
        ('{"memory": "lots"}', "'lots'"),
        ('{"memory": null}', '"memory"'),
        ('{"memory": ["1G"]}', '"memory"'),
        ('{"timeout": false}', '"timeout"'),
        ('{"ro": [7]}', '"ro"'),
        ('{"env": {"A": 1}}', "'A'"),
        ('{"version": 2}', '"version"'),
        ('{"pids": 5, "pids": "none"}', "duplicate"),
        (r'{"ro": ["/usr\u0000/bin"]}', "u0000"),
        ('{"memory": "1G"', "JSON"),
        ("{} {}", "JSON"),
        ("[]", "object"),
        ("", "JSON"),
        pytest.param("[" * 100_000, "JSON", id="deeply nested"),
    ],
)
def test_a_bad_policy_file_is_named_and_nothing_runs(caller, policy, cause):
    done = caller("run", "--policy", write_policy(caller, policy), "--", "echo", "ran")
    assert_refused(done, "policy.json", cause)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["run"], "no command"),
        (["run", "--"], "no command"),
        (["run", "--timeout"], "--timeout needs a value"),
        (["rnu", "--", "echo"], "unknown command 'rnu'"),
    ],
)
def test_an_incomplete_command_line_is_refused(caller, args, cause):
    assert_refused(caller(*args), cause)


def test_a_current_folder_that_was_removed_is_named(caller):
    script = 'rmdir "$PWD" && exec "$0" run -- echo ran'
    done = subprocess.run(
        ["sh", "-c", script, caller.program],
        cwd=caller.project,
        capture_output=True,
        text=True,
        check=False,
    )
    assert_refused(done, "current folder")


def test_help_lists_the_flags_and_runs_nothing(caller):
    done = caller("run", "--help", "--", "sh", "-c", "exit 9")
    assert (done.returncode, done.stderr) == (0, "")
    for flag in "ro", "rw", "out", "env", "memory", "cpus", "pids", "disk", "timeout", "report":
        assert f"  --{flag} " in done.stdout
