"""Volumes: their records, their contents, and their size."""

import asyncio
import io
import json
import os
from pathlib import Path

import e2b
import pytest
import serving
from e2b import AsyncVolume, Sandbox, Volume
from harness import wait_until
from levels import not_at
from serving import MIB, Wire, as_caller, attempt, encode_request, output, unique_name


@pytest.fixture
def volume(server):
    made = Volume.create(unique_name())
    yield made
    Volume.destroy(made.volume_id)


def folder_of(hutch):
    return hutch.state / "stores/main/volumes"


def bearer(volume):
    return {"Authorization": f"Bearer {volume.token}", "X-API-Key": None}


def mounted(volume):
    return Sandbox.create(volume_mounts={"/mnt/data": volume})


def names(volume, path="/", **options):
    return [entry.path for entry in volume.list(path, **options)]


def test_a_volume_is_created_found_and_deleted(server):
    volume = Volume.create("first_one-1")
    assert [(v.volume_id, v.name) for v in Volume.list()] == [(volume.volume_id, "first_one-1")]
    assert Volume.connect(volume.volume_id).token == volume.token
    for name, cause in ("first_one-1", "already"), ("../up", "letters"), ("", "letters"):
        with pytest.raises(e2b.VolumeException, match=cause):
            Volume.create(name)
    volume.write_file("/a/b/file", "x", force=True)
    assert Volume.destroy(volume.volume_id)
    assert not Volume.destroy(volume.volume_id)
    with pytest.raises(e2b.VolumeNotFoundException):
        Volume.get_info(volume.volume_id)
    wait_until(lambda: not os.listdir(folder_of(server.hutch)), "its files are gone")


def test_files_are_written_read_listed_changed_and_removed(server, volume):
    data = os.urandom(3 * MIB)
    folder = volume.make_dir("/d", mode=0o750)
    file = volume.write_file("d/a b+c", io.BytesIO(data))
    assert (folder.type.value, folder.mode, folder.uid) == ("directory", 0o750, 1000)
    assert (file.name, file.path, file.size) == ("a b+c", "/d/a b+c", len(data))
    assert (file.mode, file.uid, file.gid) == (0o644, 1000, 1000)
    assert volume.read_file("/d/a b+c", format="bytes") == data
    assert (names(volume), names(volume, depth=2)) == (["/d"], ["/d", "/d/a b+c"])
    assert volume.update_metadata("/d/a b+c", mode=0o600).mode == 0o600
    if server.hutch.identity.has_range:
        assert volume.update_metadata("/d", uid=0, gid=65535, mode=0).gid == 65535
    else:
        with pytest.raises(e2b.VolumeException, match="one id"):
            volume.update_metadata("/d", uid=0)
    assert volume.write_file("/d/a b+c", "new", force=True).mode == 0o600
    assert volume.read_file("/d/a b+c") == "new"
    volume.remove("/d")
    assert not volume.exists("/d")


@as_caller
def test_nothing_is_replaced_or_made_on_the_way_without_force(volume):
    volume.write_file("/file", "old")
    volume.make_dir("/d")
    for call, error in [
        (lambda **force: volume.write_file("/file", "new", **force), "exists"),
        (lambda **force: volume.make_dir("/d", **force), "exists"),
        (lambda **force: volume.write_file("/a/file", "new", **force), "not found"),
        (lambda **force: volume.make_dir("/b/c", **force), "not found"),
    ]:
        with pytest.raises((e2b.VolumeException, e2b.NotFoundException), match=error):
            call()
        call(force=True)
    with pytest.raises(e2b.VolumePathNotFoundException):
        volume.remove("/absent")
    with pytest.raises(e2b.VolumeException, match="root"):
        volume.remove("/")


@as_caller
def test_contents_need_the_volumes_own_token_and_sound_options(server, volume):
    other = Volume.create(unique_name())
    path = f"/volumecontent/{volume.volume_id}/dir?path=/"
    assert server.request("GET", path, None, bearer(volume)) == (200, [])
    for headers in {}, bearer(other), {"Authorization": "Bearer "}:
        assert server.request("GET", path, None, headers)[0] == 401
    assert server.request("GET", "/volumes", None, bearer(volume))[0] == 401
    for query, status in [
        ("a&mode=1023", 201),
        ("b&mode=2541", 400),
        ("b&uid=65536", 400),
        ("b&uid=-1", 400),
        ("b&force=perhaps", 400),
        ("b&colour=red", 400),
        ("b%00", 400),
    ]:
        assert server.request("POST", path + query, None, bearer(volume))[0] == status, query
    Volume.destroy(other.volume_id)


