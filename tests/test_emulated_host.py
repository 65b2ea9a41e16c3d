"""hutch on Debian's stock kernel, with cgroup v2, systemd and AppArmor, as root and as users.

The other test files run again inside. A run takes half a second there, so those marked `native`
or `slow` are left out, and of the longer files only what emulated/chosen.py lists is run.
"""

import contextlib
import json
import platform
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import REPOSITORY, require
from emulated.chosen import (
    EVERYTHING,
    LANDLOCK,
    LIMITS,
    MASKS,
    OVERLAYS,
    ROOTS_FILES,
    ROOTS_WALLS,
    USERS_HOST,
)
from emulated.host import EmulatedHost, missing_tools
from harness import wait_until

INNER_TIMEOUT = 1500
pytestmark = [pytest.mark.emulated, pytest.mark.timeout(INNER_TIMEOUT + 300)]

TESTS = Path(__file__).parent
HUTCH = "/opt/hutch/bin/hutch"
NO_BUS = "env -u XDG_RUNTIME_DIR -u DBUS_SESSION_BUS_ADDRESS"
DELEGATED = "systemd-run --user --quiet --scope --property Delegate=yes"
INTO_LEAF = """sh -ec '
    leaf=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/leaf
    mkdir "$leaf"; echo 0 > "$leaf/cgroup.procs"; exec "$@"' sh"""

# The user, whether logged in, what starts the tests, and what must then keep the memory limit.
# `tester` has subordinate ids, and `single` has none.
PLACES = {
    "root": ("root", False, "", "cgroup v2"),
    "logged-in user": ("tester", True, "", "cgroup v2"),
    "delegated scope": ("single", True, f"{DELEGATED} {INTO_LEAF} {NO_BUS}", "cgroup v2"),
    "no user bus": ("tester", False, NO_BUS, "watchdog"),
}
CONFINEMENT = {
    "root": [*ROOTS_WALLS, *ROOTS_FILES, MASKS[0], *OVERLAYS],
    "logged-in user": ["test_run_walls_files.py", *USERS_HOST, *LANDLOCK],
    "delegated scope": [*MASKS, *OVERLAYS],
}


@pytest.fixture(scope="module")
def host(prefix, tmp_path_factory):
    require(not missing_tools(), " and ".join(missing_tools()))
    if platform.machine() != "x86_64":
        pytest.skip("the emulated host runs x86-64 programs only")
    if b"__asan_init" in (prefix / "bin/hutch").read_bytes():
        pytest.skip("the emulated host lacks the sanitizers' libraries")
    inner = tmp_path_factory.mktemp("inner")
    for name in "probes", "cluster":
        shutil.copytree(TESTS / name, inner / "tests" / name)
    for path in *TESTS.glob("*.py"), *TESTS.glob("emulated/*_check.py"):
        shutil.copy(path, inner / "tests")
    shutil.copy(REPOSITORY / "pyproject.toml", inner)
    with EmulatedHost(boot_timeout=600) as booted:
        booted.put(prefix, "/opt/hutch")
        booted.put(inner, "/opt")
        yield booted


def assert_no_cgroup_is_left(host):
    find = "find /sys/fs/cgroup -type d -name 'hutch*'"
    wait_until(lambda: not host.run(find).stdout, "every cgroup and scope of hutch's is gone")


