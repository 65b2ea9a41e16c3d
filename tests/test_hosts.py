"""Hosts that hinder hutch, and what `hutch doctor` says of them and of this one.

Each hindrance is set up in namespaces of the test's own. Those that need a whole host are in
test_emulated_host.py.
"""

import json
import os
import re
import shutil

import pytest
from harness import cgroups_of
from syscall_table import number_of
from walls import assert_refused, only_root

LEVELS = ["process", "landlock", "gvisor", "microvm", "kubernetes"]
ordinary = pytest.mark.parametrize(
    "hutch", ["single" if os.getuid() == 0 else "caller"], indirect=True
)


def after(hutch, script):
    """From now on hutch starts in namespaces that the script has prepared."""
    if hutch.identity.uid == 0:
        hutch.launcher = ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]
    else:
        unshare = ["unshare", "--user", "--map-current-user", "--keep-caps", "--mount"]
        drop = 'exec setpriv --inh-caps=-all --ambient-caps=-all "$@"'
        hutch.launcher = [*unshare, "sh", "-ec", f"{script}; {drop}", "sh"]


def diagnose(hutch, **options):
    """The exit code, the levels and the protections."""
    done = hutch("doctor", "--json", **options)
    assert "hutch:" not in done.stderr
    found = json.loads(done.stdout)
    assert found["format"] == 1
    return done.returncode, found["levels"], found["protections"]


def statuses(checks, *names):
    return {checks[name]["status"] for name in names}


def assert_cured_by(hutch, check, cure):
    """`run` and `serve` refuse, the doctor agrees, and the weaker level is as good as its word."""
    for command in "run", "serve":
        done = hutch(command, "--", "sh", "-c", "echo ran")
        assert_refused(done, cure)
        assert "--isolation landlock" in done.stderr
        assert "hutch doctor" in done.stderr
    status, levels, protections = diagnose(hutch)
    assert (status, levels["process"]["status"]) == (1, "unavailable"), levels
    assert protections[check]["status"] == "unavailable"
    assert cure in protections[check]["detail"] + protections[check]["cure"]
    assert levels["process"]["cure"] == protections[check]["cure"]

    canary = hutch.write(hutch.home / "canary", "secret")
    hutch.write(hutch.project / "file", "shown")
    done, report = hutch.reported("--isolation", "landlock", "--", "cat", "file", canary)
    assert (done.returncode, done.stdout) == (1, "shown"), done.stderr
    assert report["protections"]["isolation"] == "landlock"
    assert report["protections"]["unenforced"] == levels["landlock"]["unenforced"] != []


# Hosts that hinder


def test_a_default_container_is_refused_with_the_cure(hutch, probes):
    hutch.launcher = [probes / "like_docker"]
    assert_cured_by(hutch, "namespaces", "--security-opt seccomp=")


def test_a_masked_proc_is_refused_with_the_cure(hutch):
    after(hutch, "mount --bind /dev/null /etc/hostname")
    assert hutch.sh("echo ran").stdout == "ran\n"
    after(hutch, "mount --bind /dev/null /proc/cmdline")
    assert_cured_by(hutch, "proc", "--security-opt systempaths=unconfined")


@ordinary
@pytest.mark.parametrize("kind", ["user", "net"])
def test_a_sysctl_that_forbids_namespaces_is_named(hutch, kind):
    after(hutch, f"echo 50 > /proc/sys/user/max_{kind}_namespaces")
    assert hutch.sh("echo ran").stdout == "ran\n"
    after(hutch, f"echo 0 > /proc/sys/user/max_{kind}_namespaces")
    assert_cured_by(hutch, "namespaces", f"sudo sysctl user.max_{kind}_namespaces=")


def test_a_refusal_that_is_not_the_hosts_doing_gets_no_cure(caller):
    done = caller.sh("echo ran", "--rw", "/sys/fs/cgroup:/cgroup")
    assert_refused(done, "control of the host")
    assert "doctor" not in done.stderr


@ordinary
@pytest.mark.parametrize("switch", [0, 1])
def test_ubuntus_switch_names_the_profile_when_a_namespace_is_powerless(hutch, probes, switch):
    """The switch is a stand-in, and so is the refusal. It is their meeting that is tested."""
    folder = "/proc/sys/kernel"
    script = f"mount -t tmpfs none {folder}; echo {switch} > {folder}/"
    after(hutch, script + "apparmor_restrict_unprivileged_userns")
    hutch.launcher += [probes / "without_call", number_of("unshare")]
    check = diagnose(hutch)[2]["namespaces"]
    assert check["status"] == "unavailable"
    assert (f"{hutch.program} doctor --apparmor-profile" in check["cure"]) == bool(switch)


# The AppArmor profile


def attachments(profile):
    return dict(
        re.findall(r'^profile (\S+) "(.*)" flags=\(unconfined\) \{\n  userns,', profile, re.M)
    )


