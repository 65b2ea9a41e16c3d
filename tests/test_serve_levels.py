"""Which level a sandbox gets, what shows it, and the seeds that microVMs start from."""

import concurrent.futures
import json
import os
import shutil

import building
import e2b
import lasting
import pytest
import tiny_images as images
from e2b_code_interpreter import Sandbox
from harness import patient, wait_until
from levels import SYSTEM_PATH, at_gvisor, at_microvm, at_own_kernel
from serving import output, protections
from tenancy import Tenant

PROCESS = "--isolation=process"
NO_KERNEL = {"HUTCH_GUEST_KERNEL": "/no-such-folder"}
SMALL = "--memory=128M", "--cpus=1"

serve = lasting.serve


def create(*template, at=None, **options):
    metadata = {"hutch.isolation": at} if at is not None else {}
    return Sandbox.create(*template, metadata=metadata, request_timeout=patient(60), **options)


def listed(hutch):
    done = hutch("ls", "--json")
    assert done.returncode == 0, done.stderr
    return {row.pop("id"): row for row in json.loads(done.stdout)}


def test_ls_lists_named_runs_and_sandboxes(hutch, serve):
    assert (hutch("ls").stdout, listed(hutch)) == ("", {})
    with serve(hutch), hutch.start("run", "--name=job", "--", "sleep", "120"):
        paused = create()
        paused.pause()
        wait_until(lambda: listed(hutch).get("job", {}).get("isolation"), "the run is listed")
        assert sorted(line.split() for line in hutch("ls").stdout.splitlines()[1:]) == sorted(
            [
                ["job", "running", "process", "-", "host"],
                [paused.sandbox_id, "paused", "process", "operator", "code-interpreter-v1"],
            ]
        )
    assert listed(hutch) == {}
    assert hutch("ls", "more").returncode == 125


def test_a_level_that_the_host_lacks_is_refused_with_the_cure(caller, serve):
    done = caller("serve", "--isolation=microvm", "--emulate", "--", "echo", "up", env=NO_KERNEL)
    assert (done.returncode, done.stdout) == (125, "")
    cure = done.stderr.strip().removeprefix("hutch: ")
    assert "hutch kernel prepare" in cure or "qemu" in cure
    with serve(caller, "--emulate", env=NO_KERNEL):
        with pytest.raises(e2b.SandboxException, match="400") as refusal:
            create(at="microvm")
        assert cure in str(refusal.value)
        for name in "landlock", "", "process\0":
            with pytest.raises(e2b.SandboxException, match="the levels are"):
                create(at=name)
        assert create(at="process").kill()


@at_gvisor
def test_a_client_or_a_template_can_raise_the_level_and_nothing_lowers_it(caller, serve):
    building.import_tiny(caller)
    imported = caller("template", "import", "--isolation=gvisor", "strong", caller.folder / "tiny")
    assert imported.returncode == 0, imported.stderr
    built = building.build(caller, "FROM strong\nRUN uname -r", name="derived")
    assert building.printed(built)[0] not in ("", os.uname().release)
    building.build(caller, "FROM tiny\nLABEL hutch.isolation=gvisor", name="labelled")
    lowered = building.attempt(caller, "FROM strong\nLABEL hutch.isolation=process")
    assert "weaker than the base's" in lowered.stderr
    assert "level 'gvisor'" in caller("run", PROCESS, "--template=strong", "--", "true").stderr

    with serve(caller, PROCESS) as server:
        made = [create("tiny"), create("tiny", at="gvisor"), create("derived"), create("labelled")]
        made += made[1].fork()
        for sandbox, level in zip(made, ["process"] + ["gvisor"] * 4, strict=True):
            assert protections(server, sandbox)["isolation"] == level
            assert listed(caller)[sandbox.sandbox_id]["isolation"] == level
            assert (output(sandbox, "uname -r") == os.uname().release) == (level == "process")
        with pytest.raises(e2b.SandboxException, match="weaker than the template's 'gvisor'"):
            create("strong", at="process")


