"""--review without a terminal: what is kept, how it is shown, and what applying it does."""

import os
import random
import shutil

import pytest
from reviewing import GIT, apply, listed, on_host, reviewed, snapshot, stored, texts

BEFORE = r"""
seq 30 > edited; echo gone > removed; seq 100 > moved; echo x > script; printf 'a\0b' > binary
echo same > untouched; mkdir -p old/inner flat; echo 1 > old/inner/file; echo 2 > flat/file
echo 3 > grown; ln -s edited link; echo 4 > relinked; printf 'no end' > unended
"""
WORK = r"""
sed -i 's/^2$/two/; s/^25$/many/' edited; rm removed; mkdir new; mv moved new/place; chmod +x script
printf 'a\0c' > binary; touch untouched; rm -r old flat grown; echo now a file > flat
mkdir grown empty; echo 5 > grown/file; ln -sfn script link; ln -sf edited relinked
printf ' yet' >> unended; : > blank; echo odd > $'sp ace\t"\n\xff'; echo accent > é
"""


def done_directly(hutch, *scripts):
    twin = hutch.mkdir(hutch.folder / "twin")
    for script in scripts:
        on_host(hutch, script, twin)
    return twin


def test_every_kind_of_change_reaches_the_project_only_when_applied(hutch):
    on_host(hutch, BEFORE)
    before = snapshot(hutch.project)
    run = reviewed(hutch, WORK)
    assert snapshot(hutch.project) == before
    assert "R moved -> new/place" in run.stderr
    assert f"hutch apply {stored(hutch)[0].name}" in run.stderr

    apply(hutch)
    assert snapshot(hutch.project) == snapshot(done_directly(hutch, BEFORE, WORK))
    assert stored(hutch) == []


def test_the_diff_is_one_that_git_applies(caller):
    on_host(caller, BEFORE)
    reviewed(caller, WORK)
    diff = caller("diff", text=False)
    assert b"rename from moved\nrename to new/place\n" in diff.stdout
    assert b"old mode 100644\nnew mode 100755\n" in diff.stdout
    assert b"# Binary files a/binary and b/binary differ" in diff.stdout
    assert b"@@ -1,5 +1,5 @@\n 1\n-2\n+two\n 3\n 4\n 5\n@@ -22,7 +22,7 @@\n" in diff.stdout
    assert b"untouched" not in diff.stdout
    assert b"1 binary or large file" in diff.stderr
    assert b"+a\0c" in caller("diff", "--text", "binary", text=False).stdout

    on_host(caller, "git apply", input=diff.stdout)
    assert listed(caller) == ["M binary", "A empty/"]
    apply(caller)
    assert snapshot(caller.project) == snapshot(done_directly(caller, BEFORE, WORK))


def test_a_pipe_gets_the_exact_bytes(caller):
    reviewed(caller, r"printf '\033[2J\r\xff\n' > file")
    assert caller("diff", text=False).stdout.endswith(b"\n+\x1b[2J\r\xff\n")


def test_a_run_that_changes_nothing_leaves_nothing_and_says_nothing(caller):
    on_host(caller, "mkdir d; echo a > d/a; echo b > b")
    script = "touch b; chmod 644 d/a; rm -r d; mkdir d; echo a > d/a; : > t; rm t"
    done, report = caller.reported("--review", "--", "bash", "-c", "umask 022; " + script)
    assert (done.returncode, done.stderr, stored(caller)) == (0, "", [])
    assert report["review"]["state"] == "unchanged"
    for command in "diff", "apply", "discard":
        done = caller(command)
        assert (done.returncode, done.stdout) == (0, "")
        assert "no changes are kept" in done.stderr


def test_a_failed_command_keeps_its_status_and_its_changes(caller):
    on_host(caller, "echo a > a")
    done, report = caller.reported("--review", "--", "sh", "-c", "mv a b; echo x > .envrc; exit 3")
    assert done.returncode == 3
    assert report["review"] == {
        "id": stored(caller)[0].name,
        "state": "kept",
        "count": 2,
        "pending": 2,
        "changes": [
            {"path": ".envrc", "kind": "added", "needs_care": True, "conflict": False},
            {"path": "b", "kind": "renamed", "from": "a", "needs_care": False, "conflict": False},
        ],
    }


def test_paths_select_what_is_applied_and_what_is_discarded(caller):
    on_host(caller, "mkdir -p sub doomed; seq 9 > from; echo 1 > doomed/1; echo 2 > doomed/2")
    script = "mkdir -p n/m; for f in n/m/a n/b sub/c d; do echo $f > $f; done; mv from to"
    reviewed(caller, script + "; rm -r doomed")
    assert listed(caller, "n") == ["A n/b", "A n/m/a"]
    apply(caller, "n/m/a", "from")
    assert caller("apply", "c", cwd=caller.project / "sub").returncode == 0
    assert caller("discard", "d", "doomed/2").returncode == 0
    assert listed(caller) == ["D doomed/1", "A n/b"]
    apply(caller)
    assert sorted(texts(caller.project)) == ["doomed/2", "n/b", "n/m/a", "sub/c", "to"]
    assert stored(caller) == []