def run_inside(host, place, patterns, variables=""):
    """Nothing may fail, and something must pass for each file. Returns what was skipped."""
    user, login, starter, means = PLACES[place]
    files = " ".join(f"/opt/tests/{pattern}" for pattern in patterns)
    script = f"""
        export HUTCH_PREFIX=/opt/hutch HUTCH_TEST_USERS=caller HUTCH_EXPECTED_MEANS='{means}'
        export HUTCH_TEST_LEVEL=process
        export CI={"" if EVERYTHING else "true"}  # The disk has what the chosen tests need.
        rm -f results.xml
        {variables} {starter} pytest-3 -q -p no:cacheprovider --assert=plain --tb=short \\
            --showlocals --durations=10 --junitxml=results.xml -m 'not native and not slow' \\
            {files} >&2
        cat results.xml
    """
    done = host.run(script, user, login, timeout=INNER_TIMEOUT)
    print(done.stderr)
    assert done.returncode == 0
    cases = list(ElementTree.fromstring(done.stdout).iter("testcase"))

    def having(outcome):
        return [case.get("name") for case in cases if case.find(outcome) is not None]

    assert having("failure") + having("error") == []
    passed = {
        Path(case.get("classname").replace(".", "/") + ".py") for case in cases if not len(case)
    }
    wanted = {pattern.partition("::")[0] for pattern in patterns}
    assert [each for each in wanted if not any(file.match(each) for file in passed)] == []
    assert_no_cgroup_is_left(host)
    return having("skipped")


@pytest.mark.parametrize("place", PLACES)
def test_limits_hold(host, place):
    assert run_inside(host, place, [*LIMITS[place], "serve_check.py"]) == []


@pytest.mark.parametrize("place", CONFINEMENT)
def test_walls_hold(host, place):
    run_inside(host, place, CONFINEMENT[place])


def test_alone_in_a_delegated_scope_hutch_steps_aside_and_needs_no_bus(host):
    hog = "dd if=/dev/zero of=/dev/null bs=128M count=1"
    run = f"{HUTCH} run --memory 64M --report /dev/stdout -- {hog}"
    done = host.run(f"{DELEGATED} {NO_BUS} {run}", "tester", login=True)
    report = json.loads(done.stdout)
    assert (done.returncode, report["stopped_by"]) == (137, "memory"), done.stderr
    assert report["protections"]["limits"]["memory"]["means"] == "cgroup v2"
    assert_no_cgroup_is_left(host)


def test_hutch_stays_under_a_memory_limit_that_was_put_on_it(host):
    scope = "systemd-run --user --quiet --scope -p MemoryMax=64M -p OOMPolicy=continue"
    run = f"{HUTCH} run --memory 512M -- dd if=/dev/zero of=/dev/null count=1"
    script = f"{run} bs=16M; echo $?; {run} bs=128M; echo $?"
    done = host.run(f"{scope} sh -c '{script}'", "tester", login=True)
    assert done.stdout.split() == ["0", "137"], done.stderr


@pytest.mark.parametrize(
    ("place", "route", "ids"),
    [
        ("root", "hard: cgroup v2, in a scope", "reserved ids"),
        ("logged-in user", "hard: cgroup v2, in a scope", "subordinate ids"),
        ("delegated scope", "hard: cgroup v2, beside", "one id"),
        ("no user bus", "soft", "subordinate ids"),
    ],
)
def test_the_doctor_knows_each_place(host, place, route, ids):
    user, login, starter, _ = PLACES[place]
    done = host.run(f"{starter} {HUTCH} doctor --json", user, login)
    checks = json.loads(done.stdout)["protections"]
    assert done.returncode == 0, done.stdout
    assert route in checks["memory_limit"]["detail"]
    assert ids in checks["id_range"]["detail"]
    assert checks["landlock"]["detail"] == "ABI 2"
    assert checks["socket_fence"]["status"] == "unavailable"
    assert checks["overlay"]["status"] == checks["network_capture"]["status"] == "available"
    assert host.run("find ~ -name '*hutch*'", user).stdout == ""
    assert_no_cgroup_is_left(host)


# Hosts that hinder. The user is logged in, and root applies the cure just as it was printed.


def as_root(host, script):
    done = host.run(f'set -eo pipefail; sudo() {{ "$@"; }}; PATH+=:/usr/sbin; {script}')
    assert done.returncode == 0, done.stderr


@contextlib.contextmanager
def changed(host, how, back):
    as_root(host, how)
    try:
        yield
    finally:
        as_root(host, back)


def as_user(host, command):
    return host.run(f"mkdir -p project; cd project; {command}", "tester", login=True)


