"""The levels that the behaviour suite runs at, and the marks that choose among them.

A test runs at `process` unless it is marked. HUTCH_TEST_LEVEL, set to another level, moves every
test there, but for those whose marks leave that level out. The `hutch`, `caller` and `server`
fixtures give `run` and `serve` the level's flags, unless a test gives --isolation itself. At
`kubernetes`, `server` is the Service of the chart, with two replicas behind it.
"""

import dataclasses
import os
import re
import shutil
from pathlib import Path

import pytest
from cluster import node

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
OWN_KERNEL = "gvisor", "microvm"
NAMES = "process", *OWN_KERNEL, "kubernetes"
CHOSEN = os.environ.get("HUTCH_TEST_LEVEL")
if CHOSEN not in (None, *NAMES):
    raise pytest.UsageError(f"HUTCH_TEST_LEVEL must be one of {', '.join(NAMES)}")

at_gvisor, at_microvm = (pytest.mark.levels(name) for name in OWN_KERNEL)
at_kubernetes = pytest.mark.levels("kubernetes")
at_own_kernel = pytest.mark.levels(*OWN_KERNEL)
# The cross-section of the suite that runs everywhere by default; beyond `process`, as one user.
at_every_level = pytest.mark.levels(*NAMES)
# The same, for what a pod lacks and test_kubernetes_*.py has its own test of.
on_one_host = pytest.mark.levels("process", *OWN_KERNEL)


def not_at(name, reason):
    return pytest.mark.not_at(name, reason=reason)


def not_with_old_runsc(lack):
    """HUTCH_TEST_RUNSC is taken to name a current one."""
    names = () if os.environ.get("HUTCH_TEST_RUNSC") else ("gvisor",)
    return pytest.mark.not_at(*names, reason=f"Debian's runsc has no {lack}")


needs_attributes = not_with_old_runsc("file attributes")
needs_setuid = not_with_old_runsc("setuid programs")


def process_only(reason):
    return pytest.mark.not_at(*NAMES[1:], reason=reason)


def has_real_kvm():
    """Some hosts have a /dev/kvm that accelerates nothing."""
    flagged = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    return bool(flagged) and os.access("/dev/kvm", os.R_OK | os.W_OK)


@dataclasses.dataclass
class Level:
    name: str = "process"
    flags: tuple = ()
    env: dict = dataclasses.field(default_factory=dict)
    patience: int = 1  # by which waits are multiplied
    missing: str = ""  # what the host lacks for it
    thrift: tuple = ()  # first among the flags of a server that has any, and so a seed of its own
    node: object = None  # the cluster

    @property
    def has_kernel(self):
        return self.name in OWN_KERNEL


def gvisor():
    """HUTCH_TEST_RUNSC may name a folder with another runsc than the system's."""
    path = ":".join(filter(None, [os.environ.get("HUTCH_TEST_RUNSC"), SYSTEM_PATH]))
    missing = "" if shutil.which("runsc", path=path) else "runsc"
    return Level("gvisor", ("--isolation=gvisor",), {"PATH": path}, patience=2, missing=missing)


def microvm():
    kernel, qemu = os.environ.get("HUTCH_GUEST_KERNEL", ""), f"qemu-system-{os.uname().machine}"
    level = Level("microvm", ("--isolation=microvm",), patience=2)
    if not has_real_kvm():
        level.flags += ("--emulate",)
        level.patience = 5
        # In so little memory a seed has no warm Python, whose imports take a minute here.
        level.thrift = ("--memory=250M",)
    if not shutil.which(qemu, path=SYSTEM_PATH):
        level.missing = qemu
    elif not os.path.isdir(kernel):
        level.missing = "HUTCH_GUEST_KERNEL, a folder that `hutch kernel prepare` has made"
    return level


def kubernetes():
    return Level("kubernetes", ("--isolation=kubernetes",), patience=2, missing=node.missing())


def named(name):
    return {"process": Level, "gvisor": gvisor, "microvm": microvm, "kubernetes": kubernetes}[
        name
    ]()


def of_test(node):
    """The names of the levels that a test function is to run at."""
    mark = node.get_closest_marker("levels")
    if CHOSEN:
        return [CHOSEN] if not mark or CHOSEN in mark.args else []
    return list(mark.args) if mark else ["process"]


def of_item(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return params.get("own_level", "process")