def test_the_profile_covers_this_installation_under_a_name_of_its_own(caller):
    first = attachments(caller("doctor", "--apparmor-profile").stdout)
    programs = [caller.program, f"{caller.prefix}/libexec/hutch/hutch-server"]
    assert list(first.values()) == programs

    copy = shutil.copytree(caller.prefix, caller.folder / 'a "b*\n{c}')
    caller.program = copy / "bin/hutch"
    second = attachments(caller("doctor", "--apparmor-profile").stdout)
    assert next(iter(second.values())) == rf"{caller.folder}/a \042b\052\012\173c\175/bin/hutch"
    assert not first.keys() & second.keys()

    shutil.rmtree(copy / "share")
    assert_refused(caller("doctor", "--apparmor-profile"), "not whole")


# The doctor


def test_the_doctor_agrees_with_a_real_run_and_leaves_nothing(hutch):
    before = sorted(hutch.folder.rglob("*"))
    with hutch.start("doctor", "--json") as process:
        found = json.loads(process.communicate(timeout=300)[0])
    assert sorted(hutch.folder.rglob("*")) == before
    assert cgroups_of(process.pid) == []

    levels, checks = found["levels"], found["protections"]
    assert (process.returncode, list(levels)) == (0, LEVELS)
    assert statuses(levels, *LEVELS[:2]) == {"available"}, levels
    assert statuses(levels, "kubernetes") == {"not_needed"}
    always = ["namespaces", "proc", "seccomp", "network_capture", "state_folder", "overlay"]
    assert statuses(checks, *always) == {"available"}, checks

    in_force = hutch.reported("--cpus=1", "--", "true")[1]["protections"]
    for name in "memory", "cpus", "pids":
        check, limit = checks[f"{name}_limit"], in_force["limits"][name]
        if limit["enforcement"] == "hard":
            assert (check["status"], limit["means"] in check["detail"]) == ("available", True)
        else:
            assert (check["status"], bool(check["cure"])) == ("limited", True)
    assert (checks["socket_fence"]["status"] == "available") == in_force["sockets_fenced"]
    assert checks["id_range"]["status"] == ("available" if hutch.identity.has_range else "limited")
    is_root = hutch.identity.uid == 0
    assert checks["idmapped_mounts"]["status"] == ("available" if is_root else "not_needed")


def test_the_table_has_a_row_for_each_check(caller):
    _, levels, protections = diagnose(caller)
    done = caller("doctor")
    assert re.findall(r"^  (\w+) ", done.stdout, re.M) == [*levels, *protections]
    assert done.stdout.endswith("`hutch run` works here.\n")


def test_without_seccomp_no_level_works(caller, probes):
    caller.launcher = [probes / "without_call", number_of("seccomp")]
    status, levels, protections = diagnose(caller)
    assert (status, statuses(levels, *LEVELS[:2])) == (2, {"unavailable"})
    assert protections["seccomp"]["status"] == "unavailable"


def test_without_landlock_the_default_level_still_works(caller, probes):
    caller.launcher = [probes / "without_call", number_of("landlock_create_ruleset")]
    status, levels, protections = diagnose(caller)
    assert (status, levels["landlock"]["status"]) == (0, "unavailable")
    assert statuses(protections, "landlock", "socket_fence") == {"unavailable"}


def test_a_state_folder_in_use_is_checked_and_left_as_it_is(caller):
    caller.write(caller.state / "format", "1\n")
    assert statuses(diagnose(caller)[2], "state_folder", "overlay") == {"available"}
    caller.write(caller.state / "format", "999\n")
    status, _, protections = diagnose(caller)
    assert (status, statuses(protections, "state_folder", "overlay")) == (0, {"unavailable"})
    assert "not in format" in protections["state_folder"]["detail"]
    assert os.listdir(caller.state) == ["format"]


def test_an_unusable_state_folder_is_named_in_escaped_text(caller):
    file = caller.write(caller.home / "a\x1b[2J\nb", "")
    done = caller("doctor", env={"HUTCH_HOME": f"{file}/state"})
    assert re.search(r"state_folder +NO .*a\\x1b\[2J\\x0ab.*\n +cure: +set HUTCH_HOME", done.stdout)


@only_root
def test_root_is_told_of_a_folder_that_cannot_be_idmapped(caller):
    after(caller, f"mount -t ramfs none {caller.project}; cd {caller.project}")
    check = diagnose(caller)[2]["idmapped_mounts"]
    assert (check["status"], "ordinary user" in check["detail"]) == ("unavailable", True)


@pytest.mark.parametrize(
    ("nodes", "status"),
    [("", "unavailable"), ("nvidia0", "unavailable"), ("nvidia0 nvidiactl", "available")],
)
def test_a_gpu_needs_its_card_and_control_nodes(caller, nodes, status):
    dev = caller.mkdir(caller.folder / "dev")
    for name in ["null", *nodes.split()]:
        caller.write(dev / name, "", 0o666)
    after(caller, f"mount --bind /dev/null {dev}/null; mount --rbind {dev} /dev")
    assert diagnose(caller)[2]["gpu"]["status"] == status


@pytest.mark.parametrize("args", [["--jsno"], ["--json", "--json"], ["process"], [""]])
def test_other_words_are_refused(caller, args):
    assert_refused(caller("doctor", *args), "--json")
    assert "Usage: hutch doctor" in caller("doctor", "--help").stdout
