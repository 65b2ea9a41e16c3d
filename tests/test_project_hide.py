"""--hide, --show and the defaults, and the credentials in a git config."""

import ctypes
import os

import pytest
from harness import wait_until
from projects import SECRET, Project, ask, finish

READ_ALL = f"for f; do cat -- $f 2>/dev/null | grep -q {SECRET} && echo $f; done; true"


def readable(hutch, names, *flags, **options):
    done = hutch("run", *flags, "--", "bash", "-c", READ_ALL, "-", *names, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def with_secrets(hutch, names):
    for name in names:
        hutch.write(hutch.project / name, f"KEY={SECRET}\n")
    return names


@pytest.mark.parametrize("flags", [[], ["--rw", "."], ["--scratch"]], ids=" ".join)
def test_the_defaults_hide_credentials_at_the_top_only(hutch, flags):
    hidden = [".env", ".env.local", ".npmrc", ".netrc", "id_ed25519", "tls.key", "tls.pem"]
    shown = [".env.example", ".env.local.sample", "env", "id_ed25519.pub", "sub/.env"]
    assert readable(hutch, with_secrets(hutch, hidden + shown), *flags) == shown


def test_a_certificate_and_a_python_environment_named_env_are_shown(caller):
    caller.write(caller.project / "ca.pem", f"-----BEGIN CERTIFICATE-----\n{SECRET}\n")
    caller.write(caller.project / "both.pem", f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n")
    with_secrets(caller, [".env/pyvenv.cfg"])
    names = ["ca.pem", "both.pem", ".env/pyvenv.cfg"]
    assert readable(caller, names) == ["ca.pem", ".env/pyvenv.cfg"]


TREE = [".env", "a/.env", "a/b/.env", "a/b/notes", "a/x.secret", "keys/one", "keys/deep/two"]


@pytest.mark.parametrize(
    ("flags", "hidden"),
    [
        ("--hide **/.env", [".env", "a/.env", "a/b/.env"]),
        ("--hide **/.env --show a/.env", [".env", "a/b/.env"]),
        ("--show .env", []),
        ("--show .env --hide */.env", ["a/.env"]),
        ("--show .env --hide ./a/*.secret", ["a/x.secret"]),
        ("--show .env --hide a/**/notes", ["a/b/notes"]),
        ("--show .env --hide keys/", ["keys/one", "keys/deep/two"]),
        ("--show .env --hide keys/**", ["keys/one", "keys/deep/two"]),
        ("--show .env --hide keys --show keys/deep/two", ["keys/one"]),
        ("--show .env --hide {project}/a/b --hide nothing/here", ["a/b/.env", "a/b/notes"]),
    ],
)
def test_patterns(caller, flags, hidden):
    flags = flags.format(project=caller.project).split()
    found = readable(caller, with_secrets(caller, TREE), *flags)
    assert [name for name in TREE if name not in found] == hidden


@pytest.mark.parametrize("pattern", ["**.env", "*.{pem,key}", "!.env", "*/../x", ".", ""])
def test_a_pattern_that_cannot_be_applied_stops_the_start(caller, pattern):
    done = caller.sh("echo ran", f"--hide={pattern}")
    assert (done.returncode, done.stdout) == (125, "")
    assert "pattern" in done.stderr


def test_a_misspelt_key_stops_the_start(caller):
    names = with_secrets(caller, ["a/b/.env"])
    policy = caller.write(caller.folder / "policy.json", '{"hid": ["**/.env"]}')
    done = caller.sh("cat a/b/.env", "--policy", policy)
    assert (done.returncode, done.stdout) == (125, "")
    assert 'did you mean "hide"' in done.stderr
    policy.write_text('{"hide": ["**/.env"]}')
    assert readable(caller, names, "--policy", policy) == []


def test_too_many_matches_are_refused(caller):
    for number in range(2049):
        (caller.project / f"{number}.x").touch()
    assert "hide a folder that holds them" in caller.sh("true", "--hide", "*.x").stderr
    (caller.project / "0.x").unlink()
    assert caller.sh("! cat 2048.x", "--hide", "*.x").returncode == 0


def test_a_file_is_hidden_wherever_it_is_shown(caller):
    with_secrets(caller, ["conf/real", "open"])
    caller.write(caller.home / "data/token", SECRET)
    (caller.project / ".env").symlink_to("conf/real")
    names = [".env", "conf/real", "/again/conf/real", "/again/open", "/data/token"]
    flags = ["--ro", ".:/again", "--ro", "~/data:/data", "--hide", "~/data/tok*"]
    assert readable(caller, names, *flags) == ["/again/open"]


def test_a_hidden_file_cannot_be_got_at_or_changed(hutch):
    with_secrets(hutch, [".env", "a/b/key"])
    script = """
        for attempt in 'chmod 644 .env' 'ln .env x' 'mv .env x' 'rm .env' 'echo x > .env' \
            'mv a/b a/c' 'mv a c' 'ls /.hutch-project/pins/' 'chmod 755 /.hutch-project/pins'; do
            sh -c "$attempt" 2>/dev/null && echo "$attempt"
        done
        grep -rs KEY . /.hutch-project /proc/1/root/$PWD
        touch a/b/new; python3 -c 'import os; os.rename("a/b/new", "moved")'"""
    done = hutch.sh(script, "--rw", ".", "--hide", "a/b/key")
    assert (done.returncode, done.stdout) == (0, "")
    assert (hutch.project / ".env").read_text() == f"KEY={SECRET}\n"


def test_a_loader_of_env_files_goes_on_without(caller):
    with_secrets(caller, [".env"])
    assert caller.python("import os; print(os.path.isfile('.env'))").stdout == "False\n"


@pytest.mark.parametrize(
    "replace", ["sed -i s/KEY/NEW/ $f", "cp $f $f~; rm $f; mv $f~ $f", "mv $f $f~; cp $f~ $f"]
)
def test_a_mask_is_put_back_when_the_host_replaces_its_file(hutch, replace):
    project = Project(hutch)
    with_secrets(hutch, [".env", "a/key", "open"])
    with project.live("--rw", ".", "--hide", "a/key") as shell:
        assert SECRET in ask(shell, "cat open")
        for _ in range(2):
            project.outside(f"for f in .env a/key; do {replace}; rm -f $f~; done")
            wait_until(
                lambda: ask(shell, "cat .env a/key").count("Permission denied") == 2,
                "both are hidden again",
            )
        assert finish(shell) == ""
    assert SECRET in (hutch.project / ".env").read_text()


def test_a_mask_is_put_back_when_a_file_becomes_a_folder(caller):
    project = Project(caller)
    with_secrets(caller, [".env"])
    with project.live() as shell:
        ask(shell, "true")
        project.outside("mv .env old; mkdir .env; mv old .env/key")
        wait_until(lambda: "denied" in ask(shell, "cat .env/key"), "it is hidden again")


@pytest.mark.parametrize(
    ("index", "edited"),
    [("--index-version 2", False), ("--index-version 4", True), ("--split-index", False)],
)
def test_git_does_not_notice_hidden_files(hutch, index, edited):
    tracked = {".npmrc": f"token={SECRET}\n", "vault/a b[1].txt": SECRET, "z.key": ""}
    project = Project(hutch).init(tracked)
    project.outside(f"git update-index {index}")
    project.write(".env", SECRET)
    if edited:
        project.write(".npmrc", f"token={SECRET}-and-more\n")
    before = project.outside("git status --porcelain; git ls-tree -r HEAD .npmrc vault z.key")
    done = project.inside(
        """git status --porcelain; cat .npmrc vault/* | tr -d '\\n'
        echo two >> code.txt; git stash -qu; git stash pop -q; git reset -q --hard
        echo three >> code.txt; git add -A; git commit -qm second; git status --porcelain
        git checkout -qb side HEAD~; git checkout -q main; git show --format= --name-only""",
        "--hide",
        "vault",
    )
    assert (done.stdout, done.stderr) == ("code.txt\n", "")
    after = project.outside("git status --porcelain; git ls-tree -r HEAD .npmrc vault z.key")
    assert after == before


CONFIG = f"""
[remote "origin"]
    url = https://me:{SECRET}@forge.test/a.git
    pushurl = "https://{SECRET}@forge.test/a.git" # {SECRET}
[remote "ssh"]
    url = ssh://git@forge.test/a.git
[url "https://x:{SECRET}@forge.test/"] insteadOf = forge:
[http "https://forge.test/"]
    extraHeader = AUTHORIZATION: basic \\
{SECRET}
    proxy = me:{SECRET}@proxy.test:3128
[credential]
    helper = "!echo password={SECRET}"
[github]
    token = {SECRET}
[include]
    path = more
[alias]
    say = "!echo \\"a;b\\"  # c\\\\d"
"""


@pytest.mark.parametrize("flags", [[], ["--rw", "."], ["--scratch"]], ids=" ".join)
def test_credentials_in_the_git_config_are_not_readable(hutch, flags):
    project = Project(hutch).init()
    config = project.write(".git/config", (project.top / ".git/config").read_text() + CONFIG)
    project.write(".git/more", f"[smtp]\npassword = {SECRET}\nserver = mail.test\n")
    before, alias = config.read_text(), project.outside("git config alias.say")
    script = """grep -Rs canary .git /.hutch-project; git config -l | grep canary
        git remote get-url origin; git remote get-url ssh; git config smtp.server
        git config alias.say"""
    done = hutch.sh(script, *flags)
    urls = "https://forge.test/a.git\nssh://git@forge.test/a.git\n"
    assert (done.stdout, done.stderr) == (f"{urls}mail.test\n{alias}", "")
    assert config.read_text() == before


def test_the_git_config_follows_the_hosts_without_its_credentials(hutch):
    project = Project(hutch).init()
    with project.live("--rw", ".") as shell:
        ask(shell, "git config branch.main.description inside")
        project.outside(f"git remote add new https://me:{SECRET}@forge.test/b.git")
        wait_until(
            lambda: ask(shell, "git remote get-url new") == "https://forge.test/b.git",
            "the copy has followed",
        )
        assert SECRET not in ask(shell, "cat .git/config")
        assert finish(shell) == ""
    assert project.outside("git config branch.main.description") == "inside\n"
    assert SECRET in project.outside("git remote get-url new")


def test_nothing_ever_appears_in_the_project(hutch):
    project = Project(hutch).init({".npmrc": SECRET, ".gitignore": ".env\n"})
    project.write(".env", SECRET)
    libc, created_or_moved = ctypes.CDLL(None), 0x100 | 0x80
    watch = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    try:
        for folder in project.top, project.top / ".git":
            assert libc.inotify_add_watch(watch, bytes(folder), created_or_moved) > 0
        project.inside("sleep 0.1")
        with project.live("--rw", ".") as shell:
            assert ask(shell, "sleep 0.1; git --no-optional-locks status --porcelain") == ""
        with pytest.raises(BlockingIOError):
            os.read(watch, 4096)
        assert project.outside("git status --porcelain; touch twin") == ""
        assert b"twin" in os.read(watch, 4096)
    finally:
        os.close(watch)


def test_an_earlier_guest_cannot_spoil_the_next_runs_hiding(hutch):
    project = Project(hutch).init()
    project.outside(f"git remote add origin https://me:{SECRET}@forge.test/a.git")
    with_secrets(hutch, ["conf/a.yml"])
    project.inside("mv .git/HEAD .git/H; chmod 400 conf")
    assert readable(hutch, [".git/config"], "--rw", ".") == []
    done = hutch.sh("chmod 700 conf; cat conf/a.yml", "--rw", ".", "--hide", "conf/*.yml")
    assert done.stdout == ""
    assert "denied" in done.stderr or "is shut" in done.stderr


def test_a_file_of_a_hidden_name_can_be_committed_from_a_new_worktree(caller):
    project = Project(caller).init({".npmrc": "one\n"})
    project.inside("git worktree add -q /tmp/w; cd /tmp/w; echo other > .npmrc; git commit -qam 2")
    assert project.outside("git show w:.npmrc") == "other\n"
