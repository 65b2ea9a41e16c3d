"""For the tests of the landlock level: hutch in what a default container allows."""

import ctypes
import os
import shutil

import pytest
from conftest import fresh_hutch
from walls import ATTEMPT

LEVEL = "--isolation=landlock"
ABI = ctypes.CDLL(None).syscall(444, None, 0, 1)
# Before signals were scoped and truncation was covered, as on Debian 12.
OLD_ABI = 2
NOTICE = "hutch: landlock level: "

needs_landlock = pytest.mark.skipif(ABI < 1, reason="this kernel has no Landlock")


def contain(hutch, probes, abi=None):
    """From now on hutch can make no namespace, and keeps its temporary files to itself."""
    hutch.launcher = [probes / "like_docker"]
    hutch.tmp = hutch.mkdir(hutch.folder / "tmp")
    hutch.env["TMPDIR"] = str(hutch.tmp)
    if abi:
        hutch.env["HUTCH_LANDLOCK_ABI"] = str(abi)
    return hutch


@pytest.fixture
def boxed(caller, probes):
    return contain(caller, probes)


@pytest.fixture(params=["caller-newest", "caller-old", "single-newest", "single-old"])
def everywhere(request, prefix, identities, workspace, probes):
    """As root and as a user, with this kernel's Landlock and with an old one's."""
    who, age = request.param.split("-")
    if age == "old" and ABI <= OLD_ABI:
        pytest.skip("this kernel's Landlock is that old itself")
    with fresh_hutch(prefix, identities, workspace, who) as hutch:
        yield contain(hutch, probes, OLD_ABI if age == "old" else None)


def own_words(stderr):
    """The lines of stderr, but for the level's notice."""
    return [line for line in stderr.splitlines() if not line.startswith(NOTICE)]


def run_sh(hutch, script, *flags, **options):
    done = hutch.sh(script, LEVEL, *flags, **options)
    assert (done.returncode, own_words(done.stderr)) == (0, [])
    return done.stdout


def attempts(hutch, code, *flags, **options):
    done = hutch.python(ATTEMPT + code, LEVEL, *flags, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def path_with(program):
    found = shutil.which(program)
    return found and f"{os.path.dirname(found)}:/usr/bin:/bin"
