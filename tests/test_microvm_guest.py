"""What hutch-init makes of a microVM: the walls within it, and what is new after a restore."""

import time

import pytest
from e2b_code_interpreter import Sandbox
from levels import at_microvm
from serving import as_caller, attempt, output

pytestmark = [at_microvm, as_caller, pytest.mark.slow]

IDENTITY = "cat /etc/machine-id /proc/sys/kernel/random/boot_id /var/lib/urandom/random-seed"


@pytest.fixture
def sandbox(server):
    with Sandbox.create() as created:
        yield created


def test_root_in_the_guest_cannot_reach_its_init_or_its_devices(sandbox):
    def as_root(command):
        return output(sandbox, command, user="root")

    devices = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero"
    assert as_root("ls /dev /sys | xargs") == f"/dev: {devices} /sys:"
    names = as_root("cat /proc/[0-9]*/comm").split()
    assert names[0] == "hutch-agent"
    assert not {"init", "kthreadd"} & set(names)
    # Opening is enough to tell, and changes nothing.
    openable = as_root(
        """for f in /proc/self/comm /proc/irq/default_smp_affinity \\
            /proc/sys/kernel/core_pattern /proc/1/mem /.hutch/hutch-agent; do
            (: >> $f) 2>/dev/null && echo $f
        done; true"""
    )
    assert openable == "/proc/self/comm"
    assert as_root("stat -c %t:%T /proc/sysrq-trigger") == as_root("stat -c %t:%T /dev/null")
    assert as_root("head -c 9 /proc/slabinfo; head -c 8 /proc/meminfo") == "MemTotal"
    assert attempt(sandbox, "mknod /tmp/disk b 254 0", user="root").exit_code != 0
    assert as_root("mknod /tmp/pipe p && echo made") == "made"


def test_a_copy_has_new_ids_and_a_resumed_sandbox_keeps_its_own(sandbox):
    plant = "mkdir -p /var/lib/urandom && echo old > /var/lib/urandom/random-seed"
    before = output(sandbox, f"{plant} && {IDENTITY}", user="root").split()
    snapshot = sandbox.create_snapshot()
    with Sandbox.create(snapshot.snapshot_id) as copy:
        copied = output(copy, IDENTITY, user="root").split()
    assert [len(word) for word in copied] == [32, 36, 511]
    assert not set(before) & set(copied)

    sandbox.pause()
    time.sleep(1)  # What the guest's clock would lose.
    sandbox.connect()
    asked = time.time()
    now, *after = output(sandbox, f"echo $EPOCHREALTIME; {IDENTITY}", user="root").split()
    assert asked - 0.5 < float(now) < time.time() + 0.5
    assert after == before
