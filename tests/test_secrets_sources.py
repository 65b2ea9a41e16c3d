"""Where a secret's value comes from, and how it is kept fresh."""

import json
import os

import pytest
from harness import processes_with, wait_until
from injecting import (
    BEARER,
    HOST,
    REAL_BEARER,
    VALUE,
    ask,
    output_of,
    received,
)
from injecting import site as site
from injecting import trusted as trusted

REQUEST_FOR_EACH_LINE = f'while read -r url; do curl -sS {BEARER} "$url"; echo; done'


@pytest.mark.parametrize(
    "source", ["file", "command", "policy env", "policy file", "policy command"]
)
def test_sources(site, source):
    path = site.hutch.write(site.hutch.folder / "token", VALUE + "\n", 0o600)
    kind = source.split()[-1]
    origin = {"env": "ELSEWHERE", "file": str(path), "command": f"cat {path}"}[kind]
    site.env["TOKEN"] = "not-the-one-that-was-named"
    with site.mock() as mock:
        flags = [*mock.flags, f"--secret-{kind}", f"TOKEN={origin}"]
        if source.startswith("policy"):
            flags = site.policy(mock, **{kind: origin})
        output_of(site.sh(f"env; curl -sSf {BEARER} {mock.url}", *flags, env={"ELSEWHERE": VALUE}))
    assert received(mock) == [REAL_BEARER]


@pytest.mark.parametrize(
    "flags",
    [
        ["--secret", f"UNSET={HOST}"],
        ["--secret", f"TOKEN={HOST}", "--secret-file", "TOKEN=/nonexistent"],
        ["--secret", f"TOKEN={HOST}", "--secret-command", "TOKEN=echo value; exit 3"],
        ["--secret", f"TOKEN={HOST}", "--secret-command", "TOKEN=echo one; echo two"],
        ["--secret", f"TOKEN={HOST}", "--secret-command", "TOKEN=printf %020000d 1"],
        ["--secret", f"TOKEN={VALUE}"],
        ["--secret", "TOKEN"],
    ],
    ids=["unset", "no file", "command fails", "two lines", "too long", "value for host", "no host"],
)
def test_nothing_runs_without_a_usable_secret(site, flags):
    done = site.sh("echo ran", *flags)
    assert (done.returncode, done.stdout) == (125, "")
    assert flags[1].partition("=")[0] in done.stderr
    assert output_of(site.sh("echo ran", "--secret", f"TOKEN={HOST}")) == "ran\n"


@pytest.mark.parametrize("source", ["file", "command"])
def test_a_source_is_read_again_and_old_values_stay_redacted(site, source):
    newer = "made-up-and-newer-5d1e77"
    site.hidden.append(newer)
    path = site.hutch.write(site.hutch.folder / "token", VALUE, 0o600)
    origin = {source: str(path) if source == "file" else f"cat {path}"}
    with (
        site.mock(lambda handler, _: handler.reply(body=VALUE)) as mock,
        site.start(REQUEST_FOR_EACH_LINE, *site.policy(mock, refresh="1s", **origin)) as process,
    ):

        def sent():
            assert ask(process, mock.url) == "*" * len(VALUE)
            return received(mock)[-1]

        assert sent() == REAL_BEARER
        site.hutch.write(path.with_suffix(".new"), newer, 0o600).rename(path)
        wait_until(lambda: sent() == f"Bearer {newer}", "the new value is used", 60)


def test_the_last_value_is_kept_when_reading_again_fails(site):
    path = site.hutch.write(site.hutch.folder / "token", VALUE, 0o600)
    with (
        site.mock() as mock,
        site.start(
            REQUEST_FOR_EACH_LINE, *site.policy(mock, file=str(path), refresh="1s")
        ) as process,
    ):
        assert ask(process, mock.url) == "ok"
        path.unlink()
        assert "TOKEN" in process.stderr.readline()
        assert ask(process, mock.url) == "ok"
    assert received(mock) == [REAL_BEARER] * 2


def declared(site, *secrets):
    listed = [{"hosts": [HOST], **secret} for secret in secrets]
    path = site.hutch.write(site.hutch.folder / "policy.json", json.dumps({"secret": listed}))
    return ["--policy", path]


def test_there_can_be_64_secrets(site):
    env = {f"KEY_{number}": f"made-up-value-{number}" for number in range(65)}
    with site.mock() as mock:
        flags = [f"--secret={name}={mock.host}" for name in env]
        script = f'curl -sSf -H "Authorization: Bearer $KEY_63" {mock.url}'
        assert output_of(site.sh(script, *flags[:64], env=env)) == "ok"
        done = site.sh(script, *flags, env=env)
    assert done.returncode == 125 and "more than 64 secrets" in done.stderr
    assert received(mock) == ["Bearer made-up-value-63"]


@pytest.mark.parametrize("start", ["", "echo value; exec >&-; "], ids=["silently", "after closing"])
def test_a_command_that_hangs_is_ended_and_nothing_runs(site, start):
    marker = f"100.{os.getpid()}"
    secret = {"name": "TOKEN", "command": f"{start}sleep {marker} & wait", "timeout": "1s"}
    done = site.sh("echo ran", *declared(site, secret))
    assert (done.returncode, done.stdout) == (125, "")
    assert "the secret TOKEN: its command took more than 1s" in done.stderr
    wait_until(lambda: not processes_with(marker), "its child has ended too")


def test_a_command_may_leave_a_daemon_that_holds_its_output(site):
    # As a password manager does. This one lasts as long as the file.
    flag = site.hutch.write(site.hutch.folder / "flag", VALUE)
    daemon = f"(while test -e {flag}; do sleep 0.1; done) 2>/dev/null &"
    with site.mock() as mock:
        flags = site.policy(mock, command=f"{daemon} cat {flag}", timeout="20s")
        assert output_of(site.sh(f"curl -sSf {BEARER} {mock.url}", *flags)) == "ok"
    assert received(mock) == [REAL_BEARER]


def test_a_refresh_that_hangs_holds_up_neither_another_secret_nor_the_exit(site):
    folder, marker = site.hutch.folder, f"200.{os.getpid()}"
    path = site.hutch.write(folder / "token", VALUE, 0o600)
    once = f"mkdir {folder}/once 2>/dev/null && echo first-value || exec sleep {marker}"
    stuck = {"name": "STUCK", "command": once, "refresh": "1s", "timeout": "1h"}
    with site.mock() as mock:
        fresh = {"name": "TOKEN", "hosts": [mock.host], "file": str(path), "refresh": "1s"}
        with site.start(
            REQUEST_FOR_EACH_LINE, *declared(site, stuck, fresh), timeout=90
        ) as process:
            wait_until(lambda: processes_with(f"sleep\0{marker}"), "the command hangs")
            site.hutch.write(folder / "new", "made-up-newer", 0o600).rename(path)
            wait_until(
                lambda: ask(process, mock.url) and received(mock)[-1] == "Bearer made-up-newer",
                "the other is read again",
            )
    assert processes_with(marker) == [] and process.errors == ""
