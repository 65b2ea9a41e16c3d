"""Applying a review loses nothing, follows no link, and plants nothing unasked."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import require
from harness import wait_until
from reviewing import GIT, apply, crash, listed, on_host, paused, reviewed, snapshot, stored, texts

BEFORE = "mkdir d other; echo old | tee f d/f other/f; echo moved > m"
CLASHES = {
    "both edit": ("echo guest >> f", "echo host >> f", "f: changed on the host"),
    "same size and time": (
        "echo guest >> f",
        "cp -p f ../f; echo new > f; touch -r ../f f",
        "f: changed on the host",
    ),
    "guest removes": ("rm f", "echo host >> f", "f: changed on the host"),
    "host removes": ("echo guest >> f", "rm f", "f: removed on the host"),
    "host removes the folder": ("echo guest > d/new", "rm -r d", "on the host"),
    "both create": ("echo guest > new", "echo host > new", "on the host meanwhile"),
    "host changes the mode": ("echo guest >> f", "chmod 600 f", "f: changed on the host"),
    "host edits what was moved": ("mv m n", "echo host >> m", "m: changed on the host"),
    "host swaps the folder": ("echo guest >> d/f", "mv d e; mv other d", "d/f: changed"),
}


@pytest.mark.parametrize("when", ["during", "after"])
@pytest.mark.parametrize("clash", CLASHES)
def test_what_the_host_changed_meanwhile_is_not_overwritten(caller, clash, when):
    guest, host, said = CLASHES[clash]
    on_host(caller, BEFORE + "; echo other > other/f")
    with paused(caller, guest + "; echo fine > fine"):
        on_host(caller, host if when == "during" else ":")
    on_host(caller, host if when == "after" else ":")
    before = snapshot(caller.project)

    assert said in apply(caller, code=1)
    after = snapshot(caller.project)
    assert after.pop("fine")
    assert {path: after[path] for path in before} == before
    assert set(after) - set(before) <= {"n"}
    assert "[conflict: " in caller("diff", "--stat").stdout


@pytest.mark.parametrize("when", ["during", "after"])
def test_a_file_that_the_host_added_outlives_the_removal_of_its_folder(caller, when):
    on_host(caller, BEFORE)
    with paused(caller, "rm -r d"):
        on_host(caller, "echo mine > d/mine" if when == "during" else ":")
    on_host(caller, "echo mine > d/mine" if when == "after" else ":")
    assert "not applied: d" in apply(caller, code=1)
    assert texts(caller.project / "d") == {"mine": "mine\n"}


def test_other_work_on_the_host_is_no_conflict(caller):
    on_host(caller, BEFORE + "; echo twice > h; ln h d/h; ln h ../outside")
    with paused(caller, "echo guest | tee -a f d/f d/new; mv m d/m; rm h d/h; echo same > both"):
        on_host(caller, "echo host | tee mine d/mine other/f; echo same > both")
    on_host(caller, "cp f copy; mv copy f")
    apply(caller)
    assert texts(caller.project) == {
        **dict.fromkeys(["f", "d/f"], "old\nguest\n"),
        **dict.fromkeys(["mine", "d/mine", "other/f"], "host\n"),
        "d/new": "guest\n",
        "d/m": "moved\n",
        "both": "same\n",
    }


def test_force_overwrites_only_what_is_named(caller):
    on_host(caller, BEFORE)
    reviewed(caller, "echo guest | tee f d/f")
    on_host(caller, "echo host | tee f d/f")
    assert "-host\n+guest\n" in caller("diff", "f").stdout
    apply(caller, "--force", "f")
    assert [texts(caller.project)[path] for path in ("f", "d/f")] == ["guest\n", "host\n"]


@pytest.mark.parametrize("force", [[], ["--force", "."]])
@pytest.mark.parametrize("when", ["during", "after"])
def test_a_link_that_appears_on_the_host_is_not_followed(caller, when, force):
    on_host(caller, BEFORE + "; echo old > d/gone; cp -a d ../canary")
    before = snapshot(caller.folder / "canary")
    swap = "rm -r d f other; ln -s ../canary d; ln -s ../canary other; ln -s ../canary/f f"
    with paused(caller, "echo guest | tee f d/f d/new other/new; rm d/gone; chmod 700 d"):
        on_host(caller, swap if when == "during" else ":")
    on_host(caller, swap if when == "after" else ":")
    assert caller("apply", *force).returncode in ((0, 1) if force else (1,))
    assert snapshot(caller.folder / "canary") == before
    assert (caller.project / "f").is_symlink() != bool(force)


def test_links_that_were_there_are_replaced_and_not_written_through(hutch):
    on_host(hutch, "mkdir ../canary; echo safe > ../canary/f; ln ../canary/f hard")
    on_host(hutch, "ln -s ../canary d; ln -s ../canary/f f; ln -s ../canary gone")
    before = snapshot(hutch.folder / "canary")
    reviewed(hutch, "rm d f gone; mkdir d; echo guest | tee f d/f; chmod 755 hard")
    assert "safe" not in hutch("diff").stdout
    apply(hutch)
    assert snapshot(hutch.folder / "canary") == before
    assert texts(hutch.project) == {"f": "guest\n", "d/f": "guest\n", "hard": "safe\n"}


def test_a_project_that_became_a_link_is_refused(caller):
    reviewed(caller, "echo x > f")
    on_host(caller, "mv project real; mkdir canary; ln -s canary project", caller.folder)
    name = stored(caller)[0].name
    assert "put the folder" in apply(caller, name, code=125)
    assert snapshot(caller.folder / "canary") == {}
    assert caller("discard", name).returncode == 0


def test_links_that_lead_outside_are_applied_only_by_name(caller):
    on_host(caller, "mkdir d .git; ln -s ../home out; ln -s here ahead")
    outside = {
        "absolute": "/nonexistent",
        "d/up": "../../home",
        "by-host-link": "out/x",
        "by-own-link": "here/..",
        ".git/modules": "../d",
        "to-settings": "here/.envrc",
        "by-both": "here/out/x",
        "by-host-and-own": "ahead/.envrc",
        "by-proc": "/proc/self/cwd/d",
        "to-hooks": ".git/hooks/pre-commit",
    }
    inside = {"here": ".", "d/back": "../d/x", "whole": f"{caller.project}/d"}
    reviewed(caller, "; ".join(f"ln -s {to} {name}" for name, to in (outside | inside).items()))
    assert "+/nonexistent" in caller("diff").stdout
    assert apply(caller, ".", "d", code=1).count("held back: ") == len(outside)
    assert set(snapshot(caller.project)) == {"d", ".git", "out", "ahead", *inside}
    apply(caller, *outside)
    assert os.readlink(caller.project / "d/up") == "../../home"


def test_what_the_host_would_run_is_applied_only_by_name(caller):
    on_host(caller, f"{GIT} init -q; echo : > check; ln -s ../../check .git/hooks/pre-push")
    on_host(caller, "echo renamed > plain")
    script = f"""
    mkdir .vscode; echo planted | tee .envrc .vscode/tasks.json .git/hooks/pre-commit check fine
    git config core.pager planted; mv plain .mcp.json; git add fine; {GIT} commit -qnm work
    """
    guarded = [".envrc", ".git/config", ".git/hooks/pre-commit", ".mcp.json", ".vscode", "check"]
    assert reviewed(caller, script).stderr.count("[careful: ") == len(guarded)
    assert caller("diff").stdout.count("# Careful, ") == len(guarded)

    for arguments in [], ["--force", "."], [".git"]:
        assert "held back: .git/hooks/pre-commit" in apply(caller, *arguments, code=1)
    assert on_host(caller, "grep -rl planted .; git log --format=%s") == "./fine\nwork\n"
    assert sorted(os.listdir(caller.project)) == [".git", "check", "fine", "plain"]
    apply(caller, *guarded)
    assert len(on_host(caller, "grep -rl planted .").split()) == 6
    assert stored(caller) == []


PLANTED = {
    "hooks path": ("git config core.hooksPath t/hooks", "mkdir -p t/hooks; : > t/hooks/x", "t"),
    "global hooks path": ("git config --global core.hooksPath ci; mkdir ci", ": > ci/x", "ci"),
    "include": ("git config include.path ../more", ": > more", "more"),
    "middle link": (
        "mkdir s; : > s/real; ln -s real s/hook; ln -s ../../s/hook .git/hooks/pre-commit",
        "rm s/hook; echo x > s/hook",
        "s/hook",
    ),
    "linked setting": (
        "mkdir s .vscode; : > s/set; ln -s ../s/set .vscode/settings.json",
        "echo x > s/set",
        "s/set",
    ),
    "folder above": (
        "mkdir -p t/hooks; git config core.hooksPath t/hooks",
        "rm -r t; ln -s fine t",
        "t t/hooks",
    ),
    "top as a git folder": (":", "cp .git/HEAD HEAD", "HEAD"),
    "bare repository": ("mkdir bare", "cp .git/HEAD bare", "bare/HEAD"),
    "rebase": (
        "mkdir .git/rebase-merge",
        "printf 'noop\\n exec true\\n' > .git/rebase-merge/git-rebase-todo",
        ".git/rebase-merge/git-rebase-todo",
    ),
    "repository": (":", "rm -rf .git", ".git"),
    "history": (":", "rm -rf .git/{objects,refs,logs,HEAD,index}", ".git"),
    "objects": (":", "rm -rf .git/objects/??; : > .git/objects/pack/empty.pack", ".git"),
}


@pytest.mark.parametrize("case", PLANTED)
def test_what_steers_or_guts_git_and_editors_is_applied_only_by_name(caller, case):
    before, work, names = PLANTED[case]
    on_host(caller, f"{GIT} init -q; {GIT} commit -q --allow-empty -m first; {before}")
    untouched = snapshot(caller.project)
    assert "[careful: " in reviewed(caller, f"{work}; echo x > fine").stderr
    assert "held back: " in apply(caller, code=1)
    after = snapshot(caller.project)
    assert after.pop("fine")
    assert after == untouched
    apply(caller, *names.split())
    assert stored(caller) == []


def test_a_new_repository_and_an_unfinished_rebase_wait_only_for_the_config(caller):
    todo = "mkdir .git/rebase-merge; echo 'edit 1234 x' > .git/rebase-merge/git-rebase-todo"
    reviewed(caller, f"{GIT} init -q; {GIT} commit -q --allow-empty -m first; {todo}")
    apply(caller, code=1)
    assert listed(caller) == ["A .git/config"]
    assert on_host(caller, "git log --format=%s") == "first\n"


@pytest.mark.parametrize("mode", ["300", "400"])
def test_a_locked_folder_hides_nothing_from_the_disk_limit(hutch, mode):
    fill = "mkdir d; exec 3> d/1 4> d/2; chmod {} d; head -c {} /dev/zero | tee /dev/fd/3 >&4; {}"
    done = hutch.sh(fill.format(mode, "1M", "sleep 0.3"), "--review", "--disk=8M")
    assert done.returncode == 0, done.stderr
    script = fill.format(mode, "6M", "sleep 20")
    _, report = hutch.reported("--review", "--disk=8M", "--", "bash", "-c", script)
    assert report["stopped_by"] == "disk"


def test_a_running_review_is_left_alone(caller):
    with paused(caller, "echo 1 > a", "echo 2 > b"):
        assert "running" in caller("diff", "--list").stdout
        reviewed(caller, ":")
        for command in "apply", "discard":
            done = caller(command)
            assert done.returncode == 125
            assert "in use by its run" in done.stderr
    assert listed(caller) == ["A a", "A b"]


def test_a_killed_run_loses_neither_side(hutch):
    on_host(hutch, BEFORE)
    crash(hutch, "echo guest | tee f d/f; mkdir new; echo x > new/x; chmod 0 new")
    on_host(hutch, "echo host > f")
    assert listed(hutch) == ["M d/f", "A new/x", "M f"]
    assert "f: changed on the host" in apply(hutch, code=1)
    assert [texts(hutch.project)[path] for path in ("f", "d/f")] == ["host\n", "guest\n"]
    assert "+guest" in hutch("diff").stdout


def test_a_killed_run_that_changed_nothing_vanishes(caller):
    crash(caller, ":")
    assert "no changes are kept" in caller("diff").stderr
    assert stored(caller) == []


def pretend_reboot(hutch):
    about = stored(hutch)[0] / "about"
    about.write_text(about.read_text().replace("\nboot ", "\nboot 0"))


def test_after_a_reboot_only_a_review_that_was_synced_is_trusted(caller):
    reviewed(caller, "echo 1 > synced")
    pretend_reboot(caller)
    apply(caller)

    crash(caller, "echo 2 > torn")
    pretend_reboot(caller)
    assert "the machine went down" in caller("diff").stderr
    assert "may be incomplete" in apply(caller, code=1)
    assert list(texts(caller.project)) == ["synced"]
    apply(caller, "--force", "torn")
    assert texts(caller.project)["torn"] == "2\n"


@pytest.mark.parametrize(
    ("file", "text", "said", "code"),
    [
        ("about", "format 2\n", "not in format 1", 125),
        ("changes", "changes 0 0\n0 0 0 0 0 0 0 0 0 33188 2 0 ../f\nend\n", "is damaged", 125),
        ("changes", "changes 0 0\n", "is damaged", 125),
        ("layer/upper/f", "", "kept copy is damaged", 1),
    ],
)
def test_a_damaged_review_is_not_applied(caller, file, text, said, code):
    reviewed(caller, "echo x > f")
    (folder,) = stored(caller)
    (folder / file).write_text(text)
    assert said in apply(caller, folder.name, code=code)
    assert snapshot(caller.project) == {}
    assert caller("discard", folder.name).returncode == 0
    assert stored(caller) == []


def test_what_a_killed_scratch_run_left_is_swept(caller):
    reviewed(caller, "echo x > kept")
    (kept,) = stored(caller)
    caller.write(kept.with_name("0123abcd") / "layer/0/upper/file", "x")
    reviewed(caller, ":")
    assert stored(caller) == [kept]


@contextlib.contextmanager
def project_on_another_mount(hutch):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        hutch.project = Path(folder)
        yield


def start_apply_with_fault(hutch, call, fault):
    """Has strace signal it at a system call, or make that call fail."""
    strace = shutil.which("strace")
    require(strace, "strace")
    argv = [strace, "-o", "/dev/null", "-e", call, "-e", f"inject={call}:{fault}"]
    return subprocess.Popen(
        [*argv, hutch.program, "apply"],
        cwd=hutch.project,
        env=hutch.env | {"ASAN_OPTIONS": "detect_leaks=0"},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def apply_with_fault(hutch, call, fault):
    with start_apply_with_fault(hutch, call, fault) as process:
        _, errors = process.communicate(timeout=120)
    return subprocess.CompletedProcess(process.args, process.returncode, None, errors)


@pytest.mark.slow
@pytest.mark.parametrize("other_mount", [False, True])
@pytest.mark.parametrize("call", ["renameat,renameat2", "unlinkat", "mkdirat", "fchmod"])
def test_apply_can_be_killed_at_any_step_and_run_again(caller, call, other_mount):
    before = "mkdir d; echo 1 > d/f; echo 2 > e; echo 3 > m; echo 4 > f"
    work = "rm -r d e; echo 5 > d; mkdir -m 750 e; echo 6 > e/f; mv m n; echo 7 >> f"
    with project_on_another_mount(caller) if other_mount else contextlib.nullcontext():
        on_host(caller, before + "; " + work)
        wanted = snapshot(caller.project)
        for count in range(1, 10):
            on_host(caller, "rm -r ./*; " + before)
            old = texts(caller.project)
            reviewed(caller, work)
            done = apply_with_fault(caller, call, f"signal=KILL:when={count}")
            assert done.returncode in (0, -signal.SIGKILL), done.stderr
            assert done.returncode != 0 or count > 1
            for path, text in texts(caller.project).items():
                whole = (old.get(path), wanted.get(path, [b""])[-1])
                drafted = other_mount and path.startswith(".hutch-apply-")
                assert drafted or text in whole or text.encode() in whole
            apply(caller)
            assert (snapshot(caller.project), stored(caller)) == (wanted, [])
            if done.returncode == 0:
                break


def test_a_file_that_changes_while_apply_copies_is_not_overwritten(caller):
    on_host(caller, BEFORE)
    reviewed(caller, "echo guest | tee f d/f")
    with start_apply_with_fault(caller, "ftruncate", "signal=STOP:when=2") as process:
        draft = stored(caller)[0] / "drafts/1"
        wait_until(lambda: draft.exists() and draft.stat().st_size, "it has copied both")
        on_host(caller, "echo host > f")

        def resumed():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGCONT)
            return process.poll() is not None

        wait_until(resumed, "it ends")
        assert "f: changed on the host" in process.stderr.read()
    assert [texts(caller.project)[path] for path in ("f", "d/f")] == ["host\n", "guest\n"]


def test_a_full_disk_stops_apply_before_it_changes_anything(caller):
    on_host(caller, BEFORE)
    before = snapshot(caller.project)
    reviewed(caller, "echo guest | tee f d/f z; rm m")
    done = apply_with_fault(caller, "ftruncate", "error=ENOSPC:when=3")
    assert done.returncode == 125
    assert "nothing was applied: cannot copy z: No space left" in done.stderr
    assert snapshot(caller.project) == before
    apply(caller)
    assert texts(caller.project)["z"] == "guest\n"
