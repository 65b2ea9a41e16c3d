"""Host paths and volumes in a microVM. A start is dear, so each test asks much of one."""

import os

import pytest
from e2b import Sandbox, Volume
from harness import patient
from levels import at_microvm
from projects import SECRET, Project
from reviewing import apply, reviewed, snapshot
from serving import attempt, output

pytestmark = [at_microvm, pytest.mark.slow]
SMALL = "--memory=250M"


def test_a_project_is_writable_but_for_what_is_hidden_or_protected(hutch):
    project = Project(hutch).init()
    project.write(".env", f"KEY={SECRET}\n")
    shown = hutch.write(hutch.folder / "shown/file", "shown\n").parent
    script = """
        attempt() { { eval "$1"; } 2>/dev/null && echo "$1" || true; }
        for command in ': <.env' ': >.env' 'rm .env' ': >.git/hooks/pre-push' 'mv .git moved' \
            ': >/data/file' ': >/usr/new' 'chmod u+s code.txt' ': </data/file' ': >.git/twin'; do
            attempt "$command"
        done
        echo two >>code.txt; git commit -qam second; git config core.pager planted"""
    done = project.inside(script, SMALL, "--ro", f"{shown}:/data")
    assert done.stdout.splitlines() == [": </data/file", ": >.git/twin"]
    assert project.outside("git log --format=%s") == "second\nfirst\n"
    assert "planted" not in (project.top / ".git/config").read_text()
    assert (project.top / ".git/twin").stat().st_uid == hutch.identity.uid
    assert (project.top / ".env").read_text() == f"KEY={SECRET}\n"


def test_reviewed_changes_reach_the_project_only_when_applied(caller):
    for name in "edited", "removed", "moved":
        caller.write(caller.project / name, f"{name}\n")
    before = snapshot(caller.project)
    reviewed(caller, "echo more >>edited; rm removed; mkdir new; mv moved new/place", SMALL)
    assert snapshot(caller.project) == before
    apply(caller)
    assert sorted(os.listdir(caller.project)) == ["edited", "new"]
    assert (caller.project / "edited").read_text() == "edited\nmore\n"
    assert (caller.project / "new/place").read_text() == "moved\n"


def test_scratch_keeps_only_what_is_copied_out(caller):
    caller.write(caller.project / "input", "one\n")
    before, results = snapshot(caller.project), caller.folder / "results"
    script = "echo two >>input; mkdir build; cp input build/log"
    done = caller.sh(script, SMALL, "--scratch", "--out", f"build:{results}")
    assert (done.returncode, done.stderr) == (0, "")
    assert (results / "log").read_text() == "one\ntwo\n"
    assert snapshot(caller.project) == before


def test_volumes_and_host_paths_are_live_and_stay_open_through_a_pause(hutch, point_sdk):
    shown = hutch.write(hutch.folder / "shown", "shown")
    with hutch.serve(SMALL, "--ro", f"{shown}:/shown", "--rw", f"{hutch.project}:/work") as server:
        point_sdk(server)
        volume = Volume.create("data")
        volume.write_file("/from-api", "one")
        with Sandbox.create(
            volume_mounts={"/mnt/data": volume}, request_timeout=patient(60)
        ) as box:
            assert output(box, "cat /mnt/data/from-api /shown; echo made >/work/file") == "oneshown"
            assert (hutch.project / "file").read_text() == "made\n"
            for refused in ": >/shown", "chmod u+s /work/file", "chmod u+s /mnt/data/from-api":
                assert attempt(box, refused).exit_code == 1, refused

            script = "exec >/mnt/data/log; echo before; echo >&2; read -r; echo after"
            writer = box.commands.run(script, background=True, stdin=True, timeout=0)
            next(iter(writer))
            writer.disconnect()
            box.pause(request_timeout=patient(60))
            volume.write_file("/from-api", "changed meanwhile", force=True)
            box.connect(request_timeout=patient(60))
            box.commands.send_stdin(writer.pid, "\n")
            script = "until grep -q after log; do sleep 0.1; done; cat from-api"
            assert output(box, script, cwd="/mnt/data") == "changed meanwhile"
        assert volume.read_file("/log") == "before\nafter\n"
        assert volume.get_info("/log").uid == 1000
