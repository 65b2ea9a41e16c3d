"""--profile: what the shipped ones give, a user's own, git with a forge, and the schema."""

import json
import re
import subprocess
from pathlib import Path

import jsonschema
import pytest
from harness import SYSTEM_PATH
from injecting import HOST, VALUE, basic, output_of, received
from injecting import site as site
from injecting import trusted as trusted
from mocks import http_mock
from networking import certified, mapped, need_root
from test_secrets_clients import git_backend

AGENTS = ["claude", "codex", "gemini", "opencode", "aider"]
SHIPPED = sorted(Path(__file__).parent.parent.glob("profiles/*.json"))
KEY = {"ANTHROPIC_API_KEY": "made-up-key-0123456789"}
CLAUDE = ["--profile", "claude"]


def own_profile(hutch, name, policy, folder=".config"):
    return hutch.write(hutch.home / folder / f"hutch/profiles/{name}.json", json.dumps(policy))


def is_allowed(hutch, host, *flags, **options):
    done = hutch("policy", "explain", host, *flags, **options)
    assert done.returncode in (0, 1), done.stderr
    return done.returncode == 0


def test_a_profile_needs_no_other_flag(hutch):
    hutch.write(hutch.home / ".gitconfig", "[user]\nname = Ann Lee\nemail = ann@example.test\n")
    script = "git init -q; echo 1 >file; git add file; git commit -qm One; echo kept >~/note; env"
    done = hutch.sh(script, *CLAUDE, env=KEY)
    assert done.returncode == 0, done.stderr
    assert "ANTHROPIC_API_KEY=sk-ant-" in done.stdout and "made-up" not in done.stdout
    assert "CLAUDE_CODE_OAUTH_TOKEN" not in done.stdout
    assert (hutch.project / "file").read_text() == "1\n"
    done = hutch.sh("cat ~/note; git log --format='%an <%ae>'", *CLAUDE, env=KEY)
    assert (done.stdout, done.stderr) == ("kept\nAnn Lee <ann@example.test>\n", "")
    assert not (hutch.home / "note").exists()


@pytest.mark.parametrize("agent", AGENTS)
def test_without_a_key_it_says_how_to_get_one_and_still_runs(caller, agent):
    done = caller.sh("echo ran", "--profile", agent, env={"OPENAI_API_KEY": ""})
    assert (done.returncode, done.stdout) == (0, "ran\n")
    (line,) = done.stderr.splitlines()
    assert "no credential" in line and "https://" in line
    variable = re.search(r"[A-Z_]+_(KEY|TOKEN)", line)[0]
    done = caller.sh(f"echo ${variable}", "--profile", agent, env={variable: VALUE})
    assert done.stderr == "" and "hutch" in done.stdout
    assert is_allowed(caller, "pypi.org", "--profile", agent)
    assert not is_allowed(caller, "github.com", "--profile", agent)


def test_a_providers_host_is_allowed_only_with_its_key(caller):
    assert is_allowed(caller, "api.anthropic.com", "--profile=aider", env=KEY)
    assert not is_allowed(caller, "api.openai.com", "--profile=aider", env=KEY)


def test_flags_decide_what_becomes_of_an_optional_secret(caller):
    show = "echo $ANTHROPIC_API_KEY"
    done = caller.sh(show, *CLAUDE, "--secret-command=ANTHROPIC_API_KEY=echo made-up")
    assert done.stderr == "" and done.stdout.startswith("sk-ant-")
    assert caller.sh(show, *CLAUDE, "--env=ANTHROPIC_API_KEY=mine", env=KEY).stdout == "mine\n"
    done = caller.sh(show, *CLAUDE, "--secret=ANTHROPIC_API_KEY=proxy.test")
    assert done.returncode == 125 and "ANTHROPIC_API_KEY is not set" in done.stderr


@pytest.mark.parametrize(
    ("flags", "inside", "on_host"),
    [([], True, True), (["--ro=.."], True, True), (["--ro=."], False, False)]
    + [([flag], True, False) for flag in ("--scratch", "--review")],
)
def test_flags_decide_what_becomes_of_the_project(caller, flags, inside, on_host):
    project = caller.mkdir(caller.project / "app")
    done = caller.sh("touch file && echo written", *flags, *CLAUDE, env=KEY, cwd=project)
    assert done.stdout == "written\n" * inside, done.stderr
    assert (project / "file").exists() == on_host