@at_gvisor
def test_a_stronger_server_neither_runs_nor_loses_a_weaker_sandbox(caller, serve):
    with serve(caller, PROCESS) as server:
        weak, strong = create(), create(at="gvisor")
        output(weak, "echo kept > ~/note")
        output(strong, "touch /dev/shm/memory")
        snapshot = weak.create_snapshot().snapshot_id
        server.end()
    with serve(caller, "--allow=none", "--template=host") as server:
        assert output(Sandbox.connect(strong.sandbox_id), "ls /dev/shm") == "memory"
        assert listed(caller)[weak.sandbox_id]["state"] == "paused"
        for attempt in lambda: Sandbox.connect(weak.sandbox_id), lambda: create(snapshot):
            with pytest.raises(e2b.SandboxException, match="started with --isolation process"):
                attempt()

        tenant = Tenant(caller, "acme", policy={"isolation": "process"})
        tenants = tenant.create()
        assert listed(caller)[tenants.sandbox_id]["isolation"] == "gvisor"
        with pytest.raises(e2b.SandboxException, match="weaker than the server's 'gvisor'"):
            tenant.create(metadata={"hutch.isolation": "process"})
    with serve(caller, PROCESS, "--allow=none", "--template=host"):
        assert output(Sandbox.connect(weak.sandbox_id), "cat ~/note") == "kept"


@pytest.mark.slow
@at_own_kernel
def test_a_path_that_is_shown_no_more_is_gone_from_every_sandbox_and_no_file_is(
    caller, level, serve
):
    caller.shelf = None
    shown = caller.write(caller.folder / "shown/word", "shown").parent
    flags = PROCESS, *level.flags[1:], *SMALL
    script = "cat /dev/shm/note ~/note /shown/word || true"
    with serve(caller, *flags, f"--ro={shown}:/shown") as server:
        paused, running = create(at=level.name), create(at=level.name)
        note = "echo memory > /dev/shm/note; echo file > ~/note; "
        assert output(paused, note + script).split() == ["memory", "file", "shown"]
        paused.pause()
        output(running, note)
        server.end()
    with serve(caller, *flags):
        assert output(running.connect(), script) == "file"
        assert output(paused.connect(), script).split()[-1] == "file"


@at_gvisor
def test_saved_memory_is_off_the_quota_and_outlasts_the_server_but_not_its_runner(caller, serve):
    flags = "--allow=none", "--template=host", "--memory=256M"
    with serve(caller, *flags):
        tenant = Tenant(caller, "acme", "--max-memory=256M")
        first = tenant.create(lifecycle={"on_timeout": "pause"})
        with pytest.raises(e2b.RateLimitException):
            tenant.create()
        first.pause()
        assert tenant.create().kill()
        output(first.connect(), "touch /dev/shm/memory ~/file")
    with serve(caller, *flags):
        first = Sandbox.connect(first.sandbox_id, api_key=tenant.key)
        assert output(first, "ls /dev/shm") == "memory"

    upgraded = caller.mkdir(caller.folder / "upgraded")
    shutil.copy(shutil.which("runsc", path=SYSTEM_PATH), upgraded)
    with serve(caller, *flags, env={"PATH": f"{upgraded}:{SYSTEM_PATH}"}):
        assert output(first.connect(), "ls /dev/shm; ls ~/file") == "/home/user/file"


@pytest.mark.slow
@at_microvm
def test_a_seed_is_grown_once_for_each_tenant_and_has_nothing_of_a_clients(caller, level, serve):
    def origin(sandbox):
        return output(sandbox, "cat /tmp/started; pidof sleep")

    caller.shelf = None
    images.store(caller, "t", images.busybox())
    start = "echo $(cat /proc/sys/kernel/random/uuid) [$MINE] >> /tmp/started; exec sleep 999"
    images.amend_record(caller, "t", start_command=start, ready_command="pidof sleep")
    flags = PROCESS, *level.flags[1:], "--allow=none", "--template=t", *SMALL
    with serve(caller, *flags) as server, concurrent.futures.ThreadPoolExecutor() as pool:
        made = list(pool.map(lambda n: create(at="microvm", envs={"MINE": n}), "12"))
        (first,) = set(map(origin, made))
        assert first.split()[1:-1] == ["[]"]
        assert [output(sandbox, "echo $MINE") for sandbox in made] == ["1", "2"]
        assert protections(server, made[0])["isolation"] == "microvm"
        tenant = Tenant(caller, "acme")
        assert origin(create(at="microvm", api_key=tenant.key)) != first
    with serve(caller, *flags):
        assert origin(create(at="microvm")) == first
