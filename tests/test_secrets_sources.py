"""Where a secret's value comes from, and how it is kept fresh."""


import pytest
from harness import wait_until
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
