"""Which program runs a sandbox's own kernel, and the cure when this host has none."""

import json
import shutil

import pytest
from conftest import require
from levels import SYSTEM_PATH, has_real_kvm
from walls import assert_refused

PREPARE = "`hutch kernel prepare`"
without_kvm = pytest.mark.skipif(has_real_kvm(), reason="KVM is real here")


@pytest.fixture
def with_qemu():
    require(shutil.which("qemu-system-x86_64", path=SYSTEM_PATH), "qemu-system-x86")


def pretend_kernel(hutch):
    """A prepared kernel in all but its contents."""
    folder = hutch.folder / "kernel"
    hutch.write(folder / "about", f"format 1\nrelease 1\ndigest {'0' * 64}\n")
    hutch.write(folder / "vmlinux", "no kernel")
    hutch.mkdir(folder / "modules")
    return {"HUTCH_GUEST_KERNEL": str(folder)}


def diagnosis(hutch, env=None):
    return json.loads(hutch("doctor", "--json", env=env).stdout)["levels"]


def assert_both_refuse(hutch, flags, cure, env=None):
    for command in "run", "serve":
        assert_refused(hutch(command, *flags, "--", "/bin/echo", "ran", env=env), cure)


def test_a_missing_program_is_named_with_its_package(caller):
    bare = {"PATH": "/nonexistent"}
    assert_both_refuse(caller, ["--isolation=gvisor"], "install the package runsc", bare)
    assert_both_refuse(caller, ["--isolation=microvm", "--emulate"], "qemu-system-x86", bare)
    levels = diagnosis(caller, bare)
    assert levels["gvisor"]["status"] == levels["microvm"]["status"] == "unavailable"
    assert levels["gvisor"]["cure"] == "install the package runsc"
    assert "qemu-system-x86" in levels["microvm"]["cure"]
    assert PREPARE in levels["microvm"]["cure"]


def test_a_program_in_the_current_folder_is_not_taken(caller):
    caller.write(caller.project / "runsc", "#!/bin/sh\n", 0o755)
    assert_both_refuse(caller, ["--isolation=gvisor"], "needs runsc on PATH", {"PATH": ".:"})


def test_a_missing_guest_kernel_is_cured_by_one_command(caller, with_qemu):
    assert_both_refuse(caller, ["--isolation=microvm", "--emulate"], PREPARE)
    microvm = diagnosis(caller)["microvm"]
    assert (microvm["status"], PREPARE in microvm["cure"]) == ("unavailable", True)


@without_kvm
def test_nothing_is_emulated_unasked_even_where_dev_kvm_opens(caller, with_qemu):
    env = pretend_kernel(caller)
    assert_both_refuse(caller, ["--isolation=microvm"], "or pass --emulate", env)
    microvm = diagnosis(caller, env)["microvm"]
    assert (microvm["status"], "only with --emulate" in microvm["detail"]) == ("limited", True)


@without_kvm
def test_firecracker_is_not_emulated(caller):
    flags = ["--isolation=microvm", "--emulate"]
    assert_both_refuse(caller, flags, "only QEMU can emulate", {"HUTCH_VMM": "firecracker"})


def test_an_unknown_vmm_is_refused(caller):
    assert_both_refuse(caller, ["--isolation=microvm"], "not 'xen'", {"HUTCH_VMM": "xen"})


@pytest.mark.plain
def test_a_boot_that_fails_ends_with_the_vmms_last_words(caller, with_qemu):
    env = pretend_kernel(caller) | {"HUTCH_VMM": "qemu"}
    done = caller("run", "--isolation=microvm", "--emulate", "--", "/bin/echo", "ran", env=env)
    assert_refused(done, "its last words: qemu")


@pytest.mark.plain
def test_the_doctor_tries_gvisor(caller):
    require(shutil.which("runsc", path=SYSTEM_PATH), "runsc")
    gvisor = diagnosis(caller)["gvisor"]
    assert (gvisor["status"], "runsc" in gvisor["detail"]) == ("available", True), gvisor