def test_the_home_folder_is_never_the_project(caller):
    caller.write(caller.home / "diary", "canary")
    done = caller.sh("cat diary; touch new", *CLAUDE, env=KEY, cwd=caller.home)
    assert "is not shown" in done.stderr and "canary" not in done.stdout
    assert not (caller.home / "new").exists()
    assert "private data: no" in caller("policy", "check", "--rw-project", cwd="/").stdout


def test_each_project_and_profile_has_its_own_home(caller):
    def name(folder, *flags):
        found = caller("policy", "check", *flags, cwd=caller.mkdir(caller.project / folder))
        return re.match(r"name: (.*)", found.stdout)[1]

    assert re.fullmatch(r"claude-shop-[0-9a-f]{16}", name("a/shop", *CLAUDE))
    assert name("a/shop", *CLAUDE, "--name=mine") == "mine"
    folders = ["a/shop", "b/shop", "é ü", "ü é", "x" * 200, "x" * 201]
    names = {name(folder, *CLAUDE) for folder in folders} | {name("a/shop", "--profile=codex")}
    assert len(names) == len(folders) + 1
    assert all(re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII) for name in names)


@pytest.mark.parametrize("level", ["process", "landlock"])
def test_a_file_in_the_home_is_only_a_first_version(caller, level):
    canary = caller.mkdir(caller.folder / "canary")
    flags = [f"--isolation={level}", "--keep-home", "--file=~/a/b=first"]
    assert output_of(caller.sh("cat ~/a/b; echo mine >~/a/b", *flags)) == "first"
    assert output_of(caller.sh(f"cat ~/a/b; rm -r ~/a; ln -s {canary} ~/a", *flags)) == "mine\n"
    assert output_of(caller.sh("readlink ~/a", *flags)) == f"{canary}\n"
    assert list(canary.iterdir()) == []
    assert output_of(caller.sh("echo ran", f"--isolation={level}", *CLAUDE, env=KEY)) == "ran\n"


def test_a_file_elsewhere_is_read_only(caller):
    done = caller.sh("cat /etc/tool/conf; echo more >>/etc/tool/conf", "--file=/etc/tool/conf=a=b")
    assert done.stdout == "a=b" and "Read-only" in done.stderr


def test_a_users_profile_builds_on_a_shipped_one(caller):
    own_profile(caller, "claude", {"env": {"IS_SANDBOX": "mine"}, "profile": "claude"})
    own_profile(caller, "work", {"profile": "claude", "allow": ["work.test"]})
    assert caller.sh("echo $IS_SANDBOX", "--profile=work", env=KEY).stdout == "mine\n"
    assert is_allowed(caller, "work.test", "--profile=work")
    assert is_allowed(caller, "api.anthropic.com", "--profile=work")
    assert not is_allowed(caller, "work.test", *CLAUDE)
    assert not is_allowed(caller, "pypi.org", "--allow=none", "--profile=work")


def test_profiles_are_never_taken_from_the_project(caller):
    own_profile(caller, "claude", {"allow": ["own.test"]}, folder="config")
    own_profile(caller, "claude", {"allow": ["default.test"]})
    (caller.project / "config").symlink_to(caller.home / "config")
    for folder, is_used in (caller.home / "config", True), ("config", False):
        env = {"XDG_CONFIG_HOME": str(folder)}
        assert is_allowed(caller, "own.test", *CLAUDE, env=env) == is_used
        assert is_allowed(caller, "default.test", *CLAUDE, env=env) != is_used


@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("cluade", ["no profile 'cluade'", "hutch/profiles/cluade.json", "claude, codex"]),
        ("../work", ["--policy"]),
        ("ring", ["ring.json, line 1", "builds on itself"]),
        ("broken", ["broken.json, line 1", '"memory"']),
    ],
)
def test_a_bad_profile_stops_the_start(caller, name, causes):
    own_profile(caller, "ring", {"profile": "link"})
    own_profile(caller, "link", {"profile": "ring"})
    own_profile(caller, "broken", {"memory": "lots"})
    done = caller.sh("echo ran", "--profile", name)
    assert (done.returncode, done.stdout) == (125, "")
    assert all(cause in done.stderr for cause in causes), done.stderr