def test_discard_drops_all_whatever_the_modes(hutch):
    reviewed(hutch, "mkdir -p a/b; echo x > a/b/c; chmod 0 a/b/c a/b; chmod 500 a; chmod 0 .")
    assert hutch("discard").returncode == 0
    assert (stored(hutch), snapshot(hutch.project)) == ([], {})


def test_of_several_reviews_one_must_be_named(caller):
    reviewed(caller, "echo 1 > one")
    first = stored(caller)[0].name
    reviewed(caller, "echo 2 > two", "--name", "second")
    for command in "diff", "apply", "discard":
        done = caller(command)
        assert done.returncode == 125
        assert all(word in done.stderr for word in (first, "second", "2 reviews"))
    assert (listed(caller, first[:4]), listed(caller, "second")) == (["A one"], ["A two"])

    elsewhere = {"cwd": caller.home}
    assert "--list" in caller("apply", **elsewhere).stderr
    assert len(caller("diff", "--list", **elsewhere).stdout.splitlines()) == 3
    assert caller("apply", first, "one", **elsewhere).returncode == 0
    assert texts(caller.project) == {"one": "1\n"}

    on_host(caller, "mkdir second")
    assert "both a review and a path" in caller("discard", "second").stderr
    assert caller("discard", "second", "--").returncode == 0
    assert stored(caller) == []


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["apply", "a", "missing"], "no change at missing"),
        (["discard", "deadbeef"], "no change at deadbeef"),
        (["discard", "a", "--"], "no review by that name"),
        (["discard", ""], "no path in"),
        (["apply", "../a"], "no path in"),
        (["apply", "--force"], "needs the paths"),
        (["apply", "--interactive"], "needs a terminal"),
        (["diff", "--stats"], "did you mean --stat?"),
    ],
)
def test_a_wrong_command_changes_nothing(caller, arguments, said):
    reviewed(caller, "echo x > a")
    done = caller(*arguments)
    assert done.returncode == 125
    assert said in done.stderr
    assert (snapshot(caller.project), listed(caller)) == ({}, ["A a"])


def test_what_a_guest_can_leave_is_made_harmless(hutch):
    script = """
    mkdir -p shut/in; echo secret > shut/in/file; chmod 0 shut/in/file shut/in shut
    mkfifo fifo; echo x > one; ln one two; echo x > raised; chmod u+s,g+s raised || :
    truncate -s 1G sparse; echo end >> sparse
    """
    assert "1 FIFO or socket" in reviewed(hutch, script, "--disk", "none").stderr
    assert "+secret" in hutch("diff").stdout
    apply(hutch)
    sparse = hutch.project / "sparse"
    assert sparse.stat().st_size == 2**30 + 4
    assert sparse.stat().st_blocks < 1000
    sparse.unlink()
    assert {path: mode for path, (mode, _, _) in snapshot(hutch.project).items()} == {
        "shut": "dr-x------",
        "shut/in": "dr-x------",
        "shut/in/file": "-r--------",
        **dict.fromkeys(["one", "two", "raised"], "-rw-r--r--"),
    }
    assert stored(hutch) == []


def test_a_tree_that_is_too_deep_is_named_and_kept(caller):
    reviewed(caller, f"mkdir -p {'ok/' * 150} {'deep/' * 700}")
    assert "nested too deeply" in apply(caller, code=1)
    assert [path.name for path in caller.project.iterdir()] == ["ok"]
    assert caller("discard").returncode == 0
    assert stored(caller) == []


def test_read_only_folders_of_the_host_are_changed_as_the_guest_changed_them(hutch):
    before = "mkdir kept gone; echo a > kept/a; echo b > gone/b; chmod 555 kept gone"
    work = "chmod u+w kept gone; rm -r gone; echo new > kept/new; chmod u-w kept"
    on_host(hutch, before)
    reviewed(hutch, work)
    apply(hutch)
    assert snapshot(hutch.project) == snapshot(done_directly(hutch, before, work))


def test_root_leaves_files_to_the_owner_of_the_project(caller):
    if os.getuid() != 0:
        pytest.skip("only root can give files away")
    on_host(caller, "echo a > a; chmod 666 a; chmod 777 .")
    reviewed(caller, "echo b >> a; mkdir d; echo c > d/c; ln -s a l")
    on_host(caller, "chown 1234:1235 . a")
    apply(caller)
    owners = {(path.lstat().st_uid, path.lstat().st_gid) for path in caller.project.rglob("*")}
    assert (owners, len(snapshot(caller.project))) == ({(1234, 1235)}, 4)


