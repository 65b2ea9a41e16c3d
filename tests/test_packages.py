"""Each way to get hutch gives one that works, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import REPOSITORY, fresh_hutch, require

pytestmark = [pytest.mark.slow, pytest.mark.plain]


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def compile_in(source, folder, *options):
    """Through the cache of scripts/test, which has most of it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "hutch-tests/ccache")
    env = os.environ | {"CCACHE_DIR": str(cache), "CCACHE_BASEDIR": str(source)}
    env |= {"CMAKE_C_COMPILER_LAUNCHER": "ccache"} if shutil.which("ccache") else {}
    env |= {"CMAKE_GENERATOR": "Ninja"} if shutil.which("ninja") else {}
    run("cmake", "-S", source, "-B", folder, *options, env=env)
    run("cmake", "--build", folder, "--parallel", "2", env=env)


@pytest.fixture
def place(workspace, request):
    folder = workspace / f"it's {request.node.originalname}"
    folder.mkdir()
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def runs_the_example(identities, workspace):
    def check(prefix, example):
        with fresh_hutch(prefix, identities, workspace, "caller") as hutch:
            assert hutch("run", "--", "echo", "ran").stdout == "ran\n"
            done = hutch("serve", "--", sys.executable, example)
        assert 0.8 < float(done.stdout.removeprefix("np.float64(").rstrip(")\n")) < 1.2, done.stderr
        assert (prefix / "share/hutch/dashboard/xterm.js").exists()

    return check


def test_the_tarball(packages, place, runs_the_example):
    run("tar", "-xf", *packages.glob("*.tar.gz"), "-C", place)
    [prefix] = place.iterdir()
    runs_the_example(prefix, prefix / "share/doc/hutch/examples/quickstart.py")


def test_the_deb(packages, place, runs_the_example):
    [deb] = packages.glob("*.deb")
    run("dpkg-deb", "--extract", deb, place)
    runs_the_example(place / "usr", place / "usr/share/doc/hutch/examples/quickstart.py")
    assert "libyaml" in run("dpkg-deb", "--field", deb, "Depends")
    for path in (
        "etc/hutch/serve.json",
        "lib/systemd/system/hutch.service",
        "usr/share/bash-completion/completions/hutch",
        "usr/share/fish/vendor_completions.d/hutch.fish",
        "usr/share/hutch/apparmor/hutch",
        "usr/share/man/man1/hutch-run.1.gz",
        "usr/share/zsh/vendor-completions/_hutch",
    ):
        assert (place / path).is_file()


def test_a_clone(workspace, build, place, runs_the_example):
    """Of the files as they are now, committed or not."""
    origin, clone = place / "origin.git", workspace / "clone"
    git = "git", "-c", "user.name=test", "-c", "user.email=test@localhost", f"--git-dir={origin}"
    run("git", "init", "--bare", origin)
    run(*git, f"--work-tree={REPOSITORY}", "add", "--all", cwd=REPOSITORY)
    run(*git, f"--work-tree={REPOSITORY}", "commit", "--message=all")
    run("git", "clone", origin.as_uri(), clone)
    compile_in(clone, clone / build.name)
    run("cmake", "--install", clone / build.name, "--prefix", place / "prefix")
    example = shutil.copy(clone / "examples/quickstart.py", place)
    shutil.rmtree(clone)
    runs_the_example(place / "prefix", example)


def test_it_cross_compiles_for_arm64(workspace):
    root = os.environ.get("HUTCH_TEST_ARM64_ROOT")
    require(root and shutil.which("qemu-aarch64"), "what scripts/test installs for arm64")
    source = workspace / "for-arm64"
    for name in "cmake", "dashboard", "kernels", "packaging", "profiles", "src", "templates":
        shutil.copytree(REPOSITORY / name, source / name)
    shutil.copy(REPOSITORY / "CMakeLists.txt", source)
    options = "--toolchain=cmake/Arm64.cmake", f"-DCMAKE_SYSROOT={root}", "-DCMAKE_BUILD_TYPE=None"
    compile_in(source, source / "arm64", *options)
    explain = "policy", "explain", "pypi.org", "--allow=pypi"
    assert "allowed" in run(
        "qemu-aarch64", source / "arm64/bin/hutch", *explain, cwd=source / "cmake"
    )
    assert "--listen" in run(
        "qemu-aarch64", "-L", root, source / "arm64/libexec/hutch/hutch-server", "--help"
    )
    shutil.rmtree(source)
