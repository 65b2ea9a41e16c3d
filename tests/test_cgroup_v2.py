"""Limits under cgroup v2, systemd and an older kernel, wherever hutch is started."""

import json
import platform
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import require
from emulated.host import EmulatedHost, missing_tools
from harness import wait_until

pytestmark = pytest.mark.emulated

TESTS = Path(__file__).parent
NO_BUS = "env -u XDG_RUNTIME_DIR -u DBUS_SESSION_BUS_ADDRESS"
DELEGATED = "systemd-run --user --quiet --scope --property Delegate=yes"
INTO_LEAF = """sh -ec '
    leaf=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/leaf
    mkdir "$leaf"; echo 0 > "$leaf/cgroup.procs"; exec "$@"' sh"""

# The user, whether logged in, what starts the tests, and what must then keep the memory limit.
PLACES = {
    "root": ("root", False, "", "cgroup v2"),
    "logged-in user": ("tester", True, "", "cgroup v2"),
    "delegated scope": ("tester", True, f"{DELEGATED} {INTO_LEAF} {NO_BUS}", "cgroup v2"),
    "no user bus": ("tester", False, NO_BUS, "watchdog"),
}


@pytest.fixture(scope="module")
def host(prefix, tmp_path_factory):
    require(not missing_tools(), " and ".join(missing_tools()))
    if platform.machine() != "x86_64":
        pytest.skip("the emulated host runs x86-64 programs only")
    if b"__asan_init" in (prefix / "bin/hutch").read_bytes():
        pytest.skip("the emulated host lacks the sanitizers' libraries")
    tests = tmp_path_factory.mktemp("inner")
    for name in "conftest.py", "harness.py", "test_run_limits.py", "emulated/serve_check.py":
        shutil.copy(TESTS / name, tests)
    with EmulatedHost() as booted:
        booted.put(prefix, "/opt/hutch")
        booted.put(tests, "/opt/tests")
        yield booted


def assert_no_cgroup_is_left(host):
    find = "find /sys/fs/cgroup -type d -name 'hutch*'"
    wait_until(lambda: not host.run(find).stdout, "every cgroup and scope of hutch's is gone")


@pytest.mark.parametrize("file", ["test_run_limits.py", "serve_check.py"])
@pytest.mark.parametrize("place", PLACES)
def test_limits_hold(host, place, file):
    user, login, starter, means = PLACES[place]
    script = f"""
        export HUTCH_PREFIX=/opt/hutch HUTCH_EXPECTED_MEANS='{means}'
        rm -f results.xml
        {starter} pytest-3 -q -p no:cacheprovider --assert=plain --tb=short --showlocals \\
            --junitxml=results.xml -k 'not single and not ranged' /opt/tests/{file} >&2
        cat results.xml
    """
    done = host.run(script, user, login, timeout=900)
    assert done.stdout, done.stderr
    counts = ElementTree.fromstring(done.stdout).find("testsuite").attrib
    assert counts["failures"] == counts["errors"] == counts["skipped"] == "0", done.stderr
    assert int(counts["tests"]) > 0, done.stderr
    assert_no_cgroup_is_left(host)


def test_alone_in_a_delegated_scope_hutch_steps_aside_and_needs_no_bus(host):
    hog = "dd if=/dev/zero of=/dev/null bs=128M count=1"
    run = f"/opt/hutch/bin/hutch run --memory 64M --report /dev/stdout -- {hog}"
    done = host.run(f"{DELEGATED} {NO_BUS} {run}", "tester", login=True)
    report = json.loads(done.stdout)
    assert (done.returncode, report["stopped_by"]) == (137, "memory"), done.stderr
    assert report["protections"]["limits"]["memory"]["means"] == "cgroup v2"
    assert_no_cgroup_is_left(host)


def test_hutch_stays_under_a_memory_limit_that_was_put_on_it(host):
    scope = "systemd-run --user --quiet --scope -p MemoryMax=64M -p OOMPolicy=continue"
    run = "/opt/hutch/bin/hutch run --memory 512M -- dd if=/dev/zero of=/dev/null count=1"
    script = f"{run} bs=16M; echo $?; {run} bs=128M; echo $?"
    done = host.run(f"{scope} sh -c '{script}'", "tester", login=True)
    assert done.stdout.split() == ["0", "137"], done.stderr
