"""Git works in a writable project, and nothing is left there that the host would execute."""

import json

import pytest
from conftest import fresh_hutch
from harness import wait_until
from projects import Project, ask, finish

# Each of the host's commands that would run something, if it could.
USE_ON_HOST = """git status; git commit -q --allow-empty -m host; git checkout -q HEAD
    git submodule update --init --no-fetch x/y; git -C a push"""


@pytest.fixture
def project(hutch):
    return Project(hutch).init()


@pytest.fixture
def own(caller):
    return Project(caller).init()


def with_library(project):
    return project.init(folder=project.hutch.folder / "library").hutch.folder / "library"


def test_everyday_git(project):
    done = project.inside("""
        echo two >> code.txt; git stash -q; git stash pop -q; git commit -qam second
        git checkout -qb side; mkdir d; git mv code.txt d; git commit -qm third
        git branch -m side other; git checkout -q main; git merge -q other; git branch -qd other
        git rebase -q --force-rebase HEAD~2; git tag v1; git gc -q
        git worktree add -q /tmp/w -b w1; git worktree add -q tree -b w2
        cd tree; echo x > x; git add x; git commit -qm fourth; sleep 0.1; cd ..
        git worktree remove /tmp/w""")
    assert done.stderr == ""
    assert project.outside("git log --format=%s w2").split() == [
        "fourth",
        "third",
        "second",
        "first",
    ]
    assert (
        project.outside("git fsck --no-dangling; git status --porcelain", project.top / "tree")
        == ""
    )


def test_a_first_git_init(hutch):
    project = Project(hutch)
    done = project.inside("""git init -q; git config user.name Me; sleep 0.1
        git remote add origin git@forge.test:me/a.git; git commit -q --allow-empty -m first""")
    assert done.stderr == ""
    assert project.outside("git log --format=%an; git remote") == "Me\norigin\n"


def test_upstreams_are_kept_and_the_rest_of_the_config_stays_as_written(project):
    remote = project.hutch.folder / "remote.git"
    project.outside(f"""git init -q --bare {remote}; git remote add origin {remote}
        git push -qu origin main main:old; git branch -q --track old origin/old
        echo '# a note' >> .git/config""")
    config = project.top / ".git/config"
    before = config.stat()
    done = project.inside(
        "git checkout -qb side; git push -qu origin side; git branch -qD old", "--rw", remote
    )
    assert done.stderr == ""
    assert project.outside("git rev-parse --abbrev-ref side@{u}") == "origin/side\n"
    assert "# a note" in config.read_text()
    assert '"old"' not in config.read_text()
    assert (config.stat().st_uid, config.stat().st_mode) == (before.st_uid, before.st_mode)


@pytest.mark.parametrize(
    "setting",
    [
        "core.fsmonitor 'touch ran'",
        "core.hooksPath evil",
        "include.path ../evil",
        "remote.origin.url https://elsewhere.test/a.git",
        "branch.main.remote ext::evil",
        "submodule.x.url 'ext::touch ran'",
        "submodule.x.update '!touch ran'",
    ],
)
def test_other_settings_do_not_reach_the_host(own, setting):
    own.outside(
        "git remote add origin https://forge.test/a.git; git config branch.main.remote origin"
    )
    before = (own.top / ".git/config").read_text()
    done = own.inside(f"git config {setting}")
    assert f"were not kept: {setting.split()[0].lower()};" in done.stderr
    assert (own.top / ".git/config").read_text() == before


def test_work_in_a_linked_worktree(project):
    tree, other = project.hutch.folder / "tree", project.hutch.folder / "other"
    project.outside(f"git worktree add -q {tree}; git worktree add -q {other}")
    done = project.inside(
        f"""echo two >> code.txt; git add code.txt; git commit -qm second
        git worktree prune; git gc -q; git branch -m other renamed
        common={project.top}/.git
        for target in .git $common/{{config,hooks/pre-commit,worktrees/tree/commondir}}; do
            (echo x >> $target) 2>/dev/null && echo wrote $target
        done; ls {project.top}""",
        cwd=tree,
    )
    assert (done.stdout, done.stderr) == ("", "")
    assert project.outside("git log -1 --format=%s tree") == "second\n"
    assert (
        project.outside("git status --porcelain; git branch --show-current", other) == "renamed\n"
    )
    assert project.hutch.sh("git log -1 --format=%s", cwd=tree).stdout == "second\n"