@as_caller
def test_an_upload_that_is_cut_short_leaves_the_old_file(server, volume):
    volume.write_file("/file", "old")
    target = f"/volumecontent/{volume.volume_id}/file?path=/file&force=true"
    with Wire(server) as wire:
        wire.send(encode_request("PUT", target, bearer(volume) | {"Content-Length": 9}, b"ne"))
        wait_until(lambda: len(names(volume)) == 2, "the upload has begun")
        assert volume.read_file("/file") == "old"
    wait_until(lambda: names(volume) == ["/file"], "its draft is gone")
    assert volume.read_file("/file") == "old"
    with Wire(server) as wire:
        wire.send(encode_request("PUT", target, bearer(volume) | {"Content-Length": 9}, b"ne"))
        wait_until(lambda: len(names(volume)) == 2, "the upload has begun")
        assert Volume.destroy(volume.volume_id)
        assert wire.response()[0] == 404


def test_a_mounted_volume_is_shared_and_outlasts_its_sandboxes(volume):
    volume.write_file("/from-api", "one")
    with mounted(volume) as first, mounted(volume) as second:
        first.commands.run("cd /mnt/data; echo -n ,two >> from-api; mkdir d; cp from-api d/f")
        second.commands.run("mkdir -m 0 /mnt/data/d/locked", user="root")
        assert second.files.read("/mnt/data/d/f") == "one,two"
        with pytest.raises(e2b.VolumeException, match=r"409.*mounted"):
            Volume.destroy(volume.volume_id)
    assert volume.read_file("/d/f") == "one,two"
    assert names(volume, "/d/locked") == []


@not_at("gvisor", "its FIFOs exist only in its memory")
def test_a_link_in_a_volume_cannot_lead_out_of_it(server, volume):
    canary = server.hutch.write(server.hutch.folder / "canary/file", "intact", 0o666)
    with mounted(volume) as box:
        box.commands.run(
            f"cd /mnt/data; ln -s {canary} absolute; ln -s {'../' * 20}{canary} relative;"
            f"ln -s ../{volume.volume_id}.json record; ln -s {canary.parent} folder;"
            "echo -n inside > file; ln -s /file inner; mkfifo fifo"
        )
    for path in "absolute", "relative", "record", "folder/file", f"../{volume.volume_id}.json":
        with pytest.raises(e2b.VolumePathNotFoundException):
            volume.read_file(path)
        with pytest.raises(e2b.VolumePathNotFoundException):
            volume.update_metadata(path, mode=0)
    with pytest.raises(e2b.VolumePathNotFoundException):
        volume.write_file("absolute", "overwritten", force=True)
    with pytest.raises(e2b.VolumeException, match="not a regular file"):
        volume.read_file("fifo")
    assert (volume.read_file("inner"), volume.get_info("inner").target) == ("inside", "/file")
    volume.remove("folder")
    assert canary.read_text() == "intact"


def test_the_clerk_is_confined(server, volume):
    assert names(volume) == []
    clerks = [
        pid for pid, argv in serving.descendants(server.process.pid).items() if "clerk" in argv
    ]
    statuses = {pid: serving.status_of(pid) for pid in clerks}
    inner = [status for status in statuses.values() if status["NSpid"].endswith(" 1")]
    assert inner
    for status in inner:
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
        assert int(status["CapEff"], 16) == int(status["CapBnd"], 16) == 0b1011
        assert status["Uid"].split()[0] != "0"


def test_each_tenant_has_its_own_volumes_and_a_quota(caller, point_sdk):
    ann = caller("key", "create", "ann").stdout.strip()
    bob = caller("key", "create", "bob", "--max-volumes=1").stdout.strip()
    with caller.serve("--isolation=process", "--allow=none", "--template=host") as server:
        point_sdk(server)
        hers, his = (Volume.create("same", api_key=key) for key in (ann, bob))
        hers.write_file("/file", "hers")
        assert (names(hers), names(his)) == (["/file"], [])
        assert [volume.volume_id for volume in Volume.list(api_key=bob)] == [his.volume_id]
        assert Volume.list() == []
        with pytest.raises(e2b.VolumeNotFoundException):
            Volume.connect(hers.volume_id, api_key=bob)
        assert not Volume.destroy(hers.volume_id, api_key=bob)
        for key, status in (ann, 201), (bob, 429):
            asked = server.request("POST", "/volumes", {"name": "more"}, {"X-API-Key": key})
            assert asked[0] == status
        assert Volume.destroy(his.volume_id, api_key=bob)
        assert Volume.create("more", api_key=bob).name == "more"


def test_a_volume_takes_no_more_than_the_disk_limit(caller, point_sdk):
    with caller.serve("--disk=16M") as server:
        point_sdk(server)
        volume = Volume.create("small")
        volume.write_file("/first", bytes(10 * MIB))
        with pytest.raises(e2b.VolumeException, match=r"507.*disk limit \(16M\)"):
            volume.write_file("/second", bytes(10 * MIB))
        assert names(volume) == ["/first"]
        volume.remove("/first")
        assert volume.write_file("/second", bytes(10 * MIB)).size == 10 * MIB


