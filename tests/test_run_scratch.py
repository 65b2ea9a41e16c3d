"""--scratch, the disk limit of a layer, and devices."""

import os
import stat
import subprocess

import harness
import pytest
from projects import PREAMBLE, Project

SNAPSHOT = "find . -printf '%p %y %m %s %T@\\n' | sort"


def test_a_job_applies_a_patch_runs_tests_and_keeps_only_its_output(hutch):
    project = Project(hutch).init({"old/file": "x\n", "Makefile": "check:\n\tgrep two code.txt\n"})
    patch = project.outside("echo two > code.txt; git diff; git checkout -q .")
    before = project.outside(SNAPSHOT)
    script = """git apply; git commit -qam patched; git config core.pager cat
        rm -r old; mkdir old build; ls old; touch .envrc; chmod +x Makefile
        make -s check > build/log; test -e .envrc"""
    results = hutch.folder / "results"
    done = hutch.sh(PREAMBLE + script, "--scratch", "--out", f"build:{results}", input=patch)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert (results / "log").read_text() == "two\n"
    assert project.outside(SNAPSHOT) == before
    assert [*hutch.state.glob("*/*")] == []


def test_scratch_wins_over_rw_but_not_over_a_folder_named_within(caller):
    caller.mkdir(caller.project / "kept")
    done = caller.sh("touch lost kept/file", "--rw", ".", "--rw", "kept", "--scratch")
    assert done.returncode == 0
    assert sorted(path.name for path in caller.project.rglob("*")) == ["file", "kept"]


def test_scratch_in_a_worktree_leaves_the_repository_alone(hutch):
    project, tree = Project(hutch).init(), hutch.folder / "tree"
    project.outside(f"git worktree add -q {tree}")
    before = project.outside(SNAPSHOT)
    script = "echo two > code.txt; git commit -qam second; git log --format=%s"
    assert hutch.sh(PREAMBLE + script, "--scratch", cwd=tree).stdout == "second\nfirst\n"
    assert project.outside(SNAPSHOT) == before


def test_scratch_is_refused_in_the_home_folder_and_together_with_review(caller):
    assert "is the home folder" in caller.sh("true", "--scratch", cwd=caller.home).stderr
    assert "choose one of" in caller.sh("true", "--scratch", "--review").stderr


@pytest.mark.parametrize("flag", ["--scratch", "--review"])
def test_the_disk_limit_covers_the_layer(hutch, flag):
    fill = "head -c {} /dev/zero > file && sleep {}"
    done, report = hutch.reported(flag, "--disk=8M", "--", "sh", "-c", fill.format("4M", 0))
    assert (done.returncode, report["limits_hit"]) == (0, [])
    done, report = hutch.reported(flag, "--disk=8M", "--", "sh", "-c", fill.format("32M", 60))
    assert report["stopped_by"] == "disk"


needs_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can make device nodes")


@pytest.fixture
def with_own_dev(hutch):
    """Runs hutch where /dev also has the given nodes, each of which is really /dev/zero."""

    def run(nodes, script, *flags):
        def prepare():
            harness.unshare(harness.CLONE_NEWNS)
            subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", "/dev"], check=True)
            usual = {"null": 3, "zero": 5, "full": 7, "random": 8, "urandom": 9, "tty": 3}
            os.umask(0)
            for name, minor in usual.items():
                os.mknod(f"/dev/{name}", stat.S_IFCHR | 0o666, os.makedev(1, minor))
            for name, mode in nodes.items():
                os.makedirs(os.path.dirname(f"/dev/{name}"), exist_ok=True)
                os.mknod(f"/dev/{name}", stat.S_IFCHR | mode, os.makedev(1, 5))

        return hutch.sh(script, *flags, preexec_fn=prepare)

    return run


READ = "for d in {}; do head -c 1 /dev/$d > /dev/null 2>&1 && echo $d; done; true"


@needs_root
def test_a_device_is_there_only_if_named(with_own_dev):
    nodes = {"one": 0o666, "two": 0o666, "bus/a": 0o666, "bus/b": 0o666}
    script = READ.format(" ".join(nodes))
    assert with_own_dev(nodes, script).stdout == ""
    done = with_own_dev(
        nodes, script, "--device=/dev/one", "--device=/dev/bus", "--device=/dev/null"
    )
    assert done.stdout.split() == ["one", "bus/a", "bus/b"]


@needs_root
@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/dev/none", "No such file"),
        ("/etc/passwd", "is not a device"),
        ("/dev", "is not a device"),
        ("/dev/closed", "open /dev/closed"),
        ("/dev/pts/0", "terminal of the host"),
    ],
)
def test_a_device_that_would_not_work_stops_the_start(with_own_dev, path, message):
    done = with_own_dev({"closed": 0o600, "pts/0": 0o666}, "true", "--device", path)
    assert done.returncode == 125
    assert message in done.stderr


@needs_root
def test_gpu_shows_nvidias_nodes_and_no_others(with_own_dev):
    """The nodes are stand-ins, so this says nothing of the driver."""
    cards = ["nvidiactl", "nvidia0", "nvidia1", "nvidia-uvm", "nvidia-caps/nvidia-cap2"]
    nodes = dict.fromkeys([*cards, "other"], 0o666) | {"nvidia-caps/nvidia-cap1": 0o400}
    script = READ.format(" ".join(nodes)) + "; ls -d /sys/devices/system/cpu/online"
    assert with_own_dev(nodes, script, "--gpu").stdout.split()[:-1] == cards
    assert "nvidia" not in with_own_dev(nodes, script).stdout
    assert "no /dev/nvidiactl" in with_own_dev({}, "true", "--gpu").stderr
    assert "nvidia-modprobe" in with_own_dev({"nvidiactl": 0o666}, "true", "--gpu").stderr