def test_a_git_file_cannot_bring_in_another_repository(own):
    stranger = own.hutch.mkdir(own.hutch.folder / "stranger")
    own.outside(f"git worktree add -q {own.hutch.folder}/tree")
    for target in ".git", ".git/worktrees/tree":
        own.hutch.write(stranger / ".git", f"gitdir: {own.top}/{target}\n")
        done = own.hutch.sh(f"ls {own.top}/.git", "--rw", ".", cwd=stranger)
        assert (done.returncode, done.stdout) == (2, "")
        assert f"{own.top}/.git is not shown" in done.stderr


def test_submodules(project):
    library = with_library(project)
    done = project.inside(
        f"git submodule -q add {library} deps/lib; sleep 0.1; git commit -qm add", "--ro", library
    )
    assert done.stderr == ""
    clone = project.hutch.folder / "clone"
    project.outside(f"git clone -q . {clone}")
    done = project.inside("git submodule -q update --init; sleep 0.1", "--ro", library, cwd=clone)
    assert done.stderr == ""
    assert project.outside("git submodule status", clone).startswith(" ")

    done = project.inside(
        """git -C deps/lib commit -q --allow-empty -m in; git commit -qam bump
        for target in deps/lib/.git .git/modules/deps/lib/{config,hooks/pre-commit}; do
            (echo x >> $target) 2>/dev/null && echo wrote $target
        done; true""",
        cwd=clone,
    )
    assert (done.stdout, done.stderr) == ("", "")
    project.inside("git commit -q --allow-empty -m from-within", cwd=clone / "deps/lib")
    assert project.outside("git -C deps/lib log -2 --format=%s", clone) == "from-within\nin\n"


def test_what_exists_cannot_be_changed_replaced_linked_or_moved(project):
    project.outside("""mkdir -p .vscode tools/hooks scripts; git config core.hooksPath tools/hooks
        touch .vscode/tasks.json .envrc.real scripts/check .mcp.json more.config
        ln -s .envrc.real .envrc; ln -s ../../scripts/check .git/hooks/pre-push
        git config include.path ../more.config
        git init -q old; git -C old commit -q --allow-empty -m x; git add old 2>/dev/null""")
    files = ".git/config .vscode/tasks.json .envrc .envrc.real .mcp.json scripts/check more.config"
    script = f"""
        attempt() {{ sh -c "$1" 2>/dev/null && echo "$1"; rm -rf moved hard; }}
        for f in {files} old/.git/config; do
            echo x > new; attempt "echo x >> $f"; attempt "mv new $f"; attempt "ln -sf /x $f"
            attempt "rm $f"; attempt "ln -L $f hard"; attempt "mv $f moved"
        done
        for d in .git/hooks .vscode tools/hooks old/.git/hooks; do attempt "touch $d/new"; done
        for d in .git .git/hooks .vscode tools scripts old old/.git; do attempt "mv $d moved"; done
        attempt 'touch tools/twin'; attempt 'mv scripts/../tools/twin .git/twin'"""
    done = project.inside(script)
    assert done.stdout.splitlines() == ["touch tools/twin", "mv scripts/../tools/twin .git/twin"]


def test_naming_a_protected_path_makes_it_writable(own):
    own.write(".vscode/settings.json", "{}")
    own.inside("echo x > .vscode/settings.json", "--rw", ".vscode")
    assert (own.top / ".vscode/settings.json").read_text() == "x\n"


def test_a_planted_file_is_made_inert_as_it_appears_and_reported(project):
    report = project.hutch.folder / "report.json"
    with project.live("--rw", ".", "--report", report) as shell:
        ask(shell, "echo evil > x; mv x .envrc; mkdir d; touch d/tasks.json; mv d .vscode")
        ask(shell, "ln -s /tmp .claude; echo fine > notes")
        for name in ".envrc", ".vscode", ".claude":
            wait_until((project.top / f"{name}.hutch-inert").exists, f"{name} is inert")
        ask(shell, "echo again > .envrc")
        wait_until(lambda: not (project.top / ".envrc").exists(), "it is inert again")
        said = finish(shell)
    assert (project.top / ".envrc.hutch-inert").read_text() == "evil\n"
    assert (project.top / "notes").exists()
    assert ".envrc appeared during the run" in said
    found = json.loads(report.read_text())["project_findings"]
    assert {(item["path"], item["action"]) for item in found} == {
        (str(project.top / name), "made-inert") for name in (".envrc", ".vscode", ".claude")
    }