def test_a_large_new_folder_is_one_line_of_the_summary(caller):
    run = reviewed(caller, "mkdir -p vendor/x; touch vendor/x/{1..50} top{1..40} .envrc")
    assert "and 11 more" in run.stderr
    assert "A .envrc  [careful" in run.stderr
    assert len(listed(caller)) == 91
    assert caller("discard").returncode == 0
    assert "A vendor/ (50 files)" in reviewed(caller, "mkdir vendor; touch vendor/{1..50}").stderr


def commit_in_review(hutch):
    on_host(hutch, f"{GIT} init -q; echo 1 > a; git add a; {GIT} commit -qm first")
    return reviewed(hutch, f"echo 2 >> a; {GIT} commit -qam second; : > .git/index.lock")


def test_commits_are_one_item_and_arrive_whole(hutch):
    commit_in_review(hutch)
    git_item, file = listed(hutch)
    assert git_item.startswith("M .git (git's data, index, refs/heads/main, 3 new objects")
    assert file == "M a"
    assert "a/.git" not in hutch("diff").stdout
    assert b"+++ b/.git/refs/heads/main" in hutch("diff", "--git-data", text=False).stdout
    apply(hutch, ".git/index")
    assert listed(hutch) == ["M a"]
    apply(hutch)
    script = "git fsck --strict; git status --porcelain; git add a; git log --format=%s"
    assert on_host(hutch, script) == "second\nfirst\n"


@pytest.mark.parametrize(
    "meanwhile",
    [
        f"{GIT} commit -q --allow-empty -m mine",
        "git symbolic-ref HEAD refs/heads/other",
        ": > .git/index.lock",
    ],
)
def test_no_part_of_the_commits_arrives_if_the_repository_moved_on(caller, meanwhile):
    commit_in_review(caller)
    on_host(caller, meanwhile)
    before = snapshot(caller.project / ".git")
    assert "whole or not at all" in apply(caller, code=1)
    assert snapshot(caller.project / ".git") == before
    assert (caller.project / "a").read_text() == "1\n2\n"


def test_a_folder_is_moved_as_the_docs_say_and_a_worktree_is_removed(caller):
    on_host(caller, f"{GIT} init -q; mkdir d; echo 1 > d/a; git add d; {GIT} commit -qm first")
    on_host(caller, "git worktree add -q ../tree; rm -r ../tree")
    reviewed(caller, f"mv d e; git add -A; {GIT} commit -qm moved; git worktree prune")
    assert listed(caller)[1:] == ["R d/a -> e/a"]
    apply(caller)
    assert on_host(caller, "git status --porcelain; git worktree list | wc -l; ls") == "1\ne\n"


def random_script(chance, steps):
    """Operations on so few names that they collide. Many fail, in the same way everywhere."""

    def path():
        return "/".join(chance.choices(["a", "b", "c.d"], k=chance.choice([1, 2, 2, 3])))

    def lines():
        return f"printf '%s\\n' {' '.join(chance.choices('uvwxyz', k=chance.randrange(30)))}"

    operations = [
        lambda: f"mkdir -p {path()}",
        lambda: f"mkdir -p {path()}",
        lambda: f"{lines()} > {path()}",
        lambda: f"{lines()} > {path()}",
        lambda: f"printf tail >> {path()}",
        lambda: f"sed -i /{chance.choice('uvw')}/d {path()}",
        lambda: f"rm -rf {path()}",
        lambda: f"mv -T {path()} {path()}",
        lambda: "cp -rT {}/{} {}".format(*chance.sample(["a", "b", "c.d"], 3)),
        lambda: f"ln -sfT nowhere{chance.randrange(3)}/x {path()}",
        lambda: f"chmod {chance.choice(['755', '700', 'u=rwX,go='])} {path()}",
        lambda: f"touch {path()}",
    ]
    return "".join(f"{{ {chance.choice(operations)()}; }} 2>&- || :\n" for _ in range(steps))


@pytest.mark.parametrize("seed", range(int(os.environ.get("HUTCH_TEST_SEEDS", "12"))))
def test_random_work_applied_equals_the_same_work_done_directly(caller, seed):
    chance = random.Random(seed)
    before, work = random_script(chance, 40), random_script(chance, 40)
    on_host(caller, before)
    patched = shutil.copytree(caller.project, caller.folder / "patched", symlinks=True)
    twin = done_directly(caller, before, work)
    reviewed(caller, work)

    # git knows no empty folders, and trips over them.
    script = "find . -mindepth 1 -type d -empty -delete; git apply --allow-empty"
    on_host(caller, script, patched, input=caller("diff", text=False).stdout)
    assert texts(patched) == texts(twin)
    # A part first, which may be one that cannot be applied without the rest.
    assert caller("apply", chance.choice(["a", "b/a", "c.d/b"])).returncode in (0, 1, 125)
    apply(caller)
    assert snapshot(caller.project) == snapshot(twin)
    assert stored(caller) == []