def assert_refused_until_cured(host, hutch, cause):
    for command in "serve", "run":
        done = as_user(host, f"{hutch} {command} -- echo ran")
        assert (done.returncode, done.stdout) == (125, "")
        assert cause in done.stderr
        assert "--isolation landlock" in done.stderr
    weaker = as_user(host, f"{hutch} run --isolation landlock -- sh -c 'echo ran; touch new'")
    assert (weaker.returncode, weaker.stdout) == (1, "ran\n"), weaker.stderr

    as_root(host, done.stderr.split("`")[1])
    for command in "serve", "run":
        done = as_user(host, f"{hutch} {command} -- echo ran")
        assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr


@pytest.mark.parametrize("name", ["kernel.unprivileged_userns_clone", "user.max_user_namespaces"])
def test_a_sysctl_that_forbids_namespaces_is_cured_as_printed(host, name):
    with changed(host, f"sysctl {name} > /run/before; sysctl {name}=0", "sysctl -p /run/before"):
        assert_refused_until_cured(host, HUTCH, f"{name} is 0")


def test_a_masked_proc_is_refused(host):
    with changed(host, "mount --bind /dev/null /proc/kcore", "umount /proc/kcore"):
        done = as_user(host, f"{HUTCH} run -- echo ran")
        weaker = as_user(host, f"{HUTCH} run --isolation landlock -- echo ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert "systempaths=unconfined" in done.stderr
    assert weaker.stdout == "ran\n", weaker.stderr
    assert as_user(host, f"{HUTCH} run -- echo ran").stdout == "ran\n"


def under_profile(host, name, denied):
    """Loads a profile that allows all else, and lets a program have its own, if one is loaded."""
    rules = "/{,**} rwlkm, /** pix, capability, network, signal, ptrace, mount, umount, pivot_root,"
    profile = f"profile {name} flags=(attach_disconnected) {{ {rules} deny {denied}, }}"
    load = f"echo '{profile}' | apparmor_parser"
    return changed(host, f"{load} --replace", f"{load} --remove")


# This kernel has neither Ubuntu's switch nor its move to `unprivileged_userns` as a namespace is
# created. So hutch starts in a profile of that name, and the kernel denies what Ubuntu's would.
@pytest.mark.parametrize("denied", ["capability", "capability net_admin"])
def test_ubuntus_restriction_is_cured_as_printed(host, denied):
    prefix = "/opt/it's [moved]"
    hutch = f'aa-exec --profile unprivileged_userns -- env "{prefix}/bin/hutch"'
    # This AppArmor is older than the `userns` rule, and allows it to every profile.
    adapt = f'sed -i -e /^abi/d -e /userns,/d "{prefix}/share/hutch/apparmor/hutch"'
    loaded = "/etc/apparmor.d/hutch-*"
    remove = f'apparmor_parser --remove {loaded}; rm -r "{prefix}" {loaded}'
    with (
        under_profile(host, "unprivileged_userns", denied),
        changed(host, f'cp -r /opt/hutch "{prefix}"; {adapt}', remove),
    ):
        assert_refused_until_cured(host, hutch, "install hutch's AppArmor profile")


def test_a_containers_apparmor_profile_is_named(host):
    with under_profile(host, "docker-default", "mount, deny pivot_root"):
        done = as_user(host, f"aa-exec --profile docker-default -- {HUTCH} run -- echo ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert "docker-default (enforce) forbids it" in done.stderr


# This host's CPU has svm, so KVM is real here.

GUEST_KERNEL = "/opt/guest/kernel/current"
MICROVM = f"HUTCH_GUEST_KERNEL={GUEST_KERNEL} {HUTCH} run --isolation microvm --memory 128M"


@pytest.fixture(scope="module")
def kvm_host(host):
    """With the guest kernel made from the host's own, and KVM turned on as hutch says to."""
    as_root(host, f"HUTCH_HOME=/opt/guest {HUTCH} kernel prepare; chmod -R a+rX /opt/guest")
    refused = as_user(host, f"{MICROVM} -- echo ran")
    assert (refused.returncode, refused.stdout) == (125, "")
    assert "--emulate" in refused.stderr
    as_root(host, refused.stderr.split("`")[1])
    wait_until(lambda: host.run("test -w /dev/kvm", "tester").returncode == 0, "udev has run", 60)
    return host


@pytest.fixture(scope="module")
def firecracker(kvm_host, tmp_path_factory):
    folder = tmp_path_factory.mktemp("firecracker")
    shutil.copy(shutil.which("firecracker"), folder / "firecracker")
    kvm_host.put(folder, "/opt/firecracker")


def test_a_user_who_may_not_open_kvm_is_told_of_its_group(kvm_host):
    refused = kvm_host.run(f"cd /usr; {MICROVM} -- echo ran", "single")
    assert (refused.returncode, refused.stdout) == (125, "")
    assert "usermod --append --groups kvm" in refused.stderr


# Root's driver gets /dev/kvm in a way of its own. A user's case takes as long again.
@pytest.mark.parametrize("place", ["root", "logged-in user"][: 2 if EVERYTHING else 1])
def test_qemu_boots_forks_and_pauses_with_kvm(kvm_host, place):
    variables = f"HUTCH_GUEST_KERNEL={GUEST_KERNEL} HUTCH_EXPECTED_VMM=qemu-system-x86_64"
    tests = ["kvm_check.py::test_memory_is_carried"] if place == "root" else ["kvm_check.py"]
    assert run_inside(kvm_host, place, tests, variables) == []


@pytest.mark.skipif(not shutil.which("firecracker"), reason="no firecracker is on PATH")
@pytest.mark.parametrize("place", ["root", "logged-in user"])
def test_firecracker_is_preferred_and_boots_forks_and_pauses(kvm_host, firecracker, place):
    variables = f"HUTCH_GUEST_KERNEL={GUEST_KERNEL} HUTCH_EXPECTED_VMM=firecracker"
    assert run_inside(kvm_host, place, ["kvm_check.py"], variables) == []


def install_service(host, packages, folder):
    """From the .deb, with the template `tiny`."""
    require(shutil.which("busybox"), "busybox-static")
    (folder / "tiny/bin").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), folder / "tiny/bin")
    for name in "sh", "cat", "sleep":
        (folder / "tiny/bin" / name).symlink_to("busybox")
    shutil.copy(*packages.glob("*.deb"), folder)
    host.put(folder, "/opt/service")
    as_root(
        host,
        """
        dpkg --install /opt/service/*.deb; dpkg --verify hutch
        [ "$(systemctl is-active hutch)" = inactive ]
        HUTCH_HOME=/var/lib/hutch hutch template import tiny /opt/service/tiny
        sed -i 's|// "memory": "2G"|"memory": "128M"|' /etc/hutch/serve.json
        systemctl enable --now hutch; sync
        """,
    )


# Last, since it leaves the host restarted.
def test_a_service_keeps_processes_over_a_restart_and_files_over_a_power_cut(
    host, packages, tmp_path
):
    def stage(name, known):
        script = f"""
            until HUTCH_HOME=/var/lib/hutch hutch env &> /dev/null; do
                [ $SECONDS -lt 240 ] || break; sleep 1
            done
            python3 /opt/tests/restart_check.py {name} || ! journalctl --no-pager -n 60 >&2
        """
        done = host.run(script, timeout=600, stdin=known.encode())
        assert done.returncode == 0, done.stderr
        return done.stdout

    install_service(host, packages, tmp_path)
    known = stage("start", "null")
    as_root(host, "systemctl restart hutch")
    known = stage("restarted", known)
    host.cut_power()
    stage("rebooted", known)
    as_root(host, "dpkg --purge hutch; [ ! -e /etc/hutch ]")
    wait_until(lambda: not host.run("pgrep hutch-").stdout, "no process of hutch's is left")
    assert not host.run("ls /var/lib/hutch/stores/main/sandboxes | grep -v snapshot-").stdout