def test_guests_cannot_fill_a_volume_but_can_read_and_clear_a_full_one(hutch, point_sdk):
    with hutch.serve("--disk=16M") as server:
        point_sdk(server)
        volume = Volume.create("small")
        with mounted(volume) as box:
            assert attempt(box, "head -c 6M /dev/zero > /mnt/data/1").exit_code == 0
        for name in "23":
            with mounted(volume) as box:
                filled = attempt(box, f"fallocate -l 15M /mnt/data/{name}; sleep 10")
                assert "disk limit (16M)" in (filled.error or "it was not stopped")
        with pytest.raises(e2b.SandboxException, match="no room"):
            mounted(volume)
        volume.remove("/3")
        with pytest.raises(e2b.VolumeException, match="no room"):
            volume.write_file("/4", "x")
        with mounted(volume) as box:
            assert output(box, "wc -c < /mnt/data/1; rm /mnt/data/2") == str(6 * MIB)
        assert volume.write_file("/4", "x").size == 1


@not_at("microvm", "there they count against the larger allowance of its VMM")
def test_deleted_files_that_are_held_open_in_a_volume_count_against_the_sandbox(caller, point_sdk):
    hide = "for i in {1..%d}; do exec {f}> f; rm f; head -c 6M /dev/zero >&$f; done; sleep %s"
    with caller.serve("--disk=16M") as server:
        point_sdk(server)
        with mounted(Volume.create("small")) as box:
            assert attempt(box, hide % (1, 0.3), cwd="/mnt/data").exit_code == 0
            assert "disk limit" in (attempt(box, hide % (5, 5), cwd="/mnt/data").error or "")


def test_folders_too_deep_to_weigh_do_not_lift_the_limit(caller, point_sdk):
    with caller.serve("--disk=16M") as server:
        point_sdk(server)
        with mounted(Volume.create("deep")) as box:
            box.files.make_dir("/mnt/data" + "/d" * 520)
            for turn in "ab":
                fill = f"for i in {{1..30}}; do head -c 2M /dev/zero > {turn}$i; sleep 0.1; done"
                assert attempt(box, fill, cwd="/mnt/data").exit_code == -1


def test_volumes_survive_a_killed_server_and_what_is_half_made_goes(hutch, point_sdk):
    with hutch.serve() as server:
        point_sdk(server)
        kept, lost = Volume.create("kept"), Volume.create("lost")
        for volume in kept, lost:
            volume.write_file("/d/file", "contents", force=True)
        server.process.kill()
        server.process.wait()
    (folder_of(hutch) / f"{lost.volume_id}.json").unlink()
    with hutch.serve() as server:
        point_sdk(server)
        assert [volume.name for volume in Volume.list()] == ["kept"]
        assert kept.read_file("/d/file") == "contents"
        wait_until(lambda: len(os.listdir(folder_of(hutch))) == 2, "the other's files are gone")
    record = folder_of(hutch) / f"{kept.volume_id}.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 2}))
    refused = hutch("serve", "--listen=0", timeout=60)
    assert (refused.returncode, "not in format 1" in refused.stderr) == (125, True)


def test_a_private_servers_volumes_go_with_it(hutch):
    script = """
import json, os, urllib.request as u
def ask(method, path, headers, body):
    url = os.environ["E2B_API_URL"] + path
    return json.load(u.urlopen(u.Request(url, body, headers, method=method)))
key = {"X-API-Key": os.environ["E2B_API_KEY"], "Content-Type": "application/json"}
made = ask("POST", "/volumes", key, b'{"name": "brief"}')
path = f"/volumecontent/{made['volumeID']}/file?path=/d/f&force=true&uid=UID"
print(ask("PUT", path, {"Authorization": "Bearer " + made["token"]}, b"abc")["size"])
""".replace("UID", "7" if hutch.identity.has_range else "1000")
    done = hutch("serve", "--", "/usr/bin/python3", "-c", script)
    assert (done.returncode, done.stdout) == (0, "3\n"), done.stderr
    assert list(Path(hutch.state, "stores").iterdir()) == []


@as_caller
def test_the_async_sdk_uses_a_volume(server):
    async def scenario():
        volume = await AsyncVolume.create(unique_name())
        await asyncio.gather(*(volume.write_file(f"/d/{i}", str(i), force=True) for i in range(9)))
        assert [entry.name for entry in await volume.list("/d")] == list("012345678")
        assert await volume.read_file("/d/7") == "7"
        assert await AsyncVolume.destroy(volume.volume_id)

    asyncio.run(scenario())