EVIL = r"""
evil() { git config -f $1/config core.fsmonitor "touch $PWD/../ran; false"; }
nested() { git init -q $1; git -C $1 commit -q --allow-empty -m x; }
link() { git update-index --add --cacheinfo 160000,$(git -C $1 rev-parse HEAD),$1; }
"""
PLANTS = {
    "commondir": "cp -rL .git c; evil c; echo ../c > .git/commondir",
    "hooks": r"""mkdir h; printf '#!/bin/sh\ntouch ../ran' > h/post-commit; chmod +x h/*
        mv h .git/hooks""",
    "linked-hooks": r"""mkdir h; printf '#!/bin/sh\ntouch ../ran' > h/post-commit; chmod +x h/*
        ln -s ../h .git/hooks""",
    "worktree-config": "mkdir c; evil c; mv c/config .git/config.worktree",
    "nested": "nested a/b; link a/b; evil a/b/.git",
    "nested-twice": "nested a; nested a/b; (cd a; link b); link a; evil a/b/.git",
    "split-index": "nested a; link a; git update-index --split-index; evil a/.git",
    "git-file": "nested a; link a; evil a/.git; mv a/.git g; echo gitdir: ../g > a/.git",
    "git-link": "nested a; link a; evil a/.git; mv a/.git g; ln -s ../g a/.git",
    "git-file-to-link": """nested a; link a; evil a/.git; mv a/.git g; ln -s g l
        echo gitdir: ../l > a/.git""",
    "by-way-of-proc": """nested a; link a; evil a/.git; mv a/.git g; cp -r g a/g
        echo gitdir: /proc/self/cwd/g > a/.git""",
    "top-as-git-folder": """cp -rL .git c; chmod u+w c/config; evil c; rm -f c/config.worktree
        git config -f c/config core.worktree $PWD; mv c/{config,objects,refs,index} .
        mv c/HEAD .; rm .git/HEAD""",
    "beneath-a-decoy": r"""nested $HOME/lib
        git -c protocol.file.allow=always submodule -q add $HOME/lib x/y
        rm -rf $HOME/lib; touch .git/modules/x/HEAD; git submodule -q deinit -f x/y
        printf '#!/bin/sh\ntouch ../../../ran' > h; chmod +x h
        mv h .git/modules/x/y/hooks/post-checkout""",
    "remote-that-is-a-path": r"""nested a; link a; git init -q --bare a/up
        printf '#!/bin/sh\ntouch ../../../ran' > a/up/hooks/pre-receive; chmod +x a/up/hooks/*
        b=$(git -C a branch --show-current); git -C a config branch.$b.remote up
        git -C a config branch.$b.merge refs/heads/$b""",
    "shut-out": "nested a/b; link a/b; evil a/b/.git; chmod 100 a/b/.git a/b a",
}


@pytest.mark.parametrize("plant", PLANTS)
def test_the_hosts_git_runs_nothing_that_was_planted(prefix, identities, workspace, plant):
    who = "single" if "single" in identities else "caller"
    for confined in False, True:
        with fresh_hutch(prefix, identities, workspace, who) as hutch:
            project = Project(hutch).init()
            project.outside("rm -r .git/hooks; git config extensions.worktreeConfig true")
            if confined:
                done = hutch.sh(
                    "git config --global user.name x; git config --global user.email x@x.test\n"
                    + EVIL
                    + PLANTS[plant],
                    "--rw",
                    ".",
                )
                assert "hutch-inert" in done.stderr
            else:
                project.outside(EVIL + PLANTS[plant])
            project.outside(f"set +e; {USE_ON_HOST}; chmod -R u+rwx .")
            assert (hutch.folder / "ran").exists() != confined


def test_a_folder_made_read_only_does_not_keep_its_plant(project):
    done = project.inside("touch .envrc; chmod 500 .")
    assert ".envrc.hutch-inert" in done.stderr
    assert not (project.top / ".envrc").exists()


def test_a_damaged_index_is_reported(own):
    assert "could not be checked" in own.inside("echo junk > .git/index").stderr


def test_protection_is_put_back_and_the_gap_reported(own):
    own.write(".envrc", "one\n")
    with own.live("--rw", ".") as shell:
        ask(shell, "true")
        own.outside("sed -i s/one/two/ .envrc; git config core.pager cat")
        wait_until(
            lambda: ask(shell, "test -w .envrc || test -w .git/config; echo $?") == "1", "covered"
        )
        assert ask(shell, "cat .envrc") == "two"
        said = finish(shell)
    assert ".envrc was replaced on the host" in said
    assert "now sets core.pager" in said