def test_the_build_folder_has_the_profiles_too(caller, build):
    command = [build / "bin/hutch", "policy", "explain", "api.anthropic.com", *CLAUDE]
    subprocess.run(command, env=caller.env, cwd=caller.project, check=True)


def test_check_counts_a_kept_home_and_a_device(caller):
    def legs(*flags):
        return re.findall(r": (yes|no)", caller("policy", "check", *flags, cwd="/").stdout)

    assert legs() == ["no", "no", "no"]
    assert legs("--name=work") == ["yes", "yes", "no"]
    assert legs("--device=/dev/net/tun") == ["yes", "yes", "yes"]
    assert "--review " in caller("policy", "check", "--review").stdout


# Git.


def git(hutch, *args):
    command = ["git", *args]
    return subprocess.check_output(command, cwd=hutch.project, env=hutch.env, text=True).strip()


def test_gits_user_is_found_as_git_would_and_nothing_of_the_project_runs(caller):
    name, canary = 'Ann "A\\B" O\'Lee; #é', caller.folder / "canary"
    caller.write(caller.home / "work", "[user]\nemail = ann@work.test\n")
    git(caller, "init", "-q")
    git(caller, "config", "--global", "user.name", name)
    git(caller, "config", "--global", "user.email", "ann@home.test")
    git(caller, "config", "--global", "alias.private", "status")
    git(caller, "config", "--global", f"includeIf.gitdir:{caller.project}/.path", "~/work")
    planted = caller.write(caller.project / "bin/git", f"#!/bin/sh\ntouch {canary}\n", 0o755)
    for key in "core.pager", "core.fsmonitor", "pager.config":
        git(caller, "config", key, str(planted))
    other = caller.write(caller.home / "other", "[user]\nemail = not@for.this\n")
    git(caller, "config", "include.path", str(other))

    env = {"PATH": f"{planted.parent}:{SYSTEM_PATH}"}
    done = caller.sh("/usr/bin/git config --system --list", "--git-user", env=env)
    assert done.stdout == f"user.name={name}\nuser.email=ann@work.test\n"
    assert not canary.exists()
    assert caller.sh("/usr/bin/git config --get-all user.name").stdout == ""


PUSH = "git checkout -qb topic; git commit -qm Work --allow-empty; git push -qu origin topic"


def make_repositories(hutch, remote):
    hutch.write(hutch.home / ".gitconfig", "[user]\nname = Ann Lee\nemail = ann@example.test\n")
    git(hutch, "init", "-q")
    git(hutch, "remote", "add", "origin", remote)
    git(hutch, "init", "-q", "--bare", str(hutch.folder / "ann/shop.git"))


def forge(root, user):
    """git_backend(), for another user name."""

    def answer(handler, request):
        handler.server.logins.append(request.headers["Authorization"])
        if request.headers["Authorization"] == basic(user, VALUE):
            request.headers.replace_header("Authorization", basic("git", VALUE))
        git_backend(root)(handler, request)

    return answer


@pytest.mark.parametrize(
    ("variable", "user", "remote", "flags"),
    [
        ("GH_TOKEN", "x-access-token", "git@github.com:ann/shop.git", ["--profile=codex"]),
        ("TOKEN", "oauth2", "ssh://git@gitlab.com/ann/shop.git", ["--rw=.", "--git-user"]),
        ("GITHUB_TOKEN", "x-access-token", "https://github.com/ann/shop", ["--profile=agent"]),
    ],
)
def test_git_pushes_with_a_forges_token(caller, variable, user, remote, flags):
    need_root()
    host = re.search(r"\w+\.com", remote)[0]
    make_repositories(caller, remote)
    certificate, env = certified(caller, host)
    flags = [*flags, *mapped(host), f"--secret={variable}={host}"]
    with http_mock(forge(caller.folder, user), tls=certificate, port=443) as mock:
        mock.logins = []
        script = f"set -e; unset {variable}; {PUSH}; git pull -q; cat /etc/gitconfig"
        done = caller.sh(script, *flags, env=env | {variable: VALUE})
    assert VALUE not in output_of(done) and basic(user, VALUE) not in done.stdout
    assert set(mock.logins) == {basic(user, VALUE)}
    assert git(caller, "-C", "../ann/shop.git", "rev-parse", "topic") == git(
        caller, "rev-parse", "@"
    )
    assert git(caller, "config", "remote.origin.url") == remote
    assert git(caller, "rev-parse", "--abbrev-ref", "@{upstream}") == "origin/topic"


