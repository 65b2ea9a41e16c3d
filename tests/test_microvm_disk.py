"""A microVM's disk, when the files on it meet another disk limit."""

import pytest
from e2b import Sandbox, SandboxException
from harness import patient
from levels import at_microvm
from serving import output

MIB = 1 << 20


@at_microvm
@pytest.mark.slow
def test_a_disk_is_resized_and_one_that_cannot_shrink_loses_nothing(caller, point_sdk):
    def create(*template):
        return Sandbox.create(*template, request_timeout=patient(60))

    with caller.serve("--disk=128M") as server:
        point_sdk(server)
        with create() as sandbox:
            output(sandbox, "echo kept > ~/note; fallocate --length 40M ~/large")
            snapshot = sandbox.create_snapshot(request_timeout=patient(60)).snapshot_id

    with caller.serve("--disk=32M") as server:
        point_sdk(server)
        with pytest.raises(SandboxException, match="give --disk 128M, as before"):
            create(snapshot)

    for size in 96, 256:
        with caller.serve(f"--disk={size}M") as server:
            point_sdk(server)
            with create(snapshot) as sandbox:
                script = "cat ~/note; stat -c %s ~/large; df --output=size -BM ~ | tail -1"
                note, large, room = output(sandbox, script).split()
                assert (note, int(large)) == ("kept", 40 * MIB)
                assert size * 0.8 < int(room.rstrip("M")) <= size
                assert not list(caller.state.glob("stores/*/sandboxes/*/*/disk.new"))