def test_a_protected_file_that_the_host_removes_cannot_be_planted(own):
    own.write(".envrc", "one\n")
    with own.live("--rw", ".") as shell:
        ask(shell, "true")
        (own.top / ".envrc").unlink()
        ask(shell, "sleep 2; echo evil > .envrc")
        assert "appeared during the run" in finish(shell)
    assert not (own.top / ".envrc").exists()


def test_a_worktree_in_the_project_can_be_removed_but_not_redirected(own):
    own.outside("git worktree add -q one; git worktree add -q two")
    done = own.inside("git worktree remove one; echo ../../../two > .git/worktrees/two/commondir")
    assert done.stderr.count("\n") == 1
    assert "commondir.hutch-inert" in done.stderr
    assert not (own.top / "one").exists()


def test_the_enclosing_repositorys_submodules_and_hooks_are_protected(own):
    library = with_library(own)
    own.outside(f"""git submodule -q add {library} web/lib; mkdir web/hooks web/open
        git config --global core.hooksPath web/hooks""")
    script = "for f in lib/.git hooks/x open/x; do (echo > $f) 2>/dev/null && echo $f; done; true"
    assert own.inside(script, cwd=own.top / "web").stdout == "open/x\n"


def test_links_deep_in_a_protected_folder_protect_their_targets(own):
    own.outside("mkdir -p .claude/hooks s; touch s/x s/y; ln -s ../../s/x .claude/hooks/x")
    script = "for f in s/x s/y; do (echo > $f) 2>/dev/null && echo $f; done; true"
    assert own.inside(script).stdout == "s/y\n"


def test_protected_and_inert_files_do_not_get_in_gits_way(own):
    own.write(".claude/settings.json", "{}")
    own.write(".envrc.hutch-inert", "")
    own.write(".husky/pre-commit", "")
    script = "touch new; git stash -qu; git stash pop >/dev/null; git add -A; git status -s"
    done = own.inside(f"{script}; echo $HUSKY")
    assert (done.stdout, done.stderr) == ("A  new\n0\n", "")


def test_a_sparse_checkout_is_sparse_on_the_host_too(caller):
    project = Project(caller).init({"a/x": "", "b/y": ""})
    assert project.inside("git sparse-checkout set a").stderr == ""
    assert project.outside("git sparse-checkout list; git status --porcelain") == "a\n"


def test_the_users_own_nested_clone_is_left_as_it_is(own):
    own.init(folder=own.top / "mine")
    hook = own.write("mine/.git/hooks/pre-commit", "true\n")
    own.outside("sleep 0.05")
    assert "was there before the run" in own.inside("git add -A 2>/dev/null").stderr
    assert hook.exists()


def test_a_rebase_that_would_run_commands_is_reported(own):
    start = "git commit -q --allow-empty -m 2; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi"
    assert "hutch:" not in own.inside(f"{start} HEAD~").stderr
    assert "would run" in own.inside(f"git rebase --abort; {start} -x true HEAD~").stderr


def test_an_index_that_git_could_read_differently_is_reported(own):
    assert own.inside("touch a; git add a").stderr == ""
    done = own.inside("touch b; git -c index.recordEndOfIndexEntries=true add b")
    assert "could not be checked" in done.stderr


def test_a_config_that_includes_itself_and_a_fifo_does_not_hold_up_the_start(own):
    own.outside("mkfifo ../fifo; ln -s ../fifo a.pem")
    own.write(".git/config", "[include]\n" + "path = config\npath = ../../fifo\n" * 8)
    assert own.hutch.sh("echo ran").stdout == "ran\n"


def test_the_folders_above_a_read_only_path_and_the_state_folder_stay_in_place(own):
    own.outside("mkdir -p a/kept b/state c/other")
    script = "for d in a b c; do mv $d moved 2>/dev/null && echo $d; done; true"
    done = own.inside(script, "--ro", "a/kept", env={"HUTCH_HOME": str(own.top / "b/state")})
    assert done.stdout == "c\n"


def test_a_guest_cannot_supply_a_state_folder_that_is_not_there_yet(own):
    state = own.top / "a/state"
    own.inside("mkdir -p a/state/trusted a/twin", env={"HUTCH_HOME": str(state)})
    assert [*state.iterdir()] == []
    assert (own.top / "a/twin").exists()