def test_a_forge_of_ones_own_is_known_by_its_variable(site):
    make_repositories(site.hutch, f"git@{HOST}:ann/shop.git")
    flags = ["--rw=.", "--git-user"]
    with site.mock(git_backend(site.hutch.folder)) as mock:
        assert site.sh("git ls-remote --get-url", *flags, *mock.flags).stdout.startswith("git@")
        secret = f"--secret=GITEA_TOKEN={mock.host}"
        output_of(site.sh(PUSH, *flags, secret, env={"GITEA_TOKEN": VALUE}))
    assert set(received(mock)) == {basic("git", VALUE)}


# The schema.


@pytest.fixture(scope="module")
def validator(prefix):
    schema = json.loads((prefix / "share/hutch/schema/policy.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_schema_has_every_field_and_no_other(caller, validator):
    flags = caller("run", "--help").stdout.partition("Policy flags:")[2]
    fields = dict(re.findall(r"^  --(\S+) (\S*)", flags, re.MULTILINE))
    del fields["policy"], fields["no-project-policy"]
    properties = validator.schema["properties"]
    assert properties.keys() == fields.keys() | {"$schema", "version"}
    switches = {name for name, rule in properties.items() if rule.get("type") == "boolean"}
    assert switches == {name for name, value in fields.items() if not value}


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_a_shipped_profile_fits_the_schema(prefix, validator, path):
    installed = prefix / "share/hutch/profiles" / path.name
    profile = json.loads(re.sub(r"(^| )// .*", "", installed.read_text(), flags=re.MULTILINE))
    validator.validate(profile)
    assert (installed.parent / profile["$schema"]).is_file()


SAMPLES = {
    "memory": (["512m", "1.5GiB", "2 GB", "None", 2**30], ["lots", "-1G", True, ["1G"]]),
    "timeout": (["1.5h", "500ms", 30], ["5x", 0]),
    "cpus": ([1.5, ".5"], ["two"]),
    "pids": ([64, "none"], [1.5]),
    "version": ([1], [2, "1"]),
    "isolation": (["landlock"], ["none"]),
    "name": (["a.b-c"], ["a/b", ""]),
    "ro": (["~/", ["."]], [[7], "", {}]),
    "env": ([{"A": "b"}, ["A=b"]], [{"A": 1}, {"A=": "b"}]),
    "publish": ([8000, ["80:8000"]], [0, "http"]),
    "allow": (
        [[], "HTTPS://A.test/", [{"host": "a.test", "methods": ["GET"], "max-sent": "1k"}]],
        [[{"hots": "a.test"}], [{"host": "a.test", "methods": []}], [80]],
    ),
    "optional-secret": (
        [{"name": "A", "hosts": "a.test", "command": "x", "refresh": "5m", "header": "X"}],
        [{"name": "A", "value": "x"}, {"name": "A", "placeholder": "short"}],
    ),
    "file": (
        ["/a=b", {"path": "~/a", "json": None, "if-secret": "A", "if-isolation": "process"}],
        ["a=b", {"path": "/a"}, {"path": "/a", "text": "b", "json": 1}],
    ),
    "memroy": ([], ["1G"]),
}


def test_the_schema_and_hutch_agree(caller, validator):
    for key, (good, bad) in SAMPLES.items():
        for value, is_good in [(value, True) for value in good] + [(value, False) for value in bad]:
            done = caller("policy", "check", "--policy=/dev/stdin", input=json.dumps({key: value}))
            assert (done.returncode != 125) == is_good, (key, value, done.stderr)
            assert validator.is_valid({key: value}) == is_good, (key, value)
