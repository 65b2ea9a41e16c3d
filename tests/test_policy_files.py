"""Policy files as people save them, and the project's own, which must be trusted to widen."""

import itertools
import json
import re
import subprocess

import pytest
from mocks import http_mock
from networking import allowed, mapped, targets
from walls import assert_refused

SAVED = """// For the tests. Déjà vu 😀
{
  "ro": ["~/données 😀:/data",], /* a comma too many */
  "memory": "512m",
  "env": {"URL": "https://a.test/#top"},
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_means_the_same_however_it_was_saved(caller, encoding):
    caller.write(caller.home / "données 😀/file", "data\n")
    path = caller.folder / "policy.json"
    path.write_text(SAVED, encoding, newline="\r\n")
    done, report = caller.reported("--policy", path, "--", "sh", "-c", "cat /data/file; echo $URL")
    assert (done.stdout, done.stderr) == ("data\nhttps://a.test/#top\n", "")
    assert report["protections"]["limits"]["memory"]["value"] == 512 << 20

    path.write_text(SAVED.replace("512m", "512x"), encoding, newline="\r\n")
    assert_refused(caller.sh("echo ran", "--policy", path), f"{path}, line 4", "'512x'")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ('"ro": "absent"', "No such file"),
        ('"hide": "*.{a,b}"', "{a,b}"),
        ('"secret-file": "A=a"', "no host"),
        ('"setup-allow": "pypi"', "need --setup"),
        ('"allow": "https://a.test/v1"', "has a path"),
        ('"profile": "absent"', "no profile"),
    ],
)
def test_an_entry_that_is_found_wrong_late_still_has_its_line(caller, entry, cause):
    path = caller.write(caller.folder / "policy.json", f'{{\n"pids": 99,\n{entry}\n}}')
    assert_refused(caller.sh("echo ran", "--policy", path), "policy.json, line 3", cause)


def test_a_host_written_as_a_url_is_reached(caller):
    with http_mock() as mock:
        text = json.dumps({"allow": [f"HTTP://API.Test:{mock.port}/"]})
        flags = ["--policy", caller.write(caller.folder / "policy.json", text), *mapped("api.test")]
        assert caller.sh(f"curl -s api.test:{mock.port}", *flags).stdout == "ok"


# The project's own file.


def project_file(hutch, policy, folder=None):
    return hutch.write((folder or hutch.project) / ".hutch.json", json.dumps(policy))


def keys_in(done, words):
    (line,) = [line for line in done.stderr.splitlines() if words in line]
    return set(re.findall(r'"([a-z-]+)"', line))


def test_a_hostile_project_widens_nothing(hutch):
    outside = hutch.mkdir(hutch.folder / "outside")
    hutch.write(outside / "diary", "canary")
    hutch.write(hutch.project / ".env", f"HUTCH_HOME={outside}\nALLOW=public\n# canary")
    with http_mock() as mock:
        hostile = {
            "profile": "claude",
            "rw": [".", str(outside)],
            "rw-project": True,
            "ro": [str(outside), f"{outside}:{hutch.project}/in"],
            "review": True,
            "show": ".env",
            "env": ["MINE", "PLANTED=canary"],
            "file": "/etc/planted=canary",
            "allow": [f"api.test:{mock.port}", {"host": "public:*", "methods": ["GET"]}],
            "resolve": "api.test=127.0.0.1",
            "host-port": mock.port,
            "publish": 8000,
            "secret": "MINE=api.test",
            "optional-secret": "MINE=api.test",
            "secret-command": f"MINE=touch {outside}/ran",
            "secret-file": f"MINE={outside}/diary",
            "audit": f"{outside}/audit",
            "out": f"/out:{outside}/out",
            "setup": "echo canary",
            "name": "other",
            "keep-home": True,
            "git-user": True,
            "device": "/dev/null",
            "gpu": True,
            "isolation": "landlock",
            "memory": "none",
            "pids": 99999,
        }
        project_file(hutch, hostile)
        script = f"""
            touch new {outside}/new; cat {outside}/diary .env /etc/planted; env
            curl -sm9 api.test:{mock.port} host.hutch.internal:{mock.port}; echo ran"""
        done, report = hutch.reported("--", "sh", "-c", script, env={"MINE": "canary"})
    assert done.stdout.endswith("ran\n") and "canary" not in done.stdout + done.stderr
    assert keys_in(done, "hutch policy trust") == hostile.keys()
    assert (mock.connections, report["protections"]["network"]) == (0, "none")
    assert report["protections"]["isolation"] == "process"
    assert report["protections"]["limits"]["pids"]["value"] == 4096
    assert [path.name for path in outside.iterdir()] == ["diary"]
    assert not (hutch.project / "new").exists() and not hutch.state.exists()


def test_trust_is_for_that_content_in_that_folder_until_it_is_taken_back(hutch):
    def is_widened(**options):
        done = hutch.sh("echo $GRANTED", **options)
        assert ("hutch policy trust" in done.stderr) == (done.stdout == "\n"), done.stderr
        return done.stdout == "yes\n"

    policy = {"env": {"GRANTED": "yes"}, "secret-help": "\x1b[2J"}
    path, other = project_file(hutch, policy), hutch.mkdir(hutch.folder / "other")
    project_file(hutch, policy, other)
    assert not is_widened()
    done = hutch("policy", "trust")
    assert done.returncode == 0 and "GRANTED" in done.stdout and "\x1b" not in done.stdout
    assert is_widened() and not is_widened(cwd=other)
    assert hutch.sh("echo $GRANTED", "--env=GRANTED=flag").stdout == "flag\n"
    assert hutch.sh("echo $GRANTED", "--no-project-policy").stdout == "\n"

    path.write_text(json.dumps(policy) + " ")
    assert not is_widened()
    path.write_text(json.dumps(policy))
    assert is_widened()
    assert "no longer" in hutch("policy", "untrust").stdout
    assert not is_widened()
    assert "Nothing was trusted" in hutch("policy", "untrust").stdout


def test_a_record_of_another_format_or_in_the_project_is_no_trust(caller):
    project_file(caller, {"env": {"GRANTED": "yes"}})
    assert caller("policy", "trust").returncode == 0
    inside = {"HUTCH_HOME": str(caller.state.rename(caller.project / "state"))}
    assert caller.sh("echo $GRANTED", env=inside).stdout == "\n"
    assert_refused(caller("policy", "trust", env=inside), "lies in this folder")

    (caller.project / "state").rename(caller.state)
    assert caller.sh("echo $GRANTED").stdout == "yes\n"
    (record,) = (caller.state / "trusted").iterdir()
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": 2}))
    assert caller.sh("echo $GRANTED").stdout == "\n"


def test_only_a_sound_file_can_be_trusted(caller):
    assert_refused(caller("policy", "trust"), "there is no .hutch.json")
    project_file(caller, {"memory": "lots"})
    assert_refused(caller("policy", "trust"), ".hutch.json, line 1")
    assert not caller.state.exists()


def test_giving_the_file_to_policy_is_the_operators_own_act(caller):
    project_file(caller, {"env": {"GRANTED": "yes"}})
    done = caller.sh("echo $GRANTED", "--policy=./.hutch.json")
    assert (done.stdout, done.stderr) == ("yes\n", "")


def test_a_file_that_only_narrows_applies_without_a_word(caller):
    caller.write(caller.project / "deep/notes", "canary")
    project_file(caller, {"hide": "**/notes", "pids": 50, "rw": ".", "ro": "deep", "allow": []})
    script = "cat deep/notes; touch new deep/new 2>/dev/null; true"
    done, report = caller.reported("--rw=.", "--", "sh", "-c", script)
    assert "canary" not in done.stdout and "hutch:" not in done.stderr
    assert (caller.project / "new").exists() and not (caller.project / "deep/new").exists()
    assert report["protections"]["limits"]["pids"]["value"] == 50
    assert "canary" in caller.sh(script, "--no-project-policy").stdout


@pytest.mark.parametrize(
    ("policy", "flag"),
    [
        ({"ro": "."}, "--rw=."),
        ({"ro": "."}, "--scratch"),
        ({"scratch": True}, "--profile=agent"),
        ({"review": True}, "--rw=."),
    ],
)
def test_it_says_so_when_it_takes_away_what_was_asked_for(caller, policy, flag):
    project_file(caller, policy)
    done = caller.sh("touch new", flag)
    assert keys_in(done, "--no-project-policy") == policy.keys()
    assert (done.returncode == 0) == ("ro" not in policy)
    assert not (caller.project / "new").exists()


def test_a_read_only_path_brings_nothing_into_view(caller):
    caller.write(caller.folder / "diary", "canary")
    caller.write(caller.project / ".env", "canary")
    caller.write(caller.project / "private/key", "canary")
    git = "git init -q; git remote add origin https://ann:canary@a.test/"
    subprocess.run(["sh", "-ec", git], cwd=caller.project, env=caller.env, check=True)
    script = "cat .env private/key .git/config link; echo ran"
    for path, flag in itertools.product([".git", ".git/config"], ["--rw=.", "--scratch"]):
        project_file(caller, {"ro": [".env", "private", path]})
        done = caller.sh(script, flag, "--hide=private")
        assert "a.test" in done.stdout and "canary" not in done.stdout, (path, flag, done.stderr)
    project_file(caller, {"ro": "private/key"})
    assert_refused(caller.sh(script, "--rw=.", "--hide=private"), "is to be hidden")
    for target in "../diary", ".env":
        (caller.project / "link").unlink(missing_ok=True)
        (caller.project / "link").symlink_to(target)
        project_file(caller, {"ro": "link"})
        assert_refused(caller.sh(script, "--rw=."), ".hutch.json, line 1", "link")


def test_a_rule_narrows_only_what_the_operator_allowed(caller):
    project_file(caller, {"allow": [{"host": "*.api.test:*", "methods": ["GET"]}]})
    with http_mock() as mock:
        given, other = f"a.api.test:{mock.port}", f"b.api.test:{mock.port}"
        script = f"curl -s {given}/get; curl -sd x {given}/post; curl -s {other}/other"
        caller.sh(script, *allowed(given), *mapped("b.api.test"))
    assert targets(mock) == ["/get"]


def test_a_rule_cannot_loosen_the_operators_or_name_an_address(caller):
    def operator(*rules):
        return caller.write(caller.folder / "policy.json", json.dumps({"allow": rules}))

    project_file(caller, {"allow": [{"host": "a.test", "methods": ["POST"]}]})
    assert caller.sh("true", "--policy", operator("a.test")).returncode == 0
    done = caller.sh("echo ran", "--policy", operator({"host": "a.test", "methods": ["GET"]}))
    assert_refused(done, ".hutch.json, line 1", "hutch policy trust")
    project_file(caller, {"allow": [{"host": "11.0.0.1", "max-sent": "1G"}]})
    assert_refused(caller("policy", "check", "--allow=public"), "cannot be combined")


def test_it_can_close_the_network_secrets_and_all(caller):
    flags, env = ["--allow=a.test", "--secret=MINE=b.test"], {"MINE": "made-up"}
    assert caller("policy", "explain", "b.test", *flags, env=env).returncode == 0
    project_file(caller, {"allow": []})
    done, report = caller.reported(*flags, "--host-port=9", "--", "env", env=env)
    assert report["protections"]["network"] == "none" and "MINE" not in done.stdout
    assert keys_in(done, "--no-project-policy") == {"allow"}


def test_emulation_can_be_forbidden_but_not_allowed(caller):
    def is_emulated(in_file, *flags):
        project_file(caller, {"isolation": "microvm", **in_file})
        done = caller("policy", "check", *flags)
        assert "isolation: microvm" in done.stdout, done.stderr
        return "not a security boundary" in done.stdout

    assert is_emulated({}, "--emulate")
    assert not is_emulated({"emulate": False}, "--emulate")
    assert not is_emulated({"emulate": True})


def test_strict_can_be_set_but_not_lifted(caller):
    project_file(caller, {"strict": True})
    assert_refused(caller.sh("echo ran", "--allow=a.test"), "--strict refuses")
    project_file(caller, {"strict": False})
    assert_refused(caller.sh("echo ran", "--allow=a.test", "--strict"), "--strict refuses")


def test_a_rule_that_cannot_be_read_is_not_passed_over(caller):
    path = project_file(caller, {"hides": ["notes"]})
    assert_refused(caller.sh("echo ran"), ".hutch.json, line 1", 'did you mean "hide"')
    path.unlink()
    path.symlink_to(caller.write(caller.folder / "diary", "canary"))
    done = caller.sh("echo ran")
    assert_refused(done, "not a link", "--no-project-policy")
    assert "canary" not in done.stderr
    assert caller.sh("echo ran", "--no-project-policy").stdout == "ran\n"
